"""Tables of text into typed rows. A value that does not fit its column is rescued."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from pilake.sources.base import Reject, Rows
from pilake.sources.cells import NULLS, says_nothing
from pilake.sources.file.arrays import completed, holds
from pilake.sources.file.choosing import TEXT, Column, choose_columns, declared_types, outgrown
from pilake.sources.file.dates import to_moments
from pilake.sources.file.evidence import BOOLEANS
from pilake.sources.file.numbers import to_numbers
from pilake.sources.file.reading import NATIVE, Layout, Reading

SAMPLE_BYTES = 8 << 20
_MOST_HELD = 20_000  # rejects that wait while the sample is taken
_FLAGS = {
    **BOOLEANS,
    **dict.fromkeys(("1", "t", "y", "yes", "s", "sim", "v"), True),
    **dict.fromkeys(("0", "f", "n", "no", "não", "nao"), False),
}


def typed_rows(parts: Iterator[pa.Table | Reject], layout: Layout, reading: Reading) -> Iterator[Rows | Reject]:
    """`parts` are tables with one text column for each of the layout's names."""
    held: list[pa.Table | Reject] = []
    size = 0
    for part in parts:
        held.append(part)
        size += part.nbytes if isinstance(part, pa.Table) else len(part.raw)
        if size > SAMPLE_BYTES or len(held) > _MOST_HELD or (reading.glance and size > SAMPLE_BYTES / 16):
            break
    tables = [part for part in held if isinstance(part, pa.Table)]
    if not tables:
        held.append(layout.table([]))
        tables.append(held[-1])
    sample = _texts(pa.concat_tables([*tables, layout.table(reading.probes)]), reading)
    # Trailing delimiters and a table that starts in column B leave columns with no name and nothing in them.
    spare = {name for name in layout.unnamed if sample[name].null_count == len(sample[name])}
    sample = {name: texts for name, texts in sample.items() if name not in spare}
    converter = Converter(choose_columns(sample, declared_types(layout.names, reading), reading), reading)
    del sample, tables
    for part in chain(_drained(held), parts):
        if isinstance(part, Reject):
            yield part
        else:
            texts = _texts(part, reading)
            spare = {name for name in spare if texts[name].null_count == part.num_rows}
            columns, rescued = converter.convert({name: texts[name] for name in texts if name not in spare})
            yield Rows(pa.table(columns), reading.name, rescued_json(rescued, part.num_rows))
    converter.finish()


class Converter:
    def __init__(self, columns: list[Column], reading: Reading) -> None:
        self._columns = {column.name: column for column in columns}
        self._reading = reading
        self._misfits: Counter[str] = Counter()

    def convert(self, texts: dict[str, pa.Array]) -> tuple[dict[str, pa.Array], dict[int, dict[str, str]]]:
        """The columns, and the values that did not fit by row and name."""
        columns = {}
        rescued: dict[int, dict[str, str]] = defaultdict(dict)
        for name, values in texts.items():
            columns[name] = result = self._converted(values, self._columns.get(name) or Column(name))
            if result.null_count > values.null_count and self._widen(name, values, result):
                columns[name] = result = self._converted(values, self._columns[name])
            if result.null_count > values.null_count:
                rows = pc.indices_nonzero(pc.and_(result.is_null(), values.is_valid()))
                for row, text in zip(rows.to_pylist(), values.take(rows).to_pylist(), strict=True):
                    if text.strip().lower() not in NULLS:
                        rescued[row][name] = text.removeprefix(NATIVE)
                        self._misfits[name] += not says_nothing(text)
        return columns, rescued

    def _widen(self, name: str, texts: pa.Array, converted: pa.Array) -> bool:
        """Give a column the wider type that its values ask for, if that loses none of those that fitted."""
        column = self._columns.get(name)
        wide = column and outgrown(column, texts.filter(converted.is_null()).drop_null(), self._reading)
        if not wide:
            return False
        result = self._converted(texts, wide)
        if result.null_count >= converted.null_count or result.filter(converted.is_valid()).null_count:
            return False
        self._columns[name], self._reading.lessons.types[name] = wide, wide.type
        if wide.mark:
            self._reading.lessons.conventions.setdefault(name, {}).setdefault("mark", wide.mark)
        return True

    def finish(self) -> None:
        for name, count in (+self._misfits).items():
            self._reading.warn(
                f"{count:,} value(s) do not fit column '{name}', and are in _rescued. To read them another way, "
                "set `columns`, `decimal` or `dates`."
            )

    def _converted(self, texts: pa.Array, column: Column) -> pa.Array:
        kind = column.type
        if kind == TEXT:
            native = self._reading.found.get("format") != "csv" and holds(texts, NATIVE.encode())
            return pc.ascii_ltrim(texts, NATIVE) if native else texts
        if texts.null_count == len(texts):
            return pa.nulls(len(texts), kind)
        if pa.types.is_boolean(kind):
            flags = _FLAGS if column.declared else BOOLEANS
            return completed(None, texts, kind, lambda text: flags.get(text.strip().lower()))
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
            return to_moments(texts, kind, column.order, self._reading.settings.timezone, declared=column.declared)
        if pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_floating(kind):
            return to_numbers(texts, kind, column.mark, column.unit, declared=column.declared)
        return pa.nulls(len(texts), kind)


def rescued_json(rescued: dict[int, dict[str, str]], count: int) -> pa.Array | None:
    if not rescued:
        return None
    texts: list[str | None] = [None] * count
    for row, values in rescued.items():
        texts[row] = json.dumps(values, ensure_ascii=False, separators=(",", ":"))
    return pa.array(texts, pa.string())


def _texts(table: pa.Table, reading: Reading) -> dict[str, pa.Array]:
    arrays = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    if reading.settings.nulls:
        nulls = pa.array(reading.settings.nulls)
        arrays = [pc.if_else(pc.is_in(pc.ascii_ltrim(texts, NATIVE), nulls), None, texts) for texts in arrays]
    return dict(zip(table.column_names, arrays, strict=True))


def _drained(parts: list[pa.Table | Reject]) -> Iterator[pa.Table | Reject]:
    parts.reverse()
    while parts:
        yield parts.pop()
