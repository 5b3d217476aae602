"""Keeps rows with close keys in the same files, and finds the files that some keys can be in."""

from bisect import bisect_left
from collections.abc import Sequence

import pyarrow as pa

from pilake.lake.quoting import identifier, listed
from pilake.lake.session import Session
from pilake.lake.snapshot import DataFile, has_bounds
from pilake.lake.types import python_values

MOST_KEYS = 10_000  # Up to this many are looked up one by one. Of more, only the least and the greatest count.


def in_key_order(rows: str, key: Sequence[str], schema: pa.Schema) -> str:
    """SQL for a query's rows, sorted by the key's dates and times, and then by its numbers.

    Changes come mostly to the newest rows. Text is left in the order in which it came, since sorting by a UUID or a
    name would spread those rows over every file.
    """
    bounded = [name for name in key if has_bounds(schema.field(name).type)]
    order = sorted(bounded, key=lambda name: not pa.types.is_temporal(schema.field(name).type))
    return f"FROM ({rows}) ORDER BY {listed(order)}" if order else rows


def files_that_may_hold(session: Session, files: Sequence[DataFile], column: pa.Field, keys: str) -> list[DataFile]:
    """The files whose bounds allow a value that the relation `keys` has in this column."""
    name = identifier(column.name)
    found = session.stream(f"SELECT {name} FROM {keys} WHERE {name} IS NOT NULL LIMIT {MOST_KEYS + 1}").read_all()[0]
    if many := len(found) > MOST_KEYS:
        found = session.stream(f"SELECT unnest([min({name}), max({name})]) FROM {keys}").read_all()[0]
    try:
        values = sorted(python_values(found.cast(column.type)))
    except (pa.ArrowException, OverflowError, ValueError):  # A value does not fit the column, or Python's dates.
        return list(files)
    if many:
        return [file for file in files if file.may_hold(column.name, *values)]

    def allows_one(file: DataFile) -> bool:
        span = file.span(column.name)
        first = bisect_left(values, span[0]) if span else 0
        return first < len(values) and (span is None or values[first] <= span[1])

    return list(filter(allows_one, files))
