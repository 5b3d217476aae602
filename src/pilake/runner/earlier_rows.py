"""Bronze with a `key` shows one row of each. An incremental table may also hold the rows that it showed before."""

from dataclasses import replace

from pilake.lake.dated_loads import DATE
from pilake.lake.quoting import listed, literal
from pilake.lake.selection import SOURCE, Corrections, Selection, selection_of
from pilake.lake.selection_sql import corrected_keys
from pilake.lake.session import Session
from pilake.pipeline.carriers import carriers
from pilake.pipeline.columns import sources_of
from pilake.pipeline.names import stored_column
from pilake.pipeline.steps import DerivedStep

Columns = dict[str, list[str]]  # Those of each input.


def keeps_each_date(step: DerivedStep, columns: Columns) -> bool:
    """Whether the table provably keeps the rows of its input's dates apart, so that none takes another's place."""
    name, spec = step.incremental[0], step.spec
    if len(step.incremental) > 1 or spec.write_mode.versioned or DATE not in columns[name]:
        return False
    held_by = set(carriers(step.code, columns, name, DATE))
    return bool(held_by if spec.write_mode.accumulates else held_by & set(map(stored_column, spec.key or spec.by)))


def holds_earlier_rows(
    session: Session, step: DerivedStep, columns: Columns, whole: Selection, within: Corrections, *, trimmed: bool
) -> bool:
    """Whether the table may have a row that its input now hides. `within` limits that to the keys of a correction."""
    apart = [SOURCE] if step.spec.write_mode.accumulates else _telling_apart(step, columns, whole)
    if not apart or trimmed:  # Upkeep has removed the hidden rows, so they cannot be looked at.
        return bool(apart)
    rows, key = f"({session.selected(replace(whole, key=[], deleted_at=None))})", listed(whole.key)
    differing = f"count(DISTINCT row({listed(apart)})) > 1"
    if within:
        corrections = replace(within, key=tuple(whole.key))
        ever = replace(selection_of(whole.main.name, whole.snapshot, whole.main, 0, corrections), deleted_at=None)
        every_row = session.scan(ever.snapshot, ever.files, ever.snapshot.schema)
        rows += f" t SEMI JOIN ({corrected_keys(ever, every_row)}) USING ({key})"
        if step.spec.write_mode.accumulates and within.files:  # The table may never have been shown the other row.
            differing += f" OR bool_or({SOURCE} NOT IN ({', '.join(map(literal, within.files))}))"
    return bool(session.count(f"(SELECT 1 FROM {rows} GROUP BY {key} HAVING {differing} LIMIT 1)"))


def _telling_apart(step: DerivedStep, columns: Columns, selection: Selection) -> list[str]:
    """The input's columns, other than its key, that the table's own `key` or `by` is made from."""
    name, sources = step.incremental[0], sources_of(step.code, columns)
    own = set(map(stored_column, step.spec.key or step.spec.by))
    used = {f"{name}.{one}" for one in own} if sources is None else set().union(*(sources.get(one, ()) for one in own))
    return [column for column in columns[name] if f"{name}.{column}" in used and column not in selection.key]
