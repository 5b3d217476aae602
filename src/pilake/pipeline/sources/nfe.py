"""The keys of `source: nfe`."""

from typing import Literal

from pilake.pipeline.base import BronzeSpec


class NfeSource(BronzeSpec):
    source: Literal["nfe"]
