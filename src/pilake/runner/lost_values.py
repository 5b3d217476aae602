"""Keeps a source's lost or unreadable values from passing unnoticed into silver."""

import pyarrow as pa

from pilake.errors import DataError
from pilake.lake.commits import Change
from pilake.lake.names import stored_field
from pilake.lake.quoting import identifier, listed
from pilake.lake.report import Report
from pilake.lake.session import Session
from pilake.lake.state import State
from pilake.pipeline.columns import read_among, sources_of
from pilake.pipeline.names import plain_name, stored_column
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import DerivedStep, SourceStep, stored_name
from pilake.runner.inputs import Inputs
from pilake.writes.target import Target, same


def warn_of_rescued(session: Session, step: DerivedStep, inputs: Inputs, report: Report) -> None:
    """Code that reads `_rescued` itself is taken to deal with it."""
    for name in step.inputs if "_rescued" not in step.code.whole_text() else ():
        selection = inputs.selections[name]
        schema = selection.snapshot.schema
        if not (name.startswith("bronze") and "_rescued" in schema.names):
            continue
        stored = session.scan(selection.snapshot, selection.files, pa.schema([schema.field("_rescued")]))
        if not session.count(f"(FROM ({stored}) WHERE _rescued NOTNULL LIMIT 1)"):
            continue
        rows = session.selected(selection)
        keys = f"SELECT unnest(json_keys(_rescued)) AS name FROM ({rows}) WHERE json_valid(_rescued)"
        counts: dict[str, int] = {}
        found = session.stream(f"SELECT name, count(*) AS n FROM ({keys}) GROUP BY 1 ORDER BY 1").read_all()
        for row in found.to_pylist():
            if column := stored_field(schema, row["name"]):
                counts[column.name] = counts.get(column.name, 0) + row["n"]
        for column in read_among(step.code, inputs.columns(step), counts):
            report.warn(
                f"It reads {name}.{column}, which is NULL for {counts[column]:,} value(s) that did not fit its type. "
                "They are in `_rescued`. Read them from there, correct the source, or set the column's type."
            )


def guard_lost_columns(
    plan: Plan, step: DerivedStep, inputs: Inputs, state: State, target: Target, change: Change | None
) -> None:
    """Stop if a column that the source has lost would put NULL where the table has values. `state` is the table's."""
    stored, lost = target.writer.base, _lost(plan, step, inputs, state)
    if not (stored and change and lost) or step.spec.write_mode.accumulates:
        return
    sources = sources_of(step.code, inputs.columns(step))
    session, key = target.session, [stored_column(name) for name in step.spec.key]
    old = session.scan(stored, stored.files if change.overwrite else change.remove, stored.schema)
    new = session.scan(stored, change.add, change.schema)
    if step.spec.write_mode.versioned:
        old, new = (f"FROM ({rows}) WHERE _is_current" for rows in (old, new))
    for name in (name for name in change.schema.names if name in stored.schema.names and not name.startswith("_")):
        # For a job, all that is known is which columns have lost values.
        causes = sorted(
            lost if sources is None else lost & sources.get(name, set()), key=lambda one: not one.endswith(name)
        )
        if causes and (count := _nulled(session, old, new, identifier(name), key)):
            target.writer.delete_uncommitted(stored.name, change.add)
            table, _, column = causes[0].rpartition(".")
            raise DataError(
                f"The source of {stored_name(table)} has lost the column `{column}`, and {step.table} would get NULL "
                f"in place of {count:,} stored value(s) of {name}, so nothing was written.",
                f"If it has a new name, give {stored_name(table)} `renamed: {{NEW_NAME: {column}}}`. If it is gone, "
                f"take it out of the code of {step.table}, or give the source `dropped: [{column}]`.",
            )


def _lost(plan: Plan, step: DerivedStep, inputs: Inputs, state: State) -> set[str]:
    """The columns that some load has come without since the table was last written."""
    lost = set()
    for name in step.inputs:
        source, selection = plan.owners.get(stored_name(name)), inputs.selections[name]
        if isinstance(source, SourceStep):
            seen, accepted = state.seen.get(selection.snapshot.name, {}), set(map(plain_name, source.spec.dropped))
            lacking = selection.main.state.lacking.items()
            lost |= {f"{name}.{one}" for one, load in lacking if load > seen.get("load", 0) and one not in accepted}
    return lost


def _nulled(session: Session, old: str, new: str, column: str, key: list[str]) -> int:
    if key:
        joined = f"(SELECT {listed(key)} FROM ({old}) WHERE {column} NOTNULL) o JOIN ({new}) n ON {same('o', 'n', key)}"
        return session.count(f"{joined} WHERE n.{column} IS NULL")
    (values, nulls), (values_now, nulls_now) = (
        session.row(f"SELECT count({column}), count(*) - count({column}) FROM ({rows})") for rows in (old, new)
    )
    return int(max(0, min(values - values_now, nulls_now - nulls)))
