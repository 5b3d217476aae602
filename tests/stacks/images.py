"""The images of the shipped stacks and scrapers, under the names that Pilake would give them."""

from functools import cache

from tests.support.docker_images import build
from tests.support.tools import ROOT


@cache
def scraping_images():
    folders = {
        "pilake-ingestion": "stacks/ingestion",
        "pilake-shop": "stacks/shop",
        "pilake-scrapers-prices": "scrapers/prices",
        "pilake-scrapers-template": "scrapers/template",
    }
    return [build(name, ROOT / folder) for name, folder in folders.items()]


def stack_images(worker_image):
    """Every image of the price tracker. The worker's image must have been built."""
    return [*scraping_images(), build("pilake-spark", ROOT / "stacks/spark", args={"BASE": worker_image})]
