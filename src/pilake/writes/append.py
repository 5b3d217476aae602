"""`write: append`: the result is added to the stored rows."""

import pyarrow as pa

from pilake.lake.commits import Change
from pilake.lake.snapshot import DataFile
from pilake.lake.staged import can_adopt
from pilake.writes.target import Outcome, Target


def write(target: Target, rows: str) -> Outcome:
    stored = target.stored()
    schema, files = _adopted(target, rows) or _rewritten(target, rows)
    target.report.written = sum(file.rows for file in files)
    if stored and not files and schema.equals(stored.schema):
        return Outcome()
    return Outcome(Change(schema=schema, add=files, overwrite=target.fresh, blind=True))


def _adopted(target: Target, rows: str) -> tuple[pa.Schema, list[DataFile]] | None:
    """Make a job's own files the table's, unless a name or a type must change. A column that they lack is NULL."""
    if not target.staged:
        return None
    incoming = target.session.schema(rows)
    schema = target.schema_with(incoming)
    if not can_adopt(target.staged, pa.schema(map(schema.field, incoming.names))):
        return None
    stream = target.writer.stream(target.table)
    stream.adopt(target.staged, schema)
    return schema, stream.finish()


def _rewritten(target: Target, rows: str) -> tuple[pa.Schema, list[DataFile]]:
    batches = target.session.stream(f"FROM {rows}")
    schema = target.schema_with(batches.schema)
    return schema, target.writer.write(target.table, schema, batches)
