"""A cursor over an API's records, whose times and numbers are often text."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from pilake.errors import ConfigError, DataError
from pilake.pipeline.names import plain_name
from pilake.pipeline.sources.http import HttpSource
from pilake.sources.base import Checkpoint, Rows, SourceContext
from pilake.sources.cursor import Cursor, reordered
from pilake.sources.fitting import choose, fit, made_plain
from pilake.sources.jsontext import parse_json
from pilake.sources.positions import family
from pilake.sources.records import at_path

_ABSENT = object()  # Stands for a record that lacks the cursor's field, which is not the same as a null in it.
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[+-]\d\d(?::?\d\d)?)?)?")
_NUMBER = re.compile(r"-?[0-9]{1,28}(\.[0-9]{1,9})?")


class Increment:
    def __init__(self, spec: HttpSource, context: SourceContext) -> None:
        self._spec, self._name = spec, spec.cursor or ""
        self.cursor = Cursor(spec, context, ordered=spec.ascending)
        self._met = self._rows = 0

    def since(self) -> str | None:
        """The saved cursor, written as the API writes it. It is one step early, for APIs that give only later rows."""
        start, pattern = self.cursor.start, self._spec.since_format
        if not isinstance(start, datetime):
            return f"{Decimal(str(start)) - 1:f}" if family(start) == "a number" else start
        separator, zone = self.cursor.notes.get("separator", "T"), self.cursor.notes.get("zone", "Z")
        offset = datetime.fromisoformat(f"2000-01-01T00:00{zone or 'Z'}").tzinfo
        start = max(start, datetime(1000, 1, 2, tzinfo=UTC)).replace(microsecond=0) - timedelta(seconds=1)
        if pattern == "unix":
            return str(int(start.timestamp()))
        if pattern:
            return start.astimezone(offset).strftime(pattern)
        return start.astimezone(offset).strftime(f"%Y-%m-%d{separator}%H:%M:%S{zone}" if separator else "%Y-%m-%d")

    def add(self, rows: Rows, records: list[Any] | None) -> Iterator[Rows | Checkpoint]:
        """`records` are those behind the rows, if they are at hand."""
        found = self._in_rows(rows) if records is None else [at_path(record, self._name, _ABSENT) for record in records]
        self._rows += len(found)
        self._met += len(found) - found.count(_ABSENT)
        values: list[Any] = [None if value is _ABSENT else self._position(value) for value in found]
        placed = [row for row, value in enumerate(values) if value is not None]
        if len({family(values[row]) for row in placed}) > 1:
            raise DataError(f"The cursor '{self._name}' holds values of different kinds.", "Choose another cursor.")
        if not self._spec.ascending:
            placed.sort(key=values.__getitem__)
        if len(placed) < len(values):
            yield self.cursor.add_blank(reordered(rows, [row for row, value in enumerate(values) if value is None]))
        yield from self.cursor.add(reordered(rows, placed), self._array([values[row] for row in placed]))

    def finish(self) -> Checkpoint:
        if self._rows and not self._met and self.cursor.start is None:
            raise ConfigError(f"No record has the field '{self._name}'.", "Correct `cursor`.")
        return self.cursor.finish()

    def _in_rows(self, rows: Rows) -> list[Any]:
        names, count = rows.data.schema.names, rows.data.num_rows
        head, _, inner = self._name.partition(".")
        if column := next((name for name in names if plain_name(name) == plain_name(self._name)), None):
            return rows.data.column(column).to_pylist()
        if head not in names:
            return [_ABSENT] * count
        values = rows.data.column(head).to_pylist()
        parsed = (parse_json(one) if isinstance(one, str) and one[:1] in ("{", "[") else one for one in values)
        return [at_path(value, inner, _ABSENT) for value in parsed]

    def _position(self, value: Any) -> Any:
        if isinstance(value, date):
            moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
            self.cursor.notes.setdefault("separator", "T" if isinstance(value, datetime) else "")
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        if not isinstance(value, str):
            return None if value != value else value  # Only NaN differs from itself.
        if written := _TIME.fullmatch(value):
            try:
                moment = datetime.fromisoformat(value)
                moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
            except (ValueError, OverflowError):  # 0000-00-00
                return None
            self.cursor.notes.update(separator=written[1] or "", zone=written[2] or "")
            return moment
        if _NUMBER.fullmatch(value):
            return Decimal(value) if "." in value else int(value)
        if re.match(r"[A-Z][a-z]{2},? ", value):
            raise ConfigError(f"The cursor '{self._name}' is a date in words, which does not sort.", "Choose another.")
        return value or None

    def _array(self, values: list[Any]) -> pa.Array:
        values, kinds = made_plain(values)
        kind = choose(values, kinds)
        positions, misfits = fit(values, kinds, kind)
        if misfits or (kind == pa.string() and kinds != {str}):
            raise DataError(f"The cursor '{self._name}' is not a time, a number or text.", "Choose another cursor.")
        return positions
