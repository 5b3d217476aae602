"""Merges a table's small files, so that a query after a year of small loads opens a handful."""

import io
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from pilake.errors import PilakeError
from pilake.lake.commits import Change
from pilake.lake.contents import compacted_state
from pilake.lake.parquet import FILE_BYTES, PATCHED_FILE_BYTES
from pilake.lake.snapshot import DataFile, Snapshot
from pilake.lake.writing import TableWriter

TINY_BYTES = 1 << 20
ROUND_BYTES = 16 * FILE_BYTES  # merged in one commit, which bounds the extra disk and what a crash wastes
FEWEST_FILES = 4
GROWTH = 4


def small_files(writer: TableWriter, snapshot: Snapshot) -> list[list[DataFile]]:
    """Groups of files that are worth merging. Loads that are no longer shown stay apart, as most queries skip them."""
    floor, small = writer.state.floor, (PATCHED_FILE_BYTES if writer.traits.patched else FILE_BYTES) // 2
    groups: dict[bool, list[DataFile]] = {}
    for file in snapshot.files:
        if file.size < small:
            groups.setdefault(file.may_hold("_load_id", low=floor), []).append(file)
    return [files for group in groups.values() for files in _rounds(_worth_it(group)) if len(files) >= FEWEST_FILES]


def compact(writer: TableWriter, table: str) -> int:
    """Merge the small files of the locked table or of a side table. Gives the number of files that were merged."""
    snapshot = writer.snapshot(table)
    if snapshot is None:
        return 0
    merged = 0
    for files in small_files(writer, snapshot):
        added = writer.write(table, snapshot.schema, _rows(snapshot, files))
        change = Change(
            schema=snapshot.schema, add=added, remove=files, data_change=False, note={"operation": "compact"}
        )
        writer.amend(table, change, compacted_state(writer.snapshot(table) or snapshot, files, added))
        merged += len(files)
    return merged


def _worth_it(files: list[DataFile]) -> list[DataFile]:
    """A file is rewritten only once the smaller ones would add much to it. Daily rewrites would wear a card out."""
    files = sorted(files, key=lambda file: file.size)
    total = sum(file.size for file in files)
    while files and files[-1].size > max(TINY_BYTES, GROWTH * (total - files[-1].size)):
        total -= files.pop().size
    return sorted(files, key=lambda file: file.path)


def _rounds(files: list[DataFile]) -> Iterator[list[DataFile]]:
    group: list[DataFile] = []
    size = 0
    for file in files:
        group.append(file)
        size += file.size
        if size >= ROUND_BYTES:
            yield group
            group, size = [], 0
    yield group


def _rows(snapshot: Snapshot, files: list[DataFile]) -> Iterator[pa.RecordBatch]:
    for file in files:
        content = snapshot.store.get(snapshot.key(file))
        if content is None:
            raise PilakeError(
                f"{snapshot.name} has lost its data file {snapshot.key(file)}.", "Put it back from a backup."
            )
        yield from pq.ParquetFile(io.BytesIO(content)).iter_batches(batch_size=8192)
