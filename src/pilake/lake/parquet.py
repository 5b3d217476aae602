"""Streams rows into a table's folder as Parquet files. They count for nothing until a commit names them."""

import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pilake.lake.snapshot import DataFile
from pilake.lake.staged import StagedFile
from pilake.lake.statistics import described
from pilake.lake.store import Store

FILE_BYTES = 16 << 20  # A file ends with the row group that takes it past this size.
GROUP_BYTES = 24 << 20  # The size of a row group in memory.
# In a patched table a change to one row rewrites its file, and often on an SD card.
PATCHED_FILE_BYTES, PATCHED_GROUP_BYTES = 4 << 20, 4 << 20


class ParquetFiles:
    """Memory holds one row group, and the local disk two files: one being written and one being stored."""

    def __init__(self, store: Store, folder: str, scratch: Path, *, patched: bool = False) -> None:
        self._file_limit = PATCHED_FILE_BYTES if patched else FILE_BYTES
        self._group_limit = PATCHED_GROUP_BYTES if patched else GROUP_BYTES
        self._store = store
        self._folder = folder
        self._scratch = scratch
        self._files: list[DataFile] = []
        self._group: list[pa.Table] = []
        self._group_bytes = 0
        self._schema: pa.Schema | None = None
        self._writer: pq.ParquetWriter | None = None
        self._path = scratch
        self._mover = ThreadPoolExecutor(1)
        self._moving: Future[None] | None = None

    def write(self, rows: pa.Table) -> None:
        if not rows.num_rows:
            return
        if self._schema is None or not rows.schema.equals(self._schema):
            self._end_file()
            self._schema = rows.schema
        self._group.append(rows)
        self._group_bytes += rows.nbytes
        if self._group_bytes >= self._group_limit or len(self._group) >= 2000:
            self._end_group()
            if self._path.stat().st_size >= self._file_limit:
                self._end_file()

    def adopt(self, written: Sequence[StagedFile], schema: pa.Schema) -> None:
        """Move files that lie elsewhere in the lake into the folder, without reading their rows."""
        self._end_file()
        start = time.time_ns()
        files = [
            described(_file_name(start + turn), one.entry.size, one.footer, schema) for turn, one in enumerate(written)
        ]
        self._files += files  # This comes first, so that `discard` finds them if a move fails.
        for one, file in zip(written, files, strict=True):
            self._store.move(one.entry, f"{self._folder}/{file.path}")

    def finish(self) -> list[DataFile]:
        """The files written since the last call, all of them stored."""
        self._end_file()
        self._wait()
        files, self._files = self._files, []
        return files

    def discard(self) -> None:
        """Remove the files that `finish` has not handed over."""
        if self._writer:
            self._writer.close()
        self._mover.shutdown()
        self._store.delete([f"{self._folder}/{file.path}" for file in self._files])

    def _end_group(self) -> None:
        if not self._group:
            return
        rows = pa.concat_tables(self._group)
        self._group, self._group_bytes = [], 0
        if self._writer is None:
            self._path = self._scratch / _file_name(time.time_ns())
            repeating = [name for name in rows.column_names if _repeats(rows[name])]
            counters = _counters(rows, repeating)
            self._writer = pq.ParquetWriter(
                self._path,
                rows.schema,
                store_schema=False,
                store_decimal_as_integer=True,
                use_dictionary=[name for name in repeating if name not in counters],
                column_encoding=dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
            )
        self._writer.write_table(rows)

    def _end_file(self) -> None:
        self._end_group()
        if self._writer is None:
            return
        self._writer.close()
        self._writer = None
        file = described(self._path.name, self._path.stat().st_size, pq.read_metadata(self._path), self._schema)
        self._wait()
        self._files.append(file)
        self._moving = self._mover.submit(self._store.move_in, f"{self._folder}/{file.path}", self._path)

    def _wait(self) -> None:
        if self._moving:
            self._moving.result()
            self._moving = None


def _file_name(nanoseconds: int) -> str:
    """Names sort by time, so that rows are read back in the order in which they came."""
    return f"part-{nanoseconds:016x}-{uuid.uuid4().hex[:12]}.parquet"


def _counters(rows: pa.Table, repeating: list[str]) -> list[str]:
    """Bronze's `_row`, and the ids that rise with it. As differences they take next to no space.

    That matters under a `key`, since every query reads the key and `_row` of all the rows.
    """
    whole = [field.name for field in rows.schema if field.type in (pa.int32(), pa.int64())]
    if "_row" not in whole:
        return []
    samples = {name: rows[name].slice(0, 4096) for name in whole if name not in repeating and name != "_row"}
    return ["_row", *(name for name, sample in samples.items() if sample.equals(sample.sort()))]


def _repeats(column: pa.ChunkedArray) -> bool:
    """Whether a dictionary would pay. Building one for distinct values is much of the cost of writing."""
    if pa.types.is_nested(column.type):
        return False
    if pa.types.is_dictionary(column.type):
        return True
    sample = column.slice(0, 4096)
    share = len(sample.unique()) / len(sample)
    # A rising id, such as the order's in each of its lines, never comes back once its short run has ended.
    rises = pa.types.is_integer(column.type) and share > 0.1 and sample.equals(sample.sort())
    return share <= 0.9 and not rises
