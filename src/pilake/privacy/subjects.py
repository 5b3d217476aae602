"""Finds the people in a derived table, so that their rows can be taken out without rebuilding it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from pilake.lake.commits import Change
from pilake.lake.names import plain_name
from pilake.lake.quoting import identifier, listed
from pilake.lake.session import Session
from pilake.lake.writing import TableWriter
from pilake.privacy.identifiers import LONG_NUMBER, NUMBER, identify
from pilake.privacy.keys import Key
from pilake.privacy.standing import Terms

SAMPLE_ROWS = 2000
Chooser = Callable[[np.ndarray], np.ndarray]  # flags some of the tokens that it is given


def subject_columns(session: Session, relation: str, terms: Terms, scratch: Path) -> list[str]:
    """The columns that hold the datasets' subjects, or their pseudonyms.

    They are known by their values, since a Spark job does not say where a column came from. A column of small
    numbers must also have kept its name: doses of 1 and 2 are not customers 1 and 2.
    """
    registry, datasets = terms.registry, terms.datasets
    names = {plain_name(name) for dataset in datasets for name in dataset.personal.subject}
    unseen: dict[str, np.ndarray] = {}
    for column in session.schema(relation):
        if column.name.startswith("_") or pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
            continue
        name = identifier(column.name)
        sample = session.stream(f"SELECT {name} FROM {relation} WHERE {name} IS NOT NULL LIMIT {SAMPLE_ROWS}")
        people = identify(sample.read_all()[0])
        people = people.take(people.usable)
        small = (people.kinds == NUMBER) & (people.numbers < LONG_NUMBER)
        if len(people.kinds) and (column.name in names or not small.all()):
            unseen[column.name] = np.unique(registry.key.tokens(people))

    def cross_off(tokens: np.ndarray) -> list[str]:
        unseen.update({name: left[~np.isin(left, tokens)] for name, left in unseen.items()})
        return [name for name, left in unseen.items() if not len(left)]

    found = cross_off(np.concatenate([registry.erased, registry.rows["subject"].to_numpy()]))
    mains = filter(None, (session.lake.stored(dataset.main) for dataset in datasets))
    others = {name for main in mains for name in main.schema.names} - names
    wanted = max(len(dataset.personal.subject) for dataset in datasets)
    with Session(session.lake, scratch / "people") as reader:
        for tokens in (batch for dataset in datasets for batch in dataset.tokens(reader, registry.key)):
            if len(set(found) - others) >= wanted or len(found) == len(unseen):
                break
            found = cross_off(tokens)
    if terms.pairs_people:
        return found
    # A column such as `referred_by` holds known people too, but the row is not theirs.
    named, renamed = [name for name in found if name in names], [name for name in found if name not in others]
    return next((columns for columns in (named, renamed) if len(columns) >= wanted), found)


def choose(rows: pa.RecordBatch, subjects: Sequence[str], key: Key, chooser: Chooser) -> np.ndarray:
    """The rows that name a chosen person. One that names nobody is judged by the token zero."""
    tokens = [key.tokens_of(rows[name]) for name in subjects]
    nobody = np.logical_and.reduce([column == 0 for column in tokens])
    return np.logical_or.reduce([chooser(column) & ((column != 0) | nobody) for column in tokens])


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
    session: Session, writer: TableWriter, table: str, subjects: Sequence[str], key: Key, chooser: Chooser
) -> int:
    stored = writer.snapshot(table)
    if stored is None or not (own := [name for name in subjects if name in stored.schema.names]):
        return 0
    return rewrite(
        session,
        writer,
        table,
        lambda rows: bool(choose(rows, own, key, chooser).any()),
        lambda rows: rows.filter(~choose(rows, own, key, chooser)),
        operation="withdraw consent",
        columns=own,
    )


def keep_people(session: Session, table: str, subjects: Sequence[str], key: Key, chooser: Chooser) -> None:
    """Leave only the chosen people's rows in a temporary table."""
    batches = session.stream(f"SELECT rowid AS _id, {listed(subjects)} FROM {table}")
    kept = [batch["_id"].filter(choose(batch, subjects, key, chooser)) for batch in batches]
    session.connection.register("_chosen", pa.table({"id": pa.chunked_array(kept, pa.int64())}))
    session.run(f"DELETE FROM {table} WHERE rowid NOT IN (SELECT id FROM _chosen)")
    session.connection.unregister("_chosen")
