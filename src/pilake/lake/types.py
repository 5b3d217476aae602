"""The Arrow types that a reader-version-1 Delta table can hold, and casts that never change a value."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from pilake.errors import DataError

TIMESTAMP = pa.timestamp("us", "UTC")
DOUBLE_DIGITS = 15  # A number with no more digits than these survives being read as a double.
Column: TypeAlias = pa.Array | pa.ChunkedArray

_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
}
_KEPT = (
    pa.bool_(),
    pa.int8(),
    pa.int16(),
    pa.int32(),
    pa.int64(),
    pa.float32(),
    pa.float64(),
    pa.date32(),
    pa.binary(),
)
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def storable(kind: pa.DataType) -> pa.DataType:
    """The type in which a column is stored. What Delta has no type for is stored as text."""
    if kind in _KEPT:
        return kind
    if isinstance(kind, pa.BaseExtensionType):
        return pa.string() if isinstance(kind, pa.UuidType) else storable(kind.storage_type)
    if pa.types.is_timestamp(kind):
        return TIMESTAMP
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= 38:
        return pa.decimal128(kind.precision, kind.scale)
    if pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    if pa.types.is_dictionary(kind):
        return storable(kind.value_type)
    if pa.types.is_map(kind):
        return pa.map_(storable(kind.key_type), storable(kind.item_type))
    if isinstance(kind, _LISTS):
        return pa.list_(storable(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(child.name, storable(child.type)) for child in kind])
    return _WIDER.get(kind, pa.string())


def describe(kind: pa.DataType) -> str:
    """A type as users write it in SQL."""
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    names = {
        TIMESTAMP: "timestamp",
        pa.date32(): "date",
        pa.string(): "text",
        pa.int64(): "bigint",
        pa.int32(): "integer",
    }
    return names.get(kind, str(kind))


def python_values(column: Column) -> list[Any]:
    """Arrow would import pandas, which is slow and large, to convert a timestamp with a zone."""
    if column.type != TIMESTAMP:
        return list(column.to_pylist())
    return [None if count is None else moment_of(count) for count in column.cast(pa.int64()).to_pylist()]


def moment_of(microseconds: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)


def fit(column: Column, target: pa.DataType, name: str) -> Column:
    """The same values in the target type. `name` is the table and column, for the error."""
    if column.type == target:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), target)
    own = storable(column.type)
    try:
        column = _as_stored(column, own)
        if own == target:
            return column
        if related(own, target):
            converted = column.cast(target)
            if pa.types.is_nested(own) or _same(converted.cast(own), column):
                return converted
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        pass  # Arrow's message would quote the value
    raise misfit(name, own, target)


def misfit(name: str, own: pa.DataType, target: pa.DataType) -> DataError:
    return DataError(
        f"Column {name} is stored as {describe(target)}, and the new values ({describe(own)}) do not fit it.",
        "Cast the column to the stored type. `pilake rebuild` chooses the types again, but keeps no earlier load.",
    )


def _as_stored(column: Column, own: pa.DataType) -> Column:
    kind = column.type
    if isinstance(kind, pa.UuidType) or pa.types.is_duration(kind) or pa.types.is_interval(kind):
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_timestamp(kind):
        return column.cast(own, safe=kind.unit != "ns")  # Delta keeps microseconds
    return column.cast(own)


def _same(left: Column, right: Column) -> bool:
    equal = pc.equal(left, right)
    if pa.types.is_floating(left.type):
        equal = pc.or_(equal, pc.is_nan(right))
    return bool(pc.all(equal).as_py())


def related(own: pa.DataType, target: pa.DataType) -> bool:
    """Whether a cast keeps the meaning. Text to number does not, nor does a struct that would lose a field."""
    if pa.types.is_struct(own) and pa.types.is_struct(target):
        return all(child.name in target.names and related(child.type, target.field(child.name).type) for child in own)
    if pa.types.is_list(own) and pa.types.is_list(target):
        return related(own.value_type, target.value_type)
    if pa.types.is_floating(own):
        return own == target or target == pa.float64()
    exact = pa.types.is_integer(own) or pa.types.is_decimal(own)
    number = pa.types.is_integer(target) or pa.types.is_decimal(target) or pa.types.is_floating(target)
    return own == target or (exact and number) or (own == pa.date32() and target == TIMESTAMP)


def widened(stored: pa.Schema | None, incoming: pa.Schema) -> pa.Schema:
    """The stored columns, then the new ones."""
    fields = list(stored or [])
    known = {field.name for field in fields}
    fields += [pa.field(f.name, storable(f.type), metadata=f.metadata) for f in incoming if f.name not in known]
    return pa.schema(fields)


def conform(data: pa.Table | pa.RecordBatch, schema: pa.Schema, table: str) -> pa.Table:
    """Rows with exactly the schema's columns and types. A column that they lack is NULL."""
    given = dict(zip(data.schema.names, data.columns, strict=True))
    nulls = cache(partial(pa.nulls, data.num_rows))  # an invoice's items may lack 150 columns of a few types
    columns = [fit(given[f.name], f.type, f"{table}.{f.name}") if f.name in given else nulls(f.type) for f in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def wider(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """A number or time type for the values of both, if there is one. Text would hold anything, and is not offered."""
    kinds = {one, other}
    if len(kinds) == 1:
        return one
    if kinds == {pa.date32(), TIMESTAMP}:
        return TIMESTAMP
    if all(map(pa.types.is_integer, kinds)):
        return max(kinds, key=lambda kind: kind.bit_width)
    if all(pa.types.is_integer(kind) or pa.types.is_decimal(kind) for kind in kinds):
        # All 38 digits are taken, so that a column that keeps growing is not rewritten for each one.
        return pa.decimal128(38, max(getattr(kind, "scale", 0) for kind in kinds))
    numbers = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_floating)
    return pa.float64() if all(any(test(kind) for test in numbers) for kind in kinds) else None


def with_types(schema: pa.Schema, types: Mapping[str, pa.DataType]) -> pa.Schema:
    return pa.schema([column.with_type(types.get(column.name, column.type)) for column in schema])
