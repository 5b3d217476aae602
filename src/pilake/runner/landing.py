"""Turns a source's batches into the data files of one bronze table."""

from datetime import UTC, date, datetime

import pyarrow as pa

from pilake.lake.commits import Change
from pilake.lake.dated_loads import DATE
from pilake.lake.headers import headers_of
from pilake.lake.layout import table_folder
from pilake.lake.names import ORIGINAL, column_names
from pilake.lake.selection import DELETED_AT, tombstone_column
from pilake.lake.snapshot import DataFile
from pilake.lake.types import TIMESTAMP, conform, widened
from pilake.lake.writing import TableWriter
from pilake.sources.base import Reject, Rows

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
        data = conform(rows.data.rename_columns(self._names[originals]), self.schema, self.table) if originals else None
        count = rows.data.num_rows
        if data is not None and (marker := tombstone_column(self.schema)):
            self.tombstones += count - data[marker].null_count
        rescued = pa.nulls(count, pa.string()) if rows.rescued is None else rows.rescued.cast(pa.string())
        self._write(data, count, rows.origin, {"_rescued": rescued})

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
        self._writer.lake.store.delete([f"{table_folder(self.table)}/{file.path}" for file in self.flush()])
        self.rows, self.tombstones, self._stored = 0, 0, []

    def stored_schema(self) -> pa.Schema:
        """The table's schema once those rows are committed."""
        return widened(self._committed, pa.schema([*self.schema, *self._added]))

    def change(self) -> Change:
        """What to commit. Later rows belong to the next load."""
        schema = self.stored_schema()
        change = Change(schema=schema, add=self.flush(), overwrite=self._fresh, blind=True)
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
