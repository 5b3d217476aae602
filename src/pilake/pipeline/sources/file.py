"""The keys of `source: file`."""

from typing import Literal

from pilake.pipeline.base import BronzeSpec


class FileSource(BronzeSpec):
    source: Literal["file"]
