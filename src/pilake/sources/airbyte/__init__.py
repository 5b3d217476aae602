"""`source: airbyte`: streams of a connector, which runs on this machine or on an Airbyte server."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pilake.pipeline.sources.airbyte import AirbyteSource
    from pilake.sources.airbyte.parts import Part
    from pilake.sources.base import Event, PartEvent, SourceContext


def read(spec: "AirbyteSource", context: "SourceContext") -> Iterator["Event"]:
    from pilake.sources.airbyte.parts import of_one_table

    return of_one_table(read_parts(spec, context.name, [(spec, context)]))


def read_parts(spec: "AirbyteSource", name: str, parts: "list[Part]") -> Iterator["PartEvent"]:
    """One sync of the source `name`, for these of its streams."""
    # Imported here, so that the program in container.py starts without Arrow.
    from pilake.sources.airbyte import direct, server

    return server.sync(spec, name, parts) if spec.server else direct.read(spec, parts)
