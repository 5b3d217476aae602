"""Rows remembered as 64-bit digests, so that a later load can tell which of its rows it has already seen."""

import base64
from array import array
from bisect import bisect_left
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pilake.sources.base import Rows
from pilake.sources.jsontext import to_json


def digest_rows(rows: Rows, names: Iterable[str] | None = None) -> "array[int]":
    """A digest of each row's values in these columns, or in all. A NULL counts as a column that is not there."""
    wanted = set(rows.data.schema.names if names is None else names)
    pairs = zip(rows.data.schema.names, rows.data.columns, strict=True)
    columns = sorted((pair for pair in pairs if pair[0] in wanted), key=lambda pair: pair[0])
    if rows.rescued is not None:
        columns.append(("_rescued", rows.rescued))
    # 0xFF and 0xFE occur in no UTF-8 text, so a value cannot pass for the start of another.
    parts = [pc.binary_join_element_wise(b"\xff" + name.encode(), _bytes(column), b"\xfe") for name, column in columns]
    empty = pa.nulls(rows.data.num_rows, pa.binary())
    joined = pc.binary_join_element_wise(empty, *parts, b"", null_handling="replace")
    return digest_bytes(joined.to_pylist())


def digest_bytes(rows: Iterable[bytes]) -> "array[int]":
    return array("Q", b"".join([blake2b(row, digest_size=8).digest() for row in rows]))


def _bytes(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        return pa.array([None if value is None else to_json(value) for value in column.to_pylist()], pa.binary())
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.int64())
    return column if pa.types.is_binary(column.type) else column.cast(pa.string()).cast(pa.binary())


def pack(parts: Iterable["array[int]"], names: Iterable[str]) -> dict[str, Any]:
    """The form in which digests are saved: sorted, with the columns that they cover."""
    joined = b"".join(parts)
    if not joined:
        return {"rows": 0}
    ordered = pa.Array.from_buffers(pa.uint64(), len(joined) // 8, [None, pa.py_buffer(joined)]).sort()
    text = base64.b64encode(ordered.buffers()[1][: len(joined)]).decode()
    return {"rows": len(ordered), "columns": sorted(names), "digests": text}


class Seen:
    """Saved digests. Each excuses one row, so identical rows are counted, not merged."""

    def __init__(self, saved: dict[str, Any] | None) -> None:
        saved = saved or {}
        self.names: list[str] = saved.get("columns", [])
        self.digests = array("Q", base64.b64decode(saved.get("digests", "")))
        self._used = array("I", [0]) * len(self.digests)
        self.left = len(self.digests)

    def new(self, rows: Rows, digests: "array[int]") -> list[bool]:
        """For each row, whether it is new. `digests` cover all of the rows' columns."""
        if not set(rows.data.schema.names) <= set(self.names):  # a column added since must not make old rows new
            digests = digest_rows(rows, self.names)
        return self.unseen(digests)

    def unseen(self, digests: "array[int]") -> list[bool]:
        saved, used, count = self.digests, self._used, len(self.digests)
        answers = []
        for digest in digests:
            first = bisect_left(saved, digest)
            known = first < count and first + used[first] < count and saved[first + used[first]] == digest
            if known:
                used[first] += 1
            answers.append(not known)
        self.left -= answers.count(False)
        return answers
