"""The keys of `source: scraper`."""

from typing import Literal

from pilake.pipeline.base import BronzeSpec


class ScraperSource(BronzeSpec):
    source: Literal["scraper"]
