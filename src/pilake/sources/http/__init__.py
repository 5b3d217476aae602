"""`source: http`: the records of an API, or a file behind a login."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pilake.pipeline.sources.http import HttpSource
from pilake.sources.base import Checkpoint, Event, Reject, Rows, SourceContext
from pilake.sources.fitting import declared_types
from pilake.sources.http.addresses import shown, with_params
from pilake.sources.http.client import Client, Request
from pilake.sources.http.increment import Increment
from pilake.sources.http.pages import Pager
from pilake.sources.http.replies import Page
from pilake.sources.records import Records

# Small pages are gathered, because the first batch chooses the types.
BATCH_BYTES = 4 << 20
BATCH_PAGES = 100

Batch = tuple[Rows | Reject, list[Any] | None]  # rows, and the records behind them


def read(spec: HttpSource, context: SourceContext) -> Iterator[Event]:
    connection = context.workspace.connection(spec.connection) if spec.connection else None
    increment = Increment(spec, context) if spec.mode == "incremental" else None
    notes = increment.cursor.notes if increment else dict(context.state.get("notes", {}))
    params: dict[str, Any] = dict(spec.params)
    if increment and spec.since and (since := increment.since()) is not None:
        params[spec.since] = since
    with closing(Client(spec, connection, context.workspace, context.scratch)) as client:
        origin = shown(client.url)
        pages = Pager(spec, client, context.report, context.stored_types()).pages(
            Request(with_params(client.url, params), spec.body, spec.method)
        )
        if increment:
            yield from increment.cursor.begin(origin)
        for event, records in _batches(pages, spec, context, origin, notes):
            if not increment:
                yield event
            elif isinstance(event, Rows):
                yield from increment.add(event, records)
            else:
                yield from increment.cursor.add_reject(event)
    yield increment.finish() if increment else Checkpoint({"notes": notes} if notes else {})


def _batches(
    pages: Iterator[Page], spec: HttpSource, context: SourceContext, origin: str, notes: dict[str, Any]
) -> Iterator[Batch]:
    stored = context.stored_types()
    records = Records(stored, declared_types(spec.columns), declared=True)
    waiting: list[Any] = []
    size = count = 0
    for page in pages:
        if page.records is None:
            yield from _file(page, spec, context, origin, stored, notes.setdefault("file", {}))
            continue
        waiting += page.records
        size, count = size + page.reply.file.stat().st_size, count + 1
        if size >= BATCH_BYTES or count >= BATCH_PAGES:
            yield records.rows(waiting, origin), waiting
            waiting, size, count = [], 0, 0
    yield records.rows(waiting, origin), waiting
    for rows in records.finish():
        yield rows, []


def _file(
    page: Page,
    spec: HttpSource,
    context: SourceContext,
    origin: str,
    stored: dict[str, pa.DataType],
    memory: dict[str, Any],
) -> Iterator[Batch]:
    from pilake.sources.file import read_file

    if not page.reply.measured:
        context.report.warn(f"{origin} does not state its length, so a download that was cut may pass for a whole one.")
    for event in read_file(page.reply.file, spec, name=origin, report=context.report, stored=stored, memory=memory):
        page.rows_in_file += event.data.num_rows if isinstance(event, Rows) else 1
        if isinstance(event, Rows):
            stored |= {column.name: column.type for column in event.data.schema if column.name not in stored}
        elif event.origin != origin:  # an archive's member: a later load replaces by `origin` alone
            event = replace(event, reason=f"{event.origin.removeprefix(f'{origin}/')}: {event.reason}")
        yield replace(event, origin=origin), None
