"""Runs a scraper, loads what it left in staging, and removes from staging only what bronze has committed.

A scraper writes to one collection, which is renamed when it ends. So staging holds whole scrapes, each known by
its collection's UUID, and the table's state names those that it holds until they are dropped.
"""

import hashlib
import itertools
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion
from docker.errors import APIError
from pymongo import MongoClient
from pymongo.errors import PyMongoError

from pilake.connections import Connection
from pilake.errors import TransientError
from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.pipeline.sources.scraper import STAGING, ScraperSource
from pilake.sources.base import Checkpoint, Event, Reject, SourceContext
from pilake.sources.mongodb import read_documents
from pilake.sources.records import Records
from pilake.sources.scraper_container import Scraper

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


def read(spec: ScraperSource, context: SourceContext) -> Iterator[Event]:
    server = context.workspace.connection(STAGING)
    scraper = Scraper(spec, context.workspace, context.name, server)
    scraper.remove()
    with _open(server, context.name) as staging:
        staging.drop(context.state.get("loaded", {}).get(staging.id, []))
        _scrape_if_due(spec, context, scraper, staging)
        finished, unfinished = staging.scrapes(FINISHED), staging.scrapes(UNFINISHED)
        if spec.server and spec.mode == "append":
            finished = finished[:1]
        wanted = finished[-1:] if spec.mode == "overwrite" else finished
        for scrape in unfinished:
            yield from _rejects(staging, scrape, context)
        last = Checkpoint({})
        for event in (_through_airbyte if spec.server else _directly)(spec, context, staging, wanted):
            if isinstance(event, Checkpoint):
                last = event
            else:
                yield event
    ids = [scrape.id for scrape in (*finished, *unfinished)]
    state = last.state() if callable(last.state) else last.state
    loaded = {**context.state.get("loaded", {}), staging.id: ids}
    yield Checkpoint({**state, "loaded": loaded}, lambda: _clean_up(server, context, ids, last.committed))


@contextmanager
def _open(server: Connection, name: str) -> Iterator[Staging]:
    login: dict[str, Any] = {"username": server.login, "password": server.password, "journal": True}
    try:
        with MongoClient[Any](server.host, server.port, directConnection=True, **login) as client:
            yield Staging(client, name)
    except PyMongoError as error:
        raise TransientError(
            f"The ingestion stack's MongoDB failed: {type(error).__name__}.", "What it holds is loaded by the next run."
        ) from None


def _scrape_if_due(spec: ScraperSource, context: SourceContext, scraper: Scraper, staging: Staging) -> None:
    if staging.database[staging.live].find_one({}, {"_id": 1}):
        staging.set_aside(UNFINISHED, "")
    waiting = staging.scrapes(FINISHED)
    if any(scrape.run == context.run_id for scrape in waiting):
        return  # this run has scraped already, and its load is being tried again
    if waiting and spec.server and spec.mode == "append":
        context.report.warn("An earlier scrape was never loaded. Airbyte syncs that one, in place of a new one.")
        return
    scraper.run(staging.new_login(), staging.live)
    if not staging.database[staging.live].find_one({}, {"_id": 1}):
        context.report.warn("The scraper wrote no document to the collection named by MONGODB_COLLECTION.")
    staging.set_aside(FINISHED, context.run_id)


def _rejects(staging: Staging, scrape: Scrape, context: SourceContext) -> Iterator[Reject]:
    """Part of a scrape would be doubled by the next whole one, so it is kept apart."""
    context.report.warn(f"The documents of a scrape that did not finish are in {context.name}_rejects.")
    options: CodecOptions[Any] = CodecOptions(datetime_conversion=DatetimeConversion.DATETIME_AUTO)
    for document in staging.database.get_collection(scrape.collection, options).find():
        text = json_util.dumps(document, json_options=json_util.CANONICAL_JSON_OPTIONS, ensure_ascii=False)
        yield Reject(f"scraper:{scrape.id}", None, "the scraper did not finish", text.encode())


def _directly(spec: ScraperSource, context: SourceContext, staging: Staging, scrapes: list[Scrape]) -> Iterator[Event]:
    records = Records(context.stored_types())
    for scrape in scrapes:
        for rows, _ in read_documents(staging.database[scrape.collection], records, origin=f"scraper:{scrape.id}"):
            yield rows
    yield from records.finish()


def _through_airbyte(
    spec: ScraperSource, context: SourceContext, staging: Staging, scrapes: list[Scrape]
) -> Iterator[Event]:
    from pilake.containers import local_docker
    from pilake.sources.airbyte.server import sync

    server, [scrape] = context.workspace.connection(STAGING), scrapes
    if not staging.database[scrape.collection].find_one({}, {"_id": 1}):
        # Airbyte finds no stream in an empty collection.
        yield Checkpoint(context.state)
        return
    with suppress(APIError):  # it has joined already, or the server is not abctl's
        local_docker().connect_container_to_network("airbyte-abctl-control-plane", server.extra["network"])
    database = {
        "cluster_type": "SELF_MANAGED_REPLICA_SET",
        "connection_string": f"mongodb://{server.extra['address']}:27017/?directConnection=true",
        "databases": [staging.database.name],
        "username": "${login}",
        "password": "${password}",
        "auth_source": "admin",
        "schema_enforced": False,  # or Airbyte would drop the fields that its sample lacks
    }
    source = AirbyteSource(
        source="airbyte",
        server=spec.server,
        start_server=spec.start_server,
        connector="mongodb-v2",
        stream=scrape.collection,
        mode="append",
        connection=STAGING,
        config={"database_config": database},
    )
    yield from sync(source, context, secrets=replace(server, extra={}), follow=False, reshape=_document)


def _document(record: dict[str, Any]) -> dict[str, Any]:
    """Without a schema, Airbyte wraps each document in `data`."""
    inner = record.get("data")
    return (
        {**{name: value for name, value in record.items() if name != "data"}, **inner}
        if isinstance(inner, dict)
        else record
    )


def _clean_up(server: Connection, context: SourceContext, ids: list[str], first: Callable[[], None] | None) -> None:
    if first:
        first()
    try:
        with _open(server, context.name) as staging:
            staging.drop(ids)
    except TransientError:
        context.report.warn("The load is committed, but staging could not be emptied. The next run here empties it.")
