"""A scraper to copy. Change `scrape`, and exit with an error if anything goes wrong, so that the run is retried."""

import os
from datetime import UTC, datetime
from urllib.parse import urljoin

import requests
from bs4 import BeautifulSoup
from pymongo import MongoClient


def scrape():
    """Yield one dict for each row. This one lists the links on the page named by URL, from the table's `env`."""
    response = requests.get(os.environ["URL"], timeout=30)
    response.raise_for_status()
    for link in BeautifulSoup(response.content, "html.parser").select("a[href]"):
        yield {"text": link.get_text(strip=True), "url": urljoin(response.url, link["href"])}


def main():
    with MongoClient(os.environ["MONGODB_HOST"], int(os.environ["MONGODB_PORT"])) as client:
        collection = client[os.environ["MONGODB_DB"]][os.environ["MONGODB_COLLECTION"]]
        now = datetime.now(UTC)
        for document in scrape():
            collection.insert_one({**document, "scraped_at": now})


if __name__ == "__main__":
    main()
