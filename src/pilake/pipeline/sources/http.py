"""The keys of `source: http`."""

from typing import Literal

from pilake.pipeline.base import BronzeSpec


class HttpSource(BronzeSpec):
    source: Literal["http"]
