"""Takes some stored rows out of a table in the same commit as a write, whatever its write mode."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from datetime import date
from typing import Self

import pyarrow as pa

from pilake.lake.commits import Change
from pilake.lake.quoting import identifier, sql_type
from pilake.lake.selection import Selection
from pilake.lake.selection_sql import corrected_keys
from pilake.lake.snapshot import DataFile, Snapshot
from pilake.writes.target import Outcome, Target


@dataclass(frozen=True)
class Retraction:
    condition: str  # SQL that is true for a row that goes. The row's alias is `t`.
    columns: Sequence[str]  # Those that the condition reads.
    dates: tuple[str, str] | None = None  # The range of the first column, by which whole files are passed over.
    keys: Selection | None = None  # In place of a condition: the input whose corrected keys are in `columns`.

    @classmethod
    def of_keys(cls, selection: Selection, columns: Sequence[str]) -> "Retraction":
        return cls("", columns, keys=selection)

    def apply(self, target: Target, *, only_rejects: bool = False) -> "Retracted":
        """Write the files that hold such rows again without them. Nothing is committed."""
        session, remains = target.session, {}
        if self.keys:
            rows = session.scan(self.keys.snapshot, self.keys.files, self.keys.snapshot.schema)
            session.keep("_corrected", corrected_keys(self.keys, rows))
        rejects = f"{target.table}_rejects"
        for table in [rejects] if only_rejects else [target.table, rejects]:
            stored = target.stored(table)
            if stored and set(self.columns) <= set(stored.schema.names) and (touched := self._touched(target, stored)):
                scans = (session.scan(stored, [file], stored.schema) for file in touched)
                kept = (f"SELECT * FROM ({scan}) t WHERE ({self._test(stored)}) IS NOT true" for scan in scans)
                remains[table] = copy(stored)
                others = [file for file in stored.files if file not in touched]
                remains[table].files = [*others, *target.files_of(stored.schema, *kept, table=table)]
        session.run("DROP TABLE IF EXISTS _corrected")
        return Retracted.over(target, remains)

    def _test(self, stored: Snapshot) -> str:
        if not self.keys:
            return self.condition
        same = " AND ".join(
            f"TRY_CAST(k.{identifier(theirs)} AS {sql_type(stored.schema.field(own).type)}) = t.{identifier(own)}"
            for theirs, own in zip(self.keys.corrections.key, self.columns, strict=True)
        )
        return f"EXISTS (FROM _corrected k WHERE {same})"

    def _touched(self, target: Target, stored: Snapshot) -> list[DataFile]:
        files, session = stored.files, target.session
        if self.dates and pa.types.is_date(stored.schema.field(self.columns[0]).type):
            files = [file for file in files if file.may_hold(self.columns[0], *map(date.fromisoformat, self.dates))]
        rows = session.scan(stored, files, pa.schema(map(stored.schema.field, self.columns)), numbered=True)
        hit = session.stream(f"SELECT DISTINCT _file FROM ({rows}) t WHERE {self._test(stored)}").read_all()
        return [files[number] for number in sorted(hit[0].to_pylist())]


@dataclass(frozen=True, kw_only=True)
class Retracted(Target):
    """A target whose stored tables look as if the rows had gone already, to write modes and to checks."""

    base: Target
    remains: dict[str, Snapshot]

    @classmethod
    def over(cls, target: Target, remains: dict[str, Snapshot]) -> Self:
        return cls(**{one.name: getattr(target, one.name) for one in fields(Target)}, base=target, remains=remains)

    def stored(self, table: str | None = None) -> Snapshot | None:
        return None if self.fresh else self.remains.get(table or self.table) or self.base.stored(table)

    def completed(self, outcome: Outcome) -> Outcome:
        """What to commit to the tables as they were before."""
        changes = {self.table: outcome.change, **outcome.sides}
        for table, remains in self.remains.items():
            change, stored = changes.get(table) or Change(schema=remains.schema), self.base.stored(table)
            assert stored is not None
            if not change.overwrite:
                files = [file for file in (*remains.files, *change.add) if file not in change.remove]
                add, remove = [f for f in files if f not in stored.files], [f for f in stored.files if f not in files]
                change = replace(change, add=add, remove=remove, blind=False)
            changes[table] = change
            if table == self.table:
                self.report.count("stored rows withdrawn", stored.rows - remains.rows)
        main = changes.pop(self.table)
        return replace(outcome, change=main, sides={table: change for table, change in changes.items() if change})
