"""Widens the stored columns that a result's values have outgrown, in the same commit as the write."""

from copy import copy
from dataclasses import dataclass, replace

import pyarrow as pa

from pilake.lake.commits import Change
from pilake.lake.retyping import changes_value, retyped_files
from pilake.lake.snapshot import Snapshot
from pilake.lake.types import describe, storable, wider, with_types
from pilake.writes.retraction import Retracted
from pilake.writes.target import Outcome, Target


@dataclass(frozen=True, kw_only=True)
class Widened(Retracted):
    """A target whose stored tables look as if they had the wider types already."""

    def completed(self, outcome: Outcome) -> Outcome:
        changes = {self.table: outcome.change, **outcome.sides}
        for table, remains in self.remains.items():
            change = changes.get(table) or Change(schema=remains.schema)
            if not change.overwrite:
                files = [file for file in (*remains.files, *change.add) if file not in change.remove]
                changes[table] = replace(change, add=files, remove=(), overwrite=True, blind=False)
        main = changes.pop(self.table)
        return replace(outcome, change=main, sides={table: change for table, change in changes.items() if change})


def widened_for(target: Target, result: str) -> Widened | None:
    """Only numbers and times are widened. Text in place of a number is likelier to be a slip, and is refused later."""
    stored = target.stored()
    if not (stored and target.spec.write_mode.keeps_rows):
        return None
    types = {}
    for column in target.session.schema(result):
        if column.name not in stored.schema.names:
            continue
        own, kind = storable(column.type), stored.schema.field(column.name).type
        wide = wider(own, kind)
        if wide and wide != kind and target.session.count(f"{result} WHERE {changes_value(column.name, own, kind)}"):
            types[column.name] = wide
    tables = [one for one in map(target.stored, (target.table, *stored.state.sides)) if one] if types else []
    if not tables or any(_would_change(target, table, types) for table in tables):
        return None
    remains = {}
    for table in tables:
        own_types = {name: kind for name, kind in types.items() if _can_widen(table, name, kind)}
        remains[table.name] = wide_table = copy(table)
        wide_table.files = retyped_files(
            target.session, target.writer, table.name, table.files, table.schema, own_types
        )
        wide_table.schema = with_types(table.schema, own_types)
    for name, kind in types.items():
        was = describe(stored.schema.field(name).type)
        target.report.warn(f"The column {name} was {was}, and is now {describe(kind)} to hold the new values.")
    return Widened.over(target, remains)


def _can_widen(table: Snapshot, name: str, kind: pa.DataType) -> bool:
    return name in table.schema.names and wider(table.schema.field(name).type, kind) == kind


def _would_change(target: Target, table: Snapshot, types: dict[str, pa.DataType]) -> bool:
    """A very large whole number has no exact double, for one."""
    tests = [
        changes_value(name, table.schema.field(name).type, kind)
        for name, kind in types.items()
        if _can_widen(table, name, kind)
    ]
    rows = target.session.scan(table, table.files, table.schema)
    return bool(tests and target.session.count(f"({rows}) WHERE {' OR '.join(tests)}"))
