"""Arrow to pandas and back, and any library's frame to Arrow, with no value changed on the way."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from pilake.errors import DataError

BATCH_ROWS = 1 << 16
_MISFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)


def to_pandas(rows: pa.Table, *, exact_nested: bool = False) -> Any:
    """Integers and booleans get nullable types, so a NULL turns no id into a float.

    Within lists and structs it would, unless `exact_nested` leaves those columns in Arrow's types.
    """
    import pandas

    nullable = {pa.bool_(): pandas.BooleanDtype()}
    for bits in (8, 16, 32, 64):
        for name in (f"Int{bits}", f"UInt{bits}"):
            nullable[pa.type_for_alias(name.lower())] = pandas.api.types.pandas_dtype(name)

    def dtype(kind: pa.DataType) -> Any:
        return pandas.ArrowDtype(kind) if exact_nested and pa.types.is_nested(kind) else nullable.get(kind)

    return rows.to_pandas(types_mapper=dtype)


def library_of(value: object) -> str:
    """The package that a value's class comes from. A subclass of pandas' frame, as in GeoPandas, counts as pandas."""
    packages = [kind.__module__.partition(".")[0] for kind in type(value).__mro__]
    return "pandas" if "pandas" in packages else packages[0]


def is_frame(value: object) -> bool:
    if library_of(value) == "polars":
        return type(value).__name__ in ("DataFrame", "LazyFrame", "Series")
    return hasattr(value, "__arrow_c_stream__") and not isinstance(value, pa.ChunkedArray)


def batches_of(frame: Any, hints: Mapping[str, pa.DataType]) -> Iterator[pa.RecordBatch]:
    """A frame's rows, in at least one batch. `hints` are the types that columns of the same names had on the way in."""
    library = library_of(frame)
    if library == "pandas":
        frame = _from_pandas(frame, hints)
    elif library == "polars":
        frame = frame.to_frame() if type(frame).__name__ == "Series" else frame
        frame = frame.lazy().collect().to_arrow()
    # A reader that is made of the job's own generator is read directly, so that an error keeps its class and line.
    reader = frame if isinstance(frame, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(frame)
    batches = (batch.slice(start, BATCH_ROWS) for batch in reader for start in range(0, batch.num_rows, BATCH_ROWS))
    first = next(batches, None)
    yield pa.RecordBatch.from_pylist([], reader.schema) if first is None else first
    yield from batches


def on_column(function: Callable[[Any], pa.Array], values: Any) -> Any:
    """Apply a function of Arrow columns to a Series of pandas or Polars, to an Arrow column, or to one value."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return function(values)
    if type(values).__name__ != "Series":
        return function(pa.array([values], from_pandas=True))[0].as_py()
    if library_of(values) == "polars":
        return type(values)(values.name, function(values.to_arrow()))
    result = to_pandas(pa.table({"": function(_column(str(values.name), values, pa.string()))}))[""]
    return result.set_axis(values.index).rename(values.name)


def packed(batch: pa.RecordBatch) -> pa.Buffer:
    """Pickling a slice would take its whole frame along."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue()


def unpacked(buffer: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(buffer).read_all()


def _from_pandas(frame: Any, hints: Mapping[str, pa.DataType]) -> pa.Table:
    """An index becomes columns if it has names or labels, as after `groupby`. Row numbers are dropped."""
    frame = frame.to_frame("value" if frame.name is None else frame.name) if frame.ndim == 1 else frame
    columns = [(_label(name), frame.iloc[:, position]) for position, name in enumerate(frame.columns)]
    levels = []
    for position, name in enumerate(frame.index.names):
        values, label = frame.index.get_level_values(position), _label("index" if name is None else name)
        numbers_rows = name is None and (values.dtype.kind in "iu" or not len(values))
        if not (numbers_rows or any(label == own and values.equals(type(values)(one)) for own, one in columns)):
            levels.append((label, values))
    names = [name for name, _ in levels + columns]
    return pa.table([_column(name, values, hints.get(name)) for name, values in levels + columns], names)


def _label(name: Any) -> str:
    return "_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def _column(name: str, values: Any, hint: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    dtype = getattr(getattr(values.dtype, "categories", None), "dtype", values.dtype)
    if type(dtype).__name__ in ("PeriodDtype", "IntervalDtype"):  # Arrow would keep only pandas' inner numbers.
        return pa.array(
            [None if lacks else str(one) for one, lacks in zip(values, values.isna(), strict=True)], pa.string()
        )
    try:
        column = pa.array(values, from_pandas=True)
    except _MISFIT:  # Arrow's message would quote the value.
        kinds = ", ".join(sorted({type(value).__name__ for value in values.dropna()}))
        raise DataError(
            f"The column `{name}` holds values that no one type can store ({kinds}).",
            "Convert it, as with .astype(str) or .astype(float).",
        ) from None
    if values.dtype != object:
        return column
    if hint and pa.types.is_null(column.type):
        return pa.nulls(len(column), hint)
    return _exact(name, column, hint) if pa.types.is_decimal(column.type) else column


def _exact(name: str, column: pa.Array, hint: pa.DataType | None) -> pa.Array:
    """Arrow picks the digits that these values need, which would give the column another type on every run."""
    if column.type.precision > 38:
        raise DataError(
            f"The decimals in the column `{name}` need more than 38 digits.", "Round them, or use .astype(float)."
        )
    if hint and pa.types.is_decimal(hint) and column.type.scale <= hint.scale:
        whole = column.type.precision - column.type.scale
        if whole <= hint.precision - hint.scale:
            return column.cast(hint)
    return column.cast(pa.decimal128(38, max(column.type.scale, 0)))
