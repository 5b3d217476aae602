"""How each column of a Parquet file is encoded, judged by a sample of the file's first row group."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

SAMPLE_ROWS = 4096


def choose_encodings(rows: pa.Table) -> dict[str, Any]:
    """Options for the Parquet writer."""
    repeating = [name for name in rows.column_names if _repeats(rows[name])]
    counters = _counters(rows, repeating)
    return {
        "use_dictionary": [name for name in repeating if name not in counters],
        "column_encoding": dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
    }


def scattered_texts(rows: pa.Table) -> list[str]:
    """The text columns whose values are in no order, such as a comment or a status.

    Their least and greatest values would rule out no row group, and finding them is a seventh of the cost of writing.
    """
    # The writer is told by name which columns keep their statistics, and a nested one's name misses its parts.
    if rows.num_rows < 2 * SAMPLE_ROWS or any(pa.types.is_nested(one.type) for one in rows.schema):
        return []
    first, last = rows.slice(0, SAMPLE_ROWS), rows.slice(rows.num_rows - SAMPLE_ROWS)
    return [one.name for one in rows.schema if one.type == pa.string() and _overlap(first[one.name], last[one.name])]


def _overlap(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    """Whether each has a value above one of the other's."""
    return bool(pc.and_(pc.greater(pc.max(one), pc.min(other)), pc.greater(pc.max(other), pc.min(one))).as_py())


def _counters(rows: pa.Table, repeating: list[str]) -> list[str]:
    """Bronze's `_row`, and the ids that rise with it. As differences they take next to no space.

    That matters under a `key`, since every query reads the key and `_row` of all the rows.
    """
    whole = [field.name for field in rows.schema if field.type in (pa.int32(), pa.int64())]
    if "_row" not in whole:
        return []
    samples = {name: rows[name].slice(0, SAMPLE_ROWS) for name in whole if name not in repeating and name != "_row"}
    return ["_row", *(name for name, sample in samples.items() if sample.equals(sample.sort()))]


def _repeats(column: pa.ChunkedArray) -> bool:
    """Whether a dictionary would pay. Building one for distinct values is much of the cost of writing."""
    if pa.types.is_nested(column.type):
        return False
    if pa.types.is_dictionary(column.type):
        return True
    sample = column.slice(0, SAMPLE_ROWS)
    share = len(sample.unique()) / len(sample)
    # A rising id, such as the order's in each of its lines, never comes back once its short run has ended.
    rises = pa.types.is_integer(column.type) and share > 0.1 and sample.equals(sample.sort())
    return share <= 0.9 and not rises
