"""Turns a source's batches into the data files of one bronze table."""

from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, date, datetime

import pyarrow as pa

from pilake.errors import DataError
from pilake.lake.commits import Change
from pilake.lake.dated_loads import DATE
from pilake.lake.headers import headers_of
from pilake.lake.names import ORIGINAL, column_names
from pilake.lake.retyping import retyped_files
from pilake.lake.selection import DELETED_AT, tombstone_column
from pilake.lake.session import Session
from pilake.lake.snapshot import DataFile
from pilake.lake.types import TIMESTAMP, conform, fit, storable, widened, wider, with_types
from pilake.lake.writing import TableWriter
from pilake.sources.base import Reject, Rows

TEXT = pa.string()
LINEAGE = pa.schema(
    [("_load_id", pa.int64()), ("_loaded_at", TIMESTAMP), ("_source", pa.string()), ("_row", pa.int64())]
)
ADDED = pa.schema([*LINEAGE, ("_rescued", pa.string())])
WITH_TOMBSTONES = pa.schema([*ADDED, (DELETED_AT, TIMESTAMP)])
REJECTED = pa.schema([("_line", pa.int64()), ("_reason", pa.string()), ("_raw", pa.binary())])


class Landing:
    def __init__(
        self, writer: TableWriter, table: str, *, fresh: bool, added: pa.Schema = ADDED, day: date | None = None
    ) -> None:
        """`day` is the run's date, which each row gets under `mode: replace`."""
        stored = None if fresh else writer.snapshot(table)
        self.table = table
        self.rows = 0  # since the last commit
        self.tombstones = 0  # Those among them that say that a key is deleted.
        self.schema = pa.schema(
            [column for column in stored.schema if column.name not in (*added.names, DATE, DELETED_AT)]
            if stored
            else []
        )
        self.retyped: dict[str, pa.DataType] = {}  # The columns that this run has given another type.
        self.declared: Collection[str] = ()  # The columns whose type the pipeline file names.
        # The declared columns whose stored values may move to `_rescued`, since this load hides every earlier one.
        self.chosen: Collection[str] = ()
        self.headers = headers_of(stored, writer.state) if stored else []
        self._writer = writer
        self._added = added.append(pa.field(DATE, pa.date32())) if day else added
        self._day = day
        self._fresh = fresh
        self._committed = stored.schema if stored else None
        self._files = writer.stream(table)
        self._stored: list[DataFile] = []
        self._loaded_at = datetime.now(UTC)
        self._names: dict[tuple[str, ...], list[str]] = {}

    @property
    def pending(self) -> bool:
        return bool(self.rows) or self._committed is None or not set(self.schema.names) <= set(self._committed.names)

    def add(self, rows: Rows) -> None:
        originals = tuple(rows.data.schema.names)
        if originals not in self._names:
            names = self._names[originals] = column_names(list(originals), self.schema)
            if not set(names) <= set(self.schema.names):
                self.headers = [*self.headers, names]
            columns = zip(names, rows.data.schema, strict=True)
            incoming = [pa.field(name, column.type, metadata={ORIGINAL: column.name}) for name, column in columns]
            self.schema = widened(self.schema, pa.schema(incoming))
        data = self._fitted(rows.data.rename_columns(self._names[originals])) if originals else None
        count = rows.data.num_rows
        if data is not None and (marker := tombstone_column(self.schema)):
            self.tombstones += count - data[marker].null_count
        rescued = pa.nulls(count, pa.string()) if rows.rescued is None else rows.rescued.cast(pa.string())
        self._write(data, count, rows.origin, {"_rescued": rescued})

    def names_of(self, given: pa.Schema) -> list[str]:
        """The stored names of the columns of a batch that has been added."""
        return self._names[tuple(given.names)]

    def _fitted(self, data: pa.Table | pa.RecordBatch) -> pa.Table:
        """The rows in the table's types, after widening those that they have outgrown."""
        with suppress(DataError):
            return conform(data, self.schema, self.table)
        types = {}
        for position, (name, column) in enumerate(zip(data.column_names, data.columns, strict=True)):
            own, kind = storable(column.type), self.schema.field(name).type
            try:
                fit(column, kind, f"{self.table}.{name}")
            except DataError:
                if name in self.chosen and not self.rows:
                    types[name] = own
                elif pa.types.is_nested(own) or pa.binary() in (own, kind) or (name in self.declared and kind == TEXT):
                    raise
                elif kind == TEXT:
                    data = data.set_column(position, name, fit(column, own, name).cast(TEXT))
                elif wide := TEXT if own == TEXT and not pa.types.is_nested(kind) else wider(own, kind):
                    types[name] = wide
        if types:
            narrow = self.flush()
            self._stored = self._retyped(narrow, self.stored_schema(), types)
            self._writer.delete_uncommitted(self.table, narrow)
            self.schema, self.retyped = with_types(self.schema, types), self.retyped | types
        return conform(data, self.schema, self.table)

    def _retyped(self, files: list[DataFile], schema: pa.Schema, types: dict[str, pa.DataType]) -> list[DataFile]:
        with Session(self._writer.lake, self._writer.scratch) as session, session.explained(f"Widening {self.table}"):
            return retyped_files(session, self._writer, self.table, files, schema, types)

    def keep_only(self, batches: pa.RecordBatchReader) -> None:
        """Put some of the load's rows in the place of them all."""
        kept = self._writer.write(self.table, self.stored_schema(), batches)
        tombstones = self.tombstones
        self.discard()
        self._stored, self.rows, self.tombstones = kept, sum(file.rows for file in kept), tombstones

    def add_tombstones(self, keys: pa.RecordBatch, moment: datetime) -> None:
        count = keys.num_rows
        more = {"_rescued": pa.nulls(count, pa.string()), DELETED_AT: pa.repeat(pa.scalar(moment, TIMESTAMP), count)}
        self._write(conform(keys, self.schema, self.table), count, None, more)
        self.tombstones += count

    def add_rejects(self, rejects: list[Reject]) -> None:
        columns = [[r.line for r in rejects], [r.reason for r in rejects], [r.raw for r in rejects]]
        origins = pa.array([reject.origin for reject in rejects], pa.string())
        self._write(pa.table(columns, schema=REJECTED), len(rejects), origins, {})

    @property
    def has_new_columns(self) -> bool:
        return self._committed is None or not self.stored_schema().equals(self._committed)

    def flush(self) -> list[DataFile]:
        """Store the rows that wait in memory. Gives the load's files, which count only once they are committed."""
        self._stored += self._files.finish()
        return self._stored

    def discard(self) -> None:
        """Remove the rows that have come since the last commit."""
        self._writer.delete_uncommitted(self.table, self.flush())
        self.rows, self.tombstones, self._stored = 0, 0, []

    def stored_schema(self) -> pa.Schema:
        """The table's schema once those rows are committed."""
        return with_types(widened(self._committed, pa.schema([*self.schema, *self._added])), self.retyped)

    def change(self) -> Change:
        """What to commit. Later rows belong to the next load."""
        schema = self.stored_schema()
        change = Change(schema=schema, add=self.flush(), overwrite=self._fresh, blind=True)
        stored = None if self._fresh else self._writer.snapshot(self.table)
        types = {name: kind for name, kind in self.retyped.items() if stored and _differs(stored.schema, name, kind)}
        if stored and types:
            earlier = self._retyped(stored.files, stored.schema, types)
            change = Change(schema=schema, add=[*earlier, *change.add], overwrite=True)
        self._stored, self.tombstones = [], 0
        self.rows, self._committed, self._fresh, self._loaded_at = 0, schema, False, datetime.now(UTC)
        return change

    def _write(
        self, data: pa.Table | None, count: int, origin: str | pa.Array | None, more: dict[str, pa.Array]
    ) -> None:
        if isinstance(origin, str):
            origin = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), count), [origin])
        columns = {
            **(dict(zip(data.column_names, data.columns, strict=True)) if data is not None else {}),
            "_load_id": pa.repeat(self._writer.next_id, count),
            "_loaded_at": pa.repeat(pa.scalar(self._loaded_at, TIMESTAMP), count),
            "_source": pa.nulls(count, pa.string()) if origin is None else origin,
            "_row": pa.arange(self.rows + 1, self.rows + count + 1),
            **more,
            **({DATE: pa.repeat(self._day, count)} if self._day else {}),
        }
        self._files.write(pa.table(columns))
        self.rows += count


def _differs(schema: pa.Schema, name: str, kind: pa.DataType) -> bool:
    return name in schema.names and schema.field(name).type != kind
