"""The keys of `source: airbyte`."""

from typing import Literal

from pilake.pipeline.base import BronzeSpec


class AirbyteSource(BronzeSpec):
    source: Literal["airbyte"]
