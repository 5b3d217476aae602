"""Runs a scraper, loads what it left in staging, and removes from staging only what bronze has committed.

The table's state names the scrapes that it holds, until they are dropped.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion
from docker.errors import APIError

from pilake.connections import Connection
from pilake.errors import TransientError
from pilake.pipeline.sources.airbyte import CONTAINER as AIRBYTE_CONTAINER
from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.pipeline.sources.scraper import STAGING, ScraperSource
from pilake.sources.base import Checkpoint, Event, Reject, SourceContext
from pilake.sources.mongodb import read_documents
from pilake.sources.records import Records
from pilake.sources.scraper_container import Scraper
from pilake.sources.scraper_staging import FINISHED, UNFINISHED, Scrape, Staging, open_staging


def read(spec: ScraperSource, context: SourceContext) -> Iterator[Event]:
    server = context.workspace.connection(STAGING)
    scraper = Scraper(spec, context.workspace, context.name, server)
    scraper.remove()
    with open_staging(server, context.name) as staging:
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
    state = last.resolved_state()
    loaded = {**context.state.get("loaded", {}), staging.id: ids}
    yield Checkpoint({**state, "loaded": loaded}, lambda: _clean_up(server, context, ids, last.committed))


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
        yield from read_documents(staging.database[scrape.collection], records, origin=f"scraper:{scrape.id}")
    yield from records.finish()


def _through_airbyte(
    spec: ScraperSource, context: SourceContext, staging: Staging, scrapes: list[Scrape]
) -> Iterator[Event]:
    from pilake.sources.airbyte.parts import of_one_table
    from pilake.sources.airbyte.server import sync

    server, [scrape] = context.workspace.connection(STAGING), scrapes
    if not staging.database[scrape.collection].find_one({}, {"_id": 1}):
        # Airbyte finds no stream in an empty collection.
        yield Checkpoint(context.state)
        return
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
    secrets = replace(server, extra={})
    with _airbyte_on(server.extra["network"]):
        events = sync(source, context.name, [(source, context)], secrets=secrets, follow=False, reshape=_document)
        yield from of_one_table(events)


@contextmanager
def _airbyte_on(network: str) -> Iterator[None]:
    """Let abctl's container reach staging, but only for now.

    A kind node takes the first of its addresses when it restarts, so one left on two networks may not come back.
    """
    from pilake.containers import local_docker

    with suppress(APIError):  # It has joined already, or the server is not abctl's.
        local_docker().connect_container_to_network(AIRBYTE_CONTAINER, network)
    try:
        yield
    finally:
        with suppress(APIError):
            local_docker().disconnect_container_from_network(AIRBYTE_CONTAINER, network, force=True)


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
        with open_staging(server, context.name) as staging:
            staging.drop(ids)
    except TransientError:
        context.report.warn("The load is committed, but staging could not be emptied. The next run here empties it.")
