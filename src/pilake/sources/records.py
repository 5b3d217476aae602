"""Records, as JSON and BSON give them, turned into rows with no value lost.

Each top-level field is a column. Objects and arrays stay whole, as JSON text. A column's type is the one in the lake,
else the hinted one, else one that holds every value of the first batch that has any. What does not fit is rescued.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from pilake.lake.names import plain_name
from pilake.sources.base import Rows
from pilake.sources.fitting import choose, fit, made_plain
from pilake.sources.jsontext import to_json

MAX_FIELDS = 2000


class Records:
    """One load's records. Call `rows` for each batch, of a few megabytes, and then `finish`."""

    def __init__(self, stored: Mapping[str, pa.DataType], hints: Mapping[str, pa.DataType] | None = None) -> None:
        self._known = {**(hints or {}), **stored}
        # A respelt field goes to the column that is already there, so it needs that column's type.
        self._respelt = {plain_name(name): kind for name, kind in self._known.items() if plain_name(name)}
        self._fields: dict[str, pa.DataType | None] = {}
        self._room = MAX_FIELDS - len(self._known)

    def rows(self, records: Sequence[Any], origin: str | pa.Array | None = None) -> Rows:
        """One row for each record. A record that is not an object goes in the column `value`."""
        if set(map(type, records)) - {dict}:
            records = [record if isinstance(record, dict) else {"value": record} for record in records]
        present = dict.fromkeys(chain.from_iterable(records))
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
        data = pa.table(columns) if columns else pa.table({"": pa.nulls(len(records))}).select([])
        return Rows(data, origin, rescued_column(rescued, len(records)))

    def columns(self, values: Mapping[str, list[Any]], origin: str | pa.Array | None = None) -> Rows:
        """As `rows`, for a batch that is already in columns."""
        rescued: dict[int, dict[str, Any]] = defaultdict(dict)
        columns = {}
        for name, column in values.items():
            self._fields.setdefault(name, self._type_of(name))
            if (fitted := self._column(name, column, rescued)) is not None:
                columns[name] = fitted
        count = len(next(iter(values.values())))
        data = pa.table(columns) if columns else pa.table({"": pa.nulls(count)}).select([])
        return Rows(data, origin, rescued_column(rescued, count))

    def finish(self) -> Iterator[Rows]:
        """Makes text columns of the fields that never had a value, so that queries can name them."""
        if None in self._fields.values():
            self._fields = {name: kind or pa.string() for name, kind in self._fields.items()}
            yield Rows(pa.schema(self._fields.items()).empty_table())

    def _type_of(self, name: str) -> pa.DataType | None:
        return self._known.get(name) or self._respelt.get(plain_name(name))

    def _admit(self, name: str) -> bool:
        if name not in self._fields:
            if name not in self._known:
                if self._room <= 0 or name != name.encode(errors="replace").decode():
                    return False
                self._room -= 1
            self._fields[name] = self._type_of(name)
        return True

    def _column(self, name: str, values: list[Any], rescued: dict[int, dict[str, Any]]) -> pa.Array | None:
        values, kinds = made_plain(values)
        kind = self._fields[name]
        if kind is None:
            if not kinds:
                return None
            kind = self._fields[name] = choose(values, kinds)
        column, misfits = fit(values, kinds, kind)
        for position in misfits:
            rescued[position][name] = values[position]
        return column


def rescued_column(rescued: Mapping[int, dict[str, Any]], count: int) -> pa.Array | None:
    """`Rows.rescued` from the values that did not fit, by row and then by name."""
    if not rescued:
        return None
    return pa.array([to_json(rescued[row]) if row in rescued else None for row in range(count)], pa.string())
