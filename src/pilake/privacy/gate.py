"""The gate on a bronze input: SQL that shows only the rows and values that a permit releases.

The identifiers are read first, and those that are not released whole go into a table that the view joins. The input
is pinned to its files, so both passes see the same rows.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pilake.lake.quoting import escaped, identifier, listed, literal, not_distinct
from pilake.lake.selection import Selection
from pilake.lake.session import Session
from pilake.privacy.datasets import Dataset
from pilake.privacy.permits import Permit, Tally, Verdict

JUDGED_ROWS = 1 << 19
Judge = Callable[[list[pa.ChunkedArray], list[str], Tally], Verdict]


@dataclass(frozen=True)
class Gated:
    shown: str  # SQL for what may be read
    withheld: str | None = None  # SQL for the rows that may not; None if the input passes untouched
    warning: str | None = None


def gate(
    session: Session, selection: Selection, dataset: Dataset, permit: Permit, tally: Tally, scratch: Path
) -> Gated:
    rows, schema, main = session.selected(selection), selection.snapshot.schema, selection.main
    others = (session.lake.stored(table) for table in dataset.step.outputs[1:])
    dataset.verify(main.schema, (other.schema for other in others if other))
    subjects = dataset.subjects(main.schema)
    link, linked = dataset.step.spec.link(), selection.snapshot.name != main.name
    if not permit.filters or (linked and link not in schema.names):
        tally.rows = session.count(f"({rows})")
        # Where the law keeps a dataset, its rejects may still hold an erased person.
        if not (permit.needs_consent or (permit.filters and permit.registry.duties(dataset.name))):
            return Gated(rows)
        tally.bad_identifier = tally.rows  # rejects: a line that could not be read names nobody for certain
        return Gated(f"SELECT * FROM ({rows}) LIMIT 0", rows)

    marks = [f"_subject_{number}" for number in range(len(subjects))]
    named = _with_subjects(session, selection, dict(zip(marks, subjects, strict=True)), link)
    own = dataset.columns(schema)
    attributes = list(dict.fromkeys([*own.values(), *dataset.columns(main.schema).values()]))
    path = scratch / f"gate-{uuid.uuid4().hex}.parquet"
    people = session.stream(f"SELECT {listed(marks)} FROM ({named})")
    if not _judge(people, partial(permit.judge, renamed=dataset.renamed(main.schema)), attributes, own, tally, path):
        return Gated(rows)
    table = f"_gate_{uuid.uuid4().hex}"
    session.keep(table, f"SELECT DISTINCT * FROM read_parquet({literal(escaped(str(path)))})")
    path.unlink()

    def denies_any(wanted: Iterable[str]) -> str:
        return " OR ".join(f"g._denies_{attributes.index(attribute)}" for attribute in wanted)

    earlier, in_part = dataset.predecessors(selection.snapshot, main), denies_any(attributes)
    denials = {name: denies_any([attribute, *earlier.get(name, ())]) for name, attribute in own.items()}
    unreviewed = dataset.unreviewed(selection.snapshot, main)
    denials |= dict.fromkeys([*dataset.step.spec.verbatim_columns(), *unreviewed], in_part)
    warning = None
    if unreviewed and session.count(f"{table} g WHERE _released AND ({in_part})"):
        warning = (
            f"{selection.snapshot.name} has column(s) that came under a new header, and may be personal: "
            f"{', '.join(unreviewed)}. They are withheld from people whose consent is partial. List each under "
            "`personal.columns` or `personal.not_personal`."
        )
    columns = ", ".join(
        f"if({denials[name]}, NULL, t.{identifier(name)}) AS {identifier(name)}"
        if name in denials
        else f"t.{identifier(name)}"
        for name in schema.names
    )
    joined = f"({named}) t LEFT JOIN {table} g ON {not_distinct('t', 'g', marks)}"
    return Gated(
        f"SELECT {columns} FROM {joined} WHERE g._released IS NOT false",
        f"SELECT {listed(schema.names, 't')} FROM {joined} WHERE NOT g._released",
        warning,
    )


def _with_subjects(session: Session, selection: Selection, subjects: dict[str, str], link: str | None) -> str:
    """The input's rows, each with the people whom it is about."""
    rows, main = session.selected(selection), selection.main
    if selection.snapshot.name == main.name:
        return (
            f"SELECT *, {', '.join(f'{identifier(name)} AS {mark}' for mark, name in subjects.items())} FROM ({rows})"
        )
    # Copies of one document that name different people are as good as masked.
    people = ", ".join(
        f"if(count(DISTINCT {identifier(name)}) > 1, '*', CAST(max({identifier(name)}) AS VARCHAR)) AS {mark}"
        for mark, name in subjects.items()
    )
    documents = f"SELECT {link}, {people} FROM ({session.scan(main, main.files, main.schema)}) GROUP BY {link}"
    return f"SELECT * FROM ({rows}) LEFT JOIN ({documents}) USING ({link})"


def _judge(
    batches: pa.RecordBatchReader, judge: Judge, attributes: list[str], own: dict[str, str], tally: Tally, path: Path
) -> bool:
    """Write the identifiers that lose a row or a value to a file. Gives whether there are any."""
    writer = None
    try:
        for subjects in _grouped(batches):
            verdict = judge(subjects.columns, attributes, tally)
            for name, attribute in own.items():
                tally.blank(name, int(np.count_nonzero(verdict.denied.get(attribute, False))))
            exceptions = np.logical_or.reduce([~verdict.released, *verdict.denied.values()])
            if exceptions.any():
                found = subjects.filter(exceptions).append_column("_released", [verdict.released[exceptions]])
                for number, name in enumerate(attributes):
                    denied = verdict.denied.get(name, np.zeros_like(exceptions))
                    found = found.append_column(f"_denies_{number}", [denied[exceptions]])
                writer = writer or pq.ParquetWriter(path, found.schema, use_dictionary=False)
                writer.write_table(found)
    finally:
        if writer:
            writer.close()
    return writer is not None


def _grouped(batches: pa.RecordBatchReader) -> Iterator[pa.Table]:
    """The registry is searched faster for many people at once."""
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) >= JUDGED_ROWS:
            yield pa.Table.from_batches(waiting)
            waiting = []
    if waiting:
        yield pa.Table.from_batches(waiting)
