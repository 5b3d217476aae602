"""A data file's statistics, from its Parquet footer to the Delta log, by which any engine can skip the file."""

import json
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pilake.lake.snapshot import MILLISECOND, DataFile, has_bounds
from pilake.lake.types import DOUBLE_DIGITS, TIMESTAMP, moment_of

_BOOKKEEPING = ("_load_id", "_loaded_at", "_row", "_date", "_sk")  # These come from the run, and not from a person.


def described(path: str, size: int, footer: pq.FileMetaData, schema: pa.Schema) -> DataFile:
    """Another writer may have left statistics out of some row groups, and such a column then has none."""
    kinds = {field.name: field.type for field in schema if not pa.types.is_nested(field.type)}
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    bounds, nulls = {}, {}
    for index in range(footer.num_columns):
        name = footer.schema.column(index).path
        found = [group.column(index).statistics for group in groups] if name in kinds else []
        if not found or not all(one is not None and one.has_null_count for one in found):
            continue
        nulls[name] = sum(one.null_count for one in found)
        filled = [one for one, group in zip(found, groups, strict=True) if one.null_count < group.num_rows]
        if has_bounds(kinds[name]) and filled and all(one.has_min_max for one in filled):
            with suppress(OverflowError, ValueError):  # Python has no date outside the years 1 to 9999.
                bounds[name] = _ends(filled, kinds[name])
    return DataFile(path, size, footer.num_rows, bounds, nulls)


def _ends(groups: list[pq.Statistics], kind: pa.DataType) -> tuple[Any, Any]:
    if kind == TIMESTAMP:  # Arrow's own conversion would import pandas.
        return moment_of(min(one.min_raw for one in groups)), moment_of(max(one.max_raw for one in groups))
    return min(one.min for one in groups), max(one.max for one in groups)


def without_values(file: DataFile) -> DataFile:
    """A bound is the value of some row, and the log is read by more people, and for longer, than the rows are."""
    return replace(file, bounds={name: pair for name, pair in file.bounds.items() if name in _BOOKKEEPING})


def as_json(file: DataFile) -> str:
    """The `stats` of the file's entry in the log. It is put together as text, so that a decimal keeps its digits."""
    pairs = {name: pair for name, bounds in file.bounds.items() if (pair := _spelt(*bounds))}
    least, greatest = (",".join(f"{json.dumps(name)}:{pair[end]}" for name, pair in pairs.items()) for end in (0, 1))
    nulls = json.dumps(file.nulls, separators=(",", ":"))
    return f'{{"numRecords":{file.rows},"minValues":{{{least}}},"maxValues":{{{greatest}}},"nullCount":{nulls}}}'


def _spelt(least: Any, greatest: Any) -> tuple[str, str] | None:
    """Two bounds in JSON, or None if some reader could take them for narrower ones."""
    if isinstance(least, datetime):
        # The log has milliseconds. Not every reader allows for a greatest value that was cut, so it is rounded up.
        try:
            return _instant(least), _instant(greatest + (MILLISECOND - greatest.resolution))
        except OverflowError:
            return None
    if isinstance(least, Decimal):
        # Some readers take a JSON number for a double.
        digits = max(len("".join(map(str, value.as_tuple().digits)).strip("0")) for value in (least, greatest))
        return (f"{least:f}", f"{greatest:f}") if digits <= DOUBLE_DIGITS else None
    return json.dumps(least, default=str), json.dumps(greatest, default=str)


def _instant(moment: datetime) -> str:
    return f'"{moment.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="milliseconds")}Z"'
