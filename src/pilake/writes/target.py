"""The table that a step is writing, and the operations that write modes share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from pilake.errors import ConfigError, DataError
from pilake.lake.commits import Change
from pilake.lake.compaction import TINY_BYTES
from pilake.lake.quoting import identifier, listed, sql_type
from pilake.lake.report import Report
from pilake.lake.retyping import changes_value
from pilake.lake.session import Session
from pilake.lake.snapshot import DataFile, Snapshot
from pilake.lake.staged import StagedFile
from pilake.lake.types import conform, misfit, storable, widened
from pilake.lake.writing import TableWriter
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.names import stored_column
from pilake.pipeline.problems import suggestion
from pilake.writes.clustering import files_that_may_hold


@dataclass
class Outcome:
    """What to commit. `change` is None when the table already holds the result."""

    change: Change | None = None
    sides: dict[str, Change] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)  # fields of the table's state to replace


@dataclass(frozen=True, kw_only=True)
class Target:
    session: Session
    writer: TableWriter
    spec: DerivedSpec
    report: Report
    fresh: bool = False  # a rebuild: what is stored is ignored, then replaced
    partial: bool = False  # the result holds only new rows, so a key's absence means nothing
    allow_deletes: bool = False
    where: str | None = None  # Only the rows that match this condition are built again.
    recoded: bool = False  # The stored rows were written by other code.
    merges_rows: bool = False  # The code groups or ranks rows, so loads that are read together give other rows.
    look_up_again: "Callable[[Target, str], None] | None" = None  # It updates a table of rows that had to wait.
    not_deleted: list[str] = field(default_factory=list)  # Queries for keys that were only kept out of the result.
    staged: Sequence[StagedFile] = ()  # Files in the lake that hold exactly the rows to write, if there are any.

    @property
    def table(self) -> str:
        return self.writer.table

    def stored(self, table: str | None = None) -> Snapshot | None:
        return None if self.fresh else self.writer.snapshot(table or self.table)

    def rows(self, schema: pa.Schema, table: str | None = None) -> str:
        """SQL for the stored rows, with NULL in the schema's new columns."""
        stored = self.stored(table)
        return f"({self.session.scan(stored, stored.files if stored else [], schema)})"

    def rows_after(self, change: Change | None) -> int:
        """How many rows the table will have once a change is committed."""
        stored = self.stored()
        rows = stored.rows if stored and not (change and change.overwrite) else 0
        return rows + (sum(f.rows for f in change.add) - sum(f.rows for f in change.remove) if change else 0)

    def schema_with(self, incoming: pa.Schema, table: str | None = None) -> pa.Schema:
        stored = self.stored(table)
        return widened(stored.schema if stored else None, incoming)

    def columns(self, names: Iterable[str], available: Sequence[str], setting: str) -> list[str]:
        """Column names from the pipeline file, as they are stored."""
        found = []
        for name in names:
            if stored_column(name) not in available:
                advice = suggestion(name, available, f"It has {', '.join(available)}.")
                raise ConfigError(
                    f"`{setting}` of {self.table} names `{name}`, which the result does not have.", advice
                )
            found.append(stored_column(name))
        return found

    def as_stored(self, relation: str) -> str:
        """SQL for a relation in the stored columns' types. A value that would change is refused."""
        stored = self.stored()
        columns = []
        for column in self.session.schema(relation):
            name, own = identifier(column.name), storable(column.type)
            kind = stored.schema.field(column.name).type if stored and column.name in stored.schema.names else own
            if kind != own:
                misfits = "true" if kind == pa.string() else changes_value(column.name, own, kind)
                if self.session.count(f"{relation} WHERE {name} IS NOT NULL AND {misfits}"):
                    raise misfit(f"{self.table}.{column.name}", own, kind)
            columns.append(f"TRY_CAST({name} AS {sql_type(kind)}) AS {name}")
        return f"SELECT {', '.join(columns)} FROM {relation}"

    def refuse_nulls(self, relation: str, columns: Sequence[str], role: str) -> None:
        counts = self.session.row(
            f"SELECT {', '.join(f'count(*) - count({identifier(c)})' for c in columns)} FROM {relation}"
        )
        for name, count in zip(columns, counts, strict=True):
            if count:
                raise DataError(
                    f"{self.table}: {role} column {name} is NULL in {count} row(s), so nothing was written.",
                    f"Correct the source, or add the check {{not_null: {name}, on_fail: reject}}.",
                )

    def repeated(self, relation: str, columns: Sequence[str]) -> int:
        """How many values of these columns are in more than one row."""
        return self.session.count(f"(SELECT 1 FROM {relation} GROUP BY {listed(columns)} HAVING count(*) > 1)")

    def files_of(self, schema: pa.Schema, *queries: str, table: str | None = None) -> list[DataFile]:
        batches = (batch for query in queries for batch in self.session.stream(query))
        return self.writer.write(table or self.table, schema, batches)

    def candidates(self, keys: str, key: Sequence[str], table: str | None = None) -> list[DataFile]:
        """The stored files whose bounds allow a key of this relation."""
        stored = self.stored(table)
        files = stored.files if stored else []
        for name in key:
            if stored and any(name in file.bounds for file in files):
                files = files_that_may_hold(self.session, files, stored.schema.field(name), keys)
        return files

    def replacing(
        self, schema: pa.Schema, keys: str, key: Sequence[str], rows: str, table: str | None = None
    ) -> Change:
        """Replace the stored rows of some keys with new rows. Only the files that hold those keys are rewritten."""
        stored, files = self.stored(table), self.candidates(keys, key, table)
        numbered = self.session.scan(stored, files, pa.schema(map(schema.field, key)), numbered=True)
        hit = self.session.stream(f"SELECT DISTINCT _file FROM ({numbered}) t SEMI JOIN {keys} USING ({listed(key)})")
        touched = [files[number] for number in sorted(hit.read_all()[0].to_pylist())]
        scans = {file: self.session.scan(stored, [file], schema) for file in touched}
        kept = {file: f"FROM ({scan}) t ANTI JOIN {keys} USING ({listed(key)})" for file, scan in scans.items()}
        # What stays of a file is written alone, so that its bounds do not widen. Tiny files join the new rows.
        groups = [[kept[file]] for file in touched if file.size > TINY_BYTES]
        groups.append([*(kept[file] for file in touched if file.size <= TINY_BYTES), rows])
        stream, added = self.writer.stream(table or self.table), []
        for queries in groups:
            for batch in (batch for query in queries for batch in self.session.stream(query)):
                stream.write(conform(batch, schema, table or self.table))
            added += stream.finish()
        return Change(schema=schema, add=added, remove=touched, overwrite=self.fresh)


def same(left: str, right: str, columns: Iterable[str]) -> str:
    return " AND ".join(f"{left}.{name} = {right}.{name}" for name in map(identifier, columns))


def differs(left: str, right: str, columns: Iterable[str]) -> str:
    """SQL that is true if any column differs. NULL is a value like any other."""
    tests = [f"{left}.{name} IS DISTINCT FROM {right}.{name}" for name in map(identifier, columns)]
    return f"({' OR '.join(tests) or 'false'})"
