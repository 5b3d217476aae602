"""The keys of `source: mongodb`."""

from typing import Literal

from pilake.pipeline.base import BronzeSpec


class MongodbSource(BronzeSpec):
    source: Literal["mongodb"]
