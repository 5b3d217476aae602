"""Records, as JSON and BSON give them, turned into rows with no value lost.

Each top-level field is a column. Objects and arrays stay whole, as JSON text. A column's type is the one in the lake,
else the hinted one, else one that holds every value of the first batch that has any. A type that values outgrow is
widened, and what still does not fit is rescued.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from itertools import chain
from typing import Any

import pyarrow as pa

from pilake.errors import DataError
from pilake.lake.types import TIMESTAMP, storable, wider
from pilake.lake.types import fit as cast_exactly
from pilake.pipeline.names import plain_name
from pilake.sources.base import Rows
from pilake.sources.fitting import DEFAULT_SCALE, choose, fit, made_plain, scale_of
from pilake.sources.jsontext import to_json

MAX_FIELDS = 2000
MAX_SCALE = 22  # It holds the digits of most doubles, and leaves 16 before the point.


class Records:
    """One load's records. Call `rows` for each batch, of a few megabytes, and then `finish`."""

    def __init__(
        self,
        stored: Mapping[str, pa.DataType],
        hints: Mapping[str, pa.DataType] | None = None,
        *,
        declared: bool = False,
    ) -> None:
        """`declared` says that the hints are the user's own choice, so their columns are never widened."""
        self._known = {**(hints or {}), **stored}
        self._hints, self._declared = hints or {}, declared
        # A respelt field goes to the column that is already there, so it needs that column's type.
        self._spellings = {plain_name(name): name for name in self._known if plain_name(name)}
        self._present: set[str] = set()
        self._fields: dict[str, pa.DataType | None] = {}
        self._room = MAX_FIELDS - len(self._known)

    def rows(self, records: Sequence[Any], origin: str | pa.Array | None = None) -> Rows:
        """One row for each record. A record that is not an object goes in the column `value`."""
        if set(map(type, records)) - {dict}:
            records = [record if isinstance(record, dict) else {"value": record} for record in records]
        present = dict.fromkeys(chain.from_iterable(records))
        self._present.update(present)
        rescued: dict[int, dict[str, Any]] = defaultdict(dict)
        if surplus := {name for name in present if not self._admit(name)}:
            for position, record in enumerate(records):
                if extra := {name: value for name, value in record.items() if name in surplus}:
                    rescued[position] = extra
        columns = {}
        for name, kind in self._fields.items():
            if name in present:
                values = [record.get(name) for record in records]
                if (column := self._column(name, values, rescued)) is not None:
                    columns[name] = column
            elif kind is not None:
                columns[name] = pa.nulls(len(records), kind)
        return replace(_as_rows(columns, len(records), origin, rescued), sparse=True)

    def columns(
        self,
        values: Mapping[str, Sequence[Any] | pa.Array],
        origin: str,
        *,
        preferred: Mapping[str, pa.DataType] | None = None,
        aside: Mapping[str, list[Any]] | None = None,
    ) -> Rows:
        """As `rows`, for a batch that is already in columns.

        A new column takes its `preferred` type if this batch fits it. The values of `aside` are rescued as they are.
        """
        rescued: dict[int, dict[str, Any]] = defaultdict(dict)
        self._present.update(values)
        for name, column in (aside or {}).items():
            for position, value in enumerate(column):
                if value is not None:
                    rescued[position][name] = value
        columns = {}
        for name, given in values.items():
            if name not in self._fields:
                self._fields[name] = self._type_of(name)
            fitted = self._arrow(name, given) if isinstance(given, pa.Array) else None
            if fitted is None:
                listed = given.to_pylist() if isinstance(given, pa.Array) else list(given)
                fitted = self._column(name, listed, rescued, (preferred or {}).get(name))
            if fitted is not None:
                columns[name] = fitted
        return _as_rows(columns, len(next(iter(values.values()))), origin, rescued)

    def finish(self) -> Iterator[Rows]:
        """Makes text columns of the fields that never had a value, so that queries can name them."""
        if None in self._fields.values():
            self._fields = {name: pa.string() if kind is None else kind for name, kind in self._fields.items()}
            yield Rows(pa.schema(self._fields.items()).empty_table(), sparse=True)

    def _type_of(self, name: str) -> pa.DataType | None:
        if name in self._known:
            return self._known[name]
        # `id` beside `_id` is another field, not another spelling.
        spelling = self._spellings.get(plain_name(name))
        return None if spelling is None or spelling in self._present else self._known[spelling]

    def _admit(self, name: str) -> bool:
        if name not in self._fields:
            if name not in self._known:
                if self._room <= 0 or name != name.encode(errors="replace").decode():
                    return False
                self._room -= 1
            self._fields[name] = self._type_of(name)
        return True

    def _arrow(self, name: str, column: pa.Array) -> pa.Array | None:
        known = self._fields[name]
        kind = self._fields[name] = storable(column.type) if known is None else known
        try:
            return cast_exactly(column, kind, name)
        except DataError:
            if not (wide := _wider_for(kind, self._hints.get(name, storable(column.type)))):
                return None
        self._fields[name] = wide
        return self._arrow(name, column)

    def _outgrown(self, name: str, kind: pa.DataType, misfits: list[Any]) -> pa.DataType | None:
        """A type that also holds some of the values that did not fit. Text among numbers is no reason for one."""
        if self._declared and name in self._hints:
            return None
        numbers = [Decimal(str(value)) for value in misfits if type(value) in (int, float, Decimal)]
        # Exact numbers stay exact, so NaN or a very long fraction never turns a column of money into doubles.
        scales = [scale for number in numbers if number.is_finite() and (scale := scale_of(number)) <= MAX_SCALE]
        own = TIMESTAMP if any(type(value) is datetime for value in misfits) else kind
        if scales:
            own = pa.decimal128(38, next(scale for scale in (0, DEFAULT_SCALE, MAX_SCALE) if scale >= max(scales)))
        return _wider_for(kind, self._hints.get(name, kind)) or _wider_for(kind, own)

    def _column(
        self, name: str, values: list[Any], rescued: dict[int, dict[str, Any]], preferred: pa.DataType | None = None
    ) -> pa.Array | None:
        values, kinds = made_plain(values)
        kind = self._fields[name]
        if kind is None:
            if preferred is not None and not fit(values, kinds, preferred)[1]:
                kind = preferred
            elif kinds:
                kind = choose(values, kinds)
            else:
                return None
            self._fields[name] = kind
        column, misfits = fit(values, kinds, kind)
        if misfits and (wide := self._outgrown(name, kind, [values[position] for position in misfits])):
            wide_column, left = fit(values, kinds, wide)
            if set(left) < set(misfits):
                self._fields[name], column, misfits = wide, wide_column, left
        for position in misfits:
            value = values[position]
            # In quotes, or else a query would read the number as a double and round it.
            rounds = type(value) is Decimal and Decimal(repr(float(value))) != value
            rescued[position][name] = str(value) if rounds else value
        return column


def _wider_for(kind: pa.DataType, given: pa.DataType) -> pa.DataType | None:
    """The type that a column must take for values of another, unless it can stay as it is or has none to take."""
    wide = given if given == pa.string() else wider(kind, given)
    return wide if wide != kind else None


def _as_rows(
    columns: dict[str, pa.Array], count: int, origin: str | pa.Array | None, rescued: dict[int, dict[str, Any]]
) -> Rows:
    data = pa.table(columns) if columns else pa.table({"": pa.nulls(count)}).select([])
    if not rescued:
        return Rows(data, origin)
    texts = [to_json(rescued[row]) if row in rescued else None for row in range(count)]
    return Rows(data, origin, pa.array(texts, pa.string()))


def at_path(value: Any, path: str, default: Any = None) -> Any:
    """What `data.items` or `data.-1.id` names in a record. A field whose own name has dots is found too."""
    if isinstance(value, dict) and path in value:
        return value[path]
    step, dot, rest = path.partition(".")
    if isinstance(value, dict) and step in value:
        return at_path(value[step], rest, default)
    if isinstance(value, list) and step.removeprefix("-").isdecimal() and -len(value) <= int(step) < len(value):
        return at_path(value[int(step)], rest, default) if dot else value[int(step)]
    return default
