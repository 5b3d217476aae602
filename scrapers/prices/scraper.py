"""Reads every page of a shop's wish list."""

import os
from datetime import UTC, datetime
from urllib.parse import urljoin

import requests
from bs4 import BeautifulSoup
from pymongo import MongoClient


def pages(url):
    while url:
        response = requests.get(url, timeout=30)
        response.raise_for_status()
        page = BeautifulSoup(response.content, "html.parser")
        yield page
        following = page.select_one("a[rel=next]")
        url = following and urljoin(url, following["href"])


def products(page):
    for item in page.select(".product"):
        price = item.select_one(".price")
        # The price stays as the shop wrote it. Cleaning is silver's job, and can be done again.
        yield {"sku": item["data-sku"], "name": item.h2.get_text(), "price": price and price.get_text()}


def main():
    with MongoClient(os.environ["MONGODB_HOST"], int(os.environ["MONGODB_PORT"])) as client:
        collection = client[os.environ["MONGODB_DB"]][os.environ["MONGODB_COLLECTION"]]
        now = datetime.now(UTC)
        for page in pages(os.environ["URL"]):
            written = collection.insert_many({**product, "scraped_at": now} for product in products(page))
            print(f"{len(written.inserted_ids)} products")


if __name__ == "__main__":
    main()
