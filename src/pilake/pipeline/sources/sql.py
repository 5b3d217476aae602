"""The keys of `source: sql`."""

from typing import Literal

from pilake.pipeline.base import BronzeSpec


class SqlSource(BronzeSpec):
    source: Literal["sql"]
