"""Brings a result's columns to the few types that databases and spreadsheets have, without changing a value."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from pilake.errors import DataError
from pilake.lake.types import TIMESTAMP, storable
from pilake.value_text import as_json, as_text

WALL_CLOCK = pa.timestamp("us")
TIME = pa.time64("us")
DAY = 86_400_000_000  # In microseconds.
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # The years 1 to 9999, in days since 1970.
_JSON = {b"pilake": b"json"}


def converted(
    rows: pa.RecordBatchReader, schema: pa.Schema, convert: Callable[[pa.Array, pa.Field], pa.Array]
) -> pa.RecordBatchReader:
    """`convert` is given each column with its field in the new schema."""

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in rows:
            yield pa.record_batch(list(map(convert, batch.columns, schema)), schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def on_the_clock(rows: pa.RecordBatchReader, zone: str) -> pa.RecordBatchReader:
    """Moments become what a clock in the zone shows, and name no zone any more."""

    def convert(column: pa.Array, field: pa.Field) -> pa.Array:
        if column.type == field.type:
            return column
        _require_ordinary_years(column, field.name)
        return column.cast(WALL_CLOCK) if zone == "UTC" else pc.local_timestamp(column.cast(pa.timestamp("us", zone)))

    fields = [field.with_type(WALL_CLOCK) if getattr(field.type, "tz", None) else field for field in rows.schema]
    return converted(rows, pa.schema(fields), convert)


def plain(rows: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """Lists, structs and maps become JSON, and any other rare type becomes text."""
    return converted(rows, pa.schema(map(plain_field, rows.schema)), plain_column)


def is_json(field: pa.Field) -> bool:
    return bool(field.metadata == _JSON)


def plain_field(field: pa.Field) -> pa.Field:
    kind = field.type
    if pa.types.is_nested(kind):
        return pa.field(field.name, pa.string(), metadata=_JSON)
    if pa.types.is_timestamp(kind):
        return pa.field(field.name, TIMESTAMP if kind.tz else WALL_CLOCK)
    if pa.types.is_time(kind):
        return pa.field(field.name, TIME)
    return pa.field(field.name, pa.int16() if kind == pa.int8() else storable(kind))


def plain_column(column: pa.Array, field: pa.Field) -> pa.Array:
    if pa.types.is_interval(column.type):
        return pa.array([value and _duration(value) for value in column.to_pylist()], pa.string())
    try:
        if field.type == pa.string() and column.type != field.type:
            spell = as_json if is_json(field) else as_text
            values = column.to_pylist(maps_as_pydicts="strict")
            return pa.array([None if value is None else spell(value) for value in values], pa.string())
        column = column.cast(field.type)
    except (pa.ArrowInvalid, OverflowError, TypeError):
        raise DataError(
            f"The column `{field.name}` has a value that cannot be written as it is, such as a time in nanoseconds.",
            "Cast the column in the query, or export to Parquet.",
        ) from None
    if pa.types.is_date(field.type) or pa.types.is_timestamp(field.type):
        _require_ordinary_years(column, field.name)
    elif field.type == TIME and (pc.max(column.view(pa.int64())).as_py() or 0) >= DAY:
        raise DataError(f"The column `{field.name}` has the time 24:00, which would become 0:00.", "Cast it to text.")
    return column


def _duration(value: pa.MonthDayNano) -> str:
    """In ISO 8601, which PostgreSQL and DuckDB read as an interval."""
    seconds, part = divmod(abs(value.nanoseconds), 10**9)
    fraction = f".{part:09}".rstrip("0") if part else ""
    return f"P{value.months}M{value.days}DT{'-' if value.nanoseconds < 0 else ''}{seconds}{fraction}S"


def _require_ordinary_years(column: pa.Array, name: str) -> None:
    """Arrow carries `infinity` as a very late day, which a target would take for a real one."""
    is_date = pa.types.is_date(column.type)
    ends = pc.min_max(column.view(pa.int32() if is_date else pa.int64())).as_py().values()
    if any(end is not None and not _FIRST_DAY <= end // (1 if is_date else DAY) <= _LAST_DAY for end in ends):
        raise DataError(
            f"The column `{name}` has a date that is infinite, or outside the years 1 to 9999.",
            "Make it NULL or text in the query, or export to Parquet.",
        )
