"""`source: airbyte`: one stream of a connector, run on this machine or by an Airbyte server."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pilake.pipeline.sources.airbyte import AirbyteSource
    from pilake.sources.base import Event, SourceContext


def read(spec: "AirbyteSource", context: "SourceContext") -> Iterator["Event"]:
    # Imported here, so that the program in container.py starts without Arrow.
    from pilake.sources.airbyte import direct, server

    return server.sync(spec, context) if spec.server else direct.read(spec, context)
