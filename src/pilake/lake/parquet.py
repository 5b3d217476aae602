"""Streams rows into a table's folder as Parquet files. They count for nothing until a commit names them."""

import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pilake.lake.encodings import choose_encodings, scattered_texts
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

    def __init__(
        self, store: Store, folder: str, scratch: Path, *, patched: bool = False, staged: bool = False
    ) -> None:
        """Files that are `staged` are later described from their footers alone, so those leave no column out."""
        self._staged = staged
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
        self._nulls: dict[str, int] = {}  # They are counted here for the columns whose footer has no statistics.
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
            self._nulls = {} if self._staged else dict.fromkeys(scattered_texts(rows), 0)
            with_statistics = [name for name in rows.column_names if name not in self._nulls]
            self._writer = pq.ParquetWriter(
                self._path,
                rows.schema,
                store_schema=False,
                store_decimal_as_integer=True,
                write_statistics=with_statistics if self._nulls else True,
                **choose_encodings(rows),
            )
        self._nulls = {name: count + rows[name].null_count for name, count in self._nulls.items()}
        self._writer.write_table(rows)

    def _end_file(self) -> None:
        self._end_group()
        if self._writer is None:
            return
        self._writer.close()
        self._writer = None
        file = described(self._path.name, self._path.stat().st_size, pq.read_metadata(self._path), self._schema)
        self._wait()
        self._files.append(replace(file, nulls=file.nulls | self._nulls))
        self._moving = self._mover.submit(self._store.move_in, f"{self._folder}/{file.path}", self._path)

    def _wait(self) -> None:
        if self._moving:
            self._moving.result()
            self._moving = None


def _file_name(nanoseconds: int) -> str:
    """Names sort by time, so that rows are read back in the order in which they came."""
    return f"part-{nanoseconds:016x}-{uuid.uuid4().hex[:12]}.parquet"
