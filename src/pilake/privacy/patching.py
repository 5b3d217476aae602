"""Takes people's rows out of a table by the columns that are proved to name them."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from pilake.errors import DataError
from pilake.lake.commits import Change
from pilake.lake.quoting import identifier, listed
from pilake.lake.session import Session
from pilake.lake.snapshot import Snapshot
from pilake.lake.writing import TableWriter
from pilake.pipeline.ownership import Ownership
from pilake.privacy.keys import Key

Chooser = Callable[[np.ndarray], np.ndarray]  # Flags some of the tokens that it is given.


def choose(rows: pa.RecordBatch, ownership: Ownership, key: Key, chooser: Chooser) -> np.ndarray:
    """The rows that name a chosen person. One that names nobody is judged by the token zero."""
    tokens = [key.tokens_of(rows[name]) for name in ownership.subjects]
    nobody = np.logical_and.reduce([column == 0 for column in tokens])
    return np.logical_or.reduce([chooser(column) & ((column != 0) | nobody) for column in tokens])


def unnamed(ownership: Ownership) -> str:
    """SQL that is true for a row in which one of its people has NULL for an identifier."""
    return " OR ".join(" AND ".join(f"{identifier(name)} IS NULL" for name in names) for names in ownership.people)


def remove_unnamed(session: Session, writer: TableWriter, table: str, ownership: Ownership) -> int:
    def flags(rows: pa.RecordBatch) -> np.ndarray:
        nulls = [[rows[name].is_null().to_numpy(False) for name in names] for names in ownership.people]
        return np.asarray(np.logical_or.reduce([np.logical_and.reduce(person) for person in nulls]))

    return _remove(session, writer, table, ownership, flags)


def people_in(session: Session, table: Snapshot | None, subjects: Sequence[str], key: Key) -> np.ndarray:
    """The tokens of everybody whom a table names."""
    found = [np.empty(0, np.int64)]
    if table:
        rows = f"SELECT DISTINCT {listed(subjects)} FROM ({session.scan(table, table.files, table.schema)})"
        found += [key.tokens_of(column) for batch in session.stream(rows) for column in batch.columns]
    return np.unique(np.concatenate(found))


def rewrite(
    session: Session,
    writer: TableWriter,
    table: str,
    touches: Callable[[pa.RecordBatch], bool],
    cleaned: Callable[[pa.RecordBatch], pa.RecordBatch],
    *,
    operation: str,
    columns: Sequence[str] | None = None,
) -> int:
    """Rewrite the files with a batch that `touches`, which is shown only `columns`. Gives the rows removed."""
    stored = writer.snapshot(table)
    if stored is None:
        return 0
    scans = {file: session.scan(stored, [file], stored.schema) for file in stored.files}
    shown = listed(columns or stored.schema.names)
    touched = [
        file for file, rows in scans.items() if any(map(touches, session.stream(f"SELECT {shown} FROM ({rows})")))
    ]
    if not touched:
        return 0
    # One file for each, so that a bronze file still holds one load.
    added = [
        new for file in touched for new in writer.write(table, stored.schema, map(cleaned, session.stream(scans[file])))
    ]
    writer.amend(table, Change(schema=stored.schema, add=added, remove=touched, note={"operation": operation}))
    return sum(file.rows for file in touched) - sum(file.rows for file in added)


def remove_people(
    session: Session, writer: TableWriter, table: str, ownership: Ownership, key: Key, chooser: Chooser
) -> int:
    return _remove(session, writer, table, ownership, lambda rows: choose(rows, ownership, key, chooser))


def _remove(
    session: Session,
    writer: TableWriter,
    table: str,
    ownership: Ownership,
    flags: Callable[[pa.RecordBatch], np.ndarray],
) -> int:
    stored = writer.snapshot(table)
    if stored is None or not stored.rows:
        return 0
    if missing := set(ownership.subjects) - set(stored.schema.names):
        raise DataError(
            f"{table} has no column {min(missing)}, so it cannot be told whose its rows are.",
            f"Run `pilake rebuild {writer.table} --yes`.",
        )
    return rewrite(
        session,
        writer,
        table,
        lambda rows: bool(flags(rows).any()),
        lambda rows: rows.filter(~flags(rows)),
        operation="withdraw consent",
        columns=ownership.subjects,
    )


def keep_people(session: Session, table: str, ownership: Ownership, key: Key, chooser: Chooser) -> None:
    """Leave only the chosen people's rows in a temporary table."""
    batches = session.stream(f"SELECT rowid AS _id, {listed(ownership.subjects)} FROM {table}")
    kept = [batch["_id"].filter(choose(batch, ownership, key, chooser)) for batch in batches]
    session.connection.register("_chosen", pa.table({"id": pa.chunked_array(kept, pa.int64())}))
    session.run(f"DELETE FROM {table} WHERE rowid NOT IN (SELECT id FROM _chosen)")
    session.connection.unregister("_chosen")
