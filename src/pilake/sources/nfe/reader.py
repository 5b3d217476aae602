"""Takes documents from a feed, has them parsed, and yields their rows with the state that covers them."""

import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from pilake.lake.report import Report
from pilake.pipeline.sources.nfe import NfeSource
from pilake.sources.base import Checkpoint, Event, Replaces, Rows, SourceContext, Unchanged
from pilake.sources.nfe.doubts import SeenKeys, with_flag
from pilake.sources.nfe.feed import Document, Entry, Feed
from pilake.sources.nfe.parser import LOADED, OTHER, READ, REJECTED, Parser
from pilake.sources.nfe.workers import default_workers, parse_all

BATCH_BYTES = 5 << 20
BATCH_DOCUMENTS = 1000


@dataclass
class _Batch:
    """What stays with the parent while a batch's documents are being parsed."""

    marks: list[Any] = field(default_factory=list)
    replaces: list[str] = field(default_factory=list)
    position: float = 0
    commit: bool = False


def read_documents(spec: NfeSource, context: SourceContext) -> Generator[Event, None, None]:
    start, report = time.monotonic(), context.report
    parser = make_parser(spec)
    feed = open_feed(spec, context)
    if feed.unchanged:
        yield Unchanged()
        return
    for suffix, schema in parser.layout.schemas.items():
        yield Rows(schema.empty_table(), table=suffix)
    _count(report, Counter(dict.fromkeys((READ, LOADED, REJECTED, OTHER), 0)))
    seen = SeenKeys()
    with closing(feed.entries()) as entries:
        batches = _batches(entries, spec.batch_size)
        with closing(parse_all(parser, batches, spec.workers or default_workers(), context.scratch)) as results:
            for parsed, batch in results:
                yield from map(Replaces, batch.replaces)
                for rows in parsed.rows:
                    yield _with_reused_keys(rows, seen, report) if rows.table == "_invoices" else rows
                yield from parsed.rejects
                _count(report, parsed.counts)
                for mark in batch.marks:
                    feed.advance(mark)
                report.progress(batch.position, feed.total)
                yield Checkpoint(feed.state, now=batch.commit)
    yield Checkpoint(feed.state)
    report.count("documents a second", round(report.counts[READ] / (time.monotonic() - start)))


def make_parser(spec: NfeSource) -> Parser:
    columns = {name: (column.path, column.type) for name, column in spec.columns.items()}
    return Parser(columns, spec.keep_xml, spec.encoding)


def open_feed(spec: NfeSource, context: SourceContext) -> Feed:
    """Each feed has libraries that the other does not need."""
    if spec.path:
        from pilake.sources.nfe.files import Files

        return Files(spec, context)
    from pilake.sources.nfe.database import Database

    return Database(spec, context)


def _batches(entries: Iterable[Entry], commit_every: int) -> Iterator[tuple[list[Document], _Batch]]:
    documents: list[Document] = []
    batch, size, count = _Batch(), 0, 0
    for document, mark, position, replaces in entries:
        batch.marks.append(mark)
        batch.position = position
        if replaces is not None:
            batch.replaces.append(replaces)
        if document:
            documents.append(document)
            size += document.size
            count += 1
            batch.commit = count % commit_every == 0
            if batch.commit or size >= BATCH_BYTES or len(documents) >= BATCH_DOCUMENTS:
                yield documents, batch
                documents, batch, size = [], _Batch(), 0
    if batch.marks:
        yield documents, batch


def _with_reused_keys(rows: Rows, seen: SeenKeys, report: Report) -> Rows:
    data = rows.data
    reused = seen.reused(data["chnfe"].to_pylist(), data["digest"].to_pylist())
    if reused.any():
        flags = pa.array(with_flag(data["flags"].to_pylist(), "key_reused", reused), pa.string())
        data = data.set_column(data.schema.get_field_index("flags"), "flags", flags)
    if flagged := len(data) - data["flags"].null_count:
        report.count("invoices flagged", flagged)
    return replace(rows, data=data)


def _count(report: Report, counts: Counter[str]) -> None:
    for name, amount in counts.items():
        report.count(name, amount)
