"""Parquet files that a job has written in the lake, and whether they can become a table's as they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from pilake.lake.ranges import RangeFile
from pilake.lake.store import COPY_BYTES, BucketStore, Entry, Store

_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD"}  # Every reader of Delta knows these.


@dataclass(frozen=True)
class StagedFile:
    entry: Entry
    footer: pq.FileMetaData

    @classmethod
    def read(cls, store: Store, entry: Entry) -> "StagedFile":
        """Only the end of the file is fetched."""
        if not isinstance(store, BucketStore):
            return cls(entry, pq.read_metadata(store.path(entry.key)))
        file = RangeFile(lambda start, length: store.get_range(entry.key, start, length), entry.size)
        return cls(entry, pq.read_metadata(file))


class StagedResult(str):
    """SQL for exactly the rows of some files. SQL that is made from it is plain text again, and so names no files."""

    files: Sequence[StagedFile]

    def __new__(cls, sql: str, files: Sequence[StagedFile]) -> "StagedResult":
        result = super().__new__(cls, sql)
        result.files = files
        return result


def can_adopt(files: Sequence[StagedFile], columns: pa.Schema) -> bool:
    """Whether the files are what rewriting their rows with these names and types would give."""
    return all(
        has_columns(file, columns) and file.entry.size <= COPY_BYTES and _codecs(file.footer) <= _CODECS
        for file in files
    )


def has_columns(file: StagedFile, schema: pa.Schema) -> bool:
    """Whether a file has exactly these columns, in their order."""
    return _same_type(pa.struct(file.footer.schema.to_arrow_schema()), pa.struct(schema))


def _same_type(own: pa.DataType, stored: pa.DataType) -> bool:
    """Writers differ in what they call a list's items, and in whether they mark a value as never NULL."""
    if pa.types.is_struct(own) and pa.types.is_struct(stored):
        return own.names == stored.names and all(_same_type(a.type, b.type) for a, b in zip(own, stored, strict=True))
    if pa.types.is_map(own) and pa.types.is_map(stored):
        return _same_type(own.key_type, stored.key_type) and _same_type(own.item_type, stored.item_type)
    if pa.types.is_list(own) and pa.types.is_list(stored):
        return _same_type(own.value_type, stored.value_type)
    return bool(own == stored)


def _codecs(footer: pq.FileMetaData) -> set[str]:
    groups = map(footer.row_group, range(footer.num_row_groups))
    return {group.column(index).compression for group in groups for index in range(group.num_columns)}
