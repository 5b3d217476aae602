"""`write: append`: the result is added to the stored rows."""

from pilake.lake.commits import Change
from pilake.lake.types import widened
from pilake.writes.target import Outcome, Target


def write(target: Target, rows: str) -> Outcome:
    stored = target.stored()
    batches = target.session.stream(f"FROM {rows}")
    schema = widened(stored.schema if stored else None, batches.schema)
    files = target.writer.write(target.table, schema, batches)
    target.report.written = sum(file.rows for file in files)
    if stored and not files and schema.equals(stored.schema):
        return Outcome()
    return Outcome(Change(schema=schema, add=files, overwrite=target.fresh, blind=True))
