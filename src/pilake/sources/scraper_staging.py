"""Where scrapes wait for bronze.

A scraper writes to one collection, which is renamed when it ends. So staging holds whole scrapes, each known by
its collection's UUID.
"""

import hashlib
import itertools
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pymongo import MongoClient
from pymongo.errors import PyMongoError

from pilake.connections import Connection
from pilake.errors import TransientError
from pilake.pipeline.sources.scraper import STAGING

FINISHED, UNFINISHED, NOTES = "_finished_", "_unfinished_", "_scrapes"


@dataclass(frozen=True)
class Scrape:
    collection: str
    id: str
    run: str
    order: int


class Staging:
    """One table's database in the ingestion stack."""

    def __init__(self, client: MongoClient[Any], name: str) -> None:
        short = name if len(name) <= 55 else f"{name[:46]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        self.database, self.live = client[f"scraper_{short}"], name
        self.id = self._made(NOTES)  # each worker has a staging of its own

    def _ids(self) -> dict[str, str]:
        found = self.database.list_collections(filter={"type": "collection"})
        return {item["name"]: bytes(item["info"]["uuid"]).hex() for item in found}

    def _made(self, collection: str) -> str:
        if collection not in self._ids():
            self.database.create_collection(collection)
        return self._ids()[collection]

    def scrapes(self, kind: str) -> list[Scrape]:
        """Oldest first."""
        notes = {note["_id"]: note for note in self.database[NOTES].find()}
        found = [
            Scrape(name, key, notes.get(key, {}).get("run", ""), notes.get(key, {}).get("order", 0))
            for name, key in self._ids().items()
            if name.startswith(kind)
        ]
        return sorted(found, key=lambda scrape: scrape.order)

    def set_aside(self, kind: str, run: str) -> None:
        order = 1 + max((scrape.order for scrape in self.scrapes(kind)), default=0)
        self.database[NOTES].replace_one({"_id": self._made(self.live)}, {"run": run, "order": order}, upsert=True)
        taken = self._ids()
        self.database[self.live].rename(next(name for n in itertools.count() if (name := f"{kind}{n}") not in taken))

    def drop(self, ids: list[str]) -> None:
        for name, key in self._ids().items():
            if key in ids:
                self.database.drop_collection(name)
        self.database[NOTES].delete_many({"_id": {"$in": ids}})

    def new_login(self) -> Connection:
        """A user for this database alone, whose password lasts for one scrape."""
        password = secrets.token_hex(16)
        verb = "updateUser" if self.database.command("usersInfo", "scraper")["users"] else "createUser"
        self.database.command(verb, "scraper", pwd=password, roles=["readWrite"])
        return Connection(id=STAGING, type="mongodb", login="scraper", password=password, schema=self.database.name)


@contextmanager
def open_staging(server: Connection, name: str) -> Iterator[Staging]:
    login: dict[str, Any] = {"username": server.login, "password": server.password, "journal": True}
    try:
        with MongoClient[Any](server.host, server.port, directConnection=True, **login) as client:
            yield Staging(client, name)
    except PyMongoError as error:
        raise TransientError(
            f"The ingestion stack's MongoDB failed: {type(error).__name__}.", "What it holds is loaded by the next run."
        ) from None
