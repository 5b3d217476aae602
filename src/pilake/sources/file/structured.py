"""JSON and Parquet, whose values have types of their own."""

import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from pilake.errors import DataError
from pilake.sources.base import Reject, Rows
from pilake.sources.file.choosing import TEXT, by_name, choose_columns, declared_types
from pilake.sources.file.dates import in_zone
from pilake.sources.file.documents import Document, json_lines
from pilake.sources.file.evidence import gather, names_money
from pilake.sources.file.pieces import utf8_pieces
from pilake.sources.file.reading import NATIVE, Reading
from pilake.sources.file.typed import Converter, rescued_json
from pilake.sources.jsontext import as_text, parse_json, plain
from pilake.sources.records import MAX_FIELDS, Records

BATCH_BYTES = 4 << 20


def read_json(file: IO[bytes], reading: Reading) -> Iterator[Rows | Reject]:
    pieces = utf8_pieces(file, reading)
    start = next(pieces, b"")
    pieces = chain([start], pieces)
    by_line = _has_a_record_a_line(start, reading)
    reading.found["format"] = "jsonl" if by_line else "json"
    retyped = _Retyped(reading)
    batch: list[Any] = []
    size = 0
    for found in json_lines(pieces, reading) if by_line else Document(pieces, reading).records():
        if isinstance(found, Reject):
            yield found
            continue
        batch.append(found[0])
        size += found[1] + 50
        if size > BATCH_BYTES:
            yield _json_rows(batch, retyped, reading)
            batch, size = [], 0
    if batch:
        yield _json_rows(batch, retyped, reading)
    retyped.finish()


def _has_a_record_a_line(start: bytes, reading: Reading) -> bool:
    """People name both kinds .json, so the first lines decide. Line by line, a bad record costs only itself."""
    if reading.settings.format == "jsonl" or reading.settings.records:
        return not reading.settings.records
    lines = [line.strip() for line in start.splitlines()[:50] if line.strip() and not line.startswith((b"//", b"```"))]
    if not lines or lines[0] in (b"{", b"["):
        return False
    named = reading.found.get("format") == "jsonl"
    if len(lines) == 1 or lines[0].startswith(b"["):
        return named and lines[0].startswith(b"{")
    try:
        parse_json(lines[0].removesuffix(b","))
    except (ValueError, DataError):
        return named or all(re.fullmatch(rb"\{.*\}", line) for line in lines[1:-1] or lines[1:])
    return True


def _json_rows(batch: list[Any], retyped: "_Retyped", reading: Reading) -> Rows:
    lessons = reading.lessons
    objects = [record for record in batch if type(record) is dict]
    present = list(dict.fromkeys(chain.from_iterable(objects)))
    try:
        if lessons.records is None:
            lessons.spelt = set() if reading.text else _spelt_out(objects, present[:MAX_FIELDS], reading)
            declared = {name: TEXT for name, kind in reading.settings.columns.items() if kind != "auto"}
            texts = {**declared, **by_name(declared, [*lessons.types, *present]), **dict.fromkeys(lessons.spelt, TEXT)}
            lessons.records = Records({**lessons.types, **texts}, lessons.hints)
        for name in retyped.names(present):
            for record in objects:
                if type(value := record.get(name, "")) is not str:
                    record[name] = _cell(value)
        return retyped.rows(lessons.records.rows(batch, reading.name))
    except DataError as error:
        raise reading.refuse(error.message, error.hint) from None


def _spelt_out(records: list[dict[str, Any]], names: list[str], reading: Reading) -> set[str]:
    """The fields that hold dates or money as text, since JSON has no type for them. Other strings stay strings."""
    lessons = reading.lessons
    known = {**lessons.hints, **lessons.types}
    spelt = {name for name, kind in known.items() if pa.types.is_temporal(kind) or name in lessons.conventions}
    for name in set(names) - set(by_name(known, names)):
        values = [value for record in records[:2000] if (value := record.get(name)) is not None]
        if values and all(type(value) is str and value.replace("\xa0", " ").isprintable() for value in values):
            evidence = gather(pa.array(values, TEXT))
            money = evidence.numbers if names_money(name) or set(evidence.units()) - {"", "%"} else []
            if 0 < evidence.total() == sum(count for _, count in evidence.moments or money):
                spelt.add(name)
    return spelt


def read_parquet(file: IO[bytes], reading: Reading) -> Iterator[Rows]:
    from pyarrow import parquet

    retyped = _Retyped(reading)
    try:
        source = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us")
        reading.check_width(len(source.schema_arrow))
        groups = [source.metadata.row_group(number) for number in range(source.num_row_groups)]
        row_bytes = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=0)
        rows = max(1, min(65_536, BATCH_BYTES // (row_bytes + 4 * len(source.schema_arrow) + 1)))
        batches = source.iter_batches(rows, use_threads=False) if source.metadata.num_rows else []
        names = retyped.names(source.schema_arrow.names)
        zone, local = reading.settings.timezone, _local_times(source)
        for batch in batches or [pa.RecordBatch.from_pylist([], source.schema_arrow)]:
            for position, name in enumerate(batch.schema.names):
                if zone and name in local and name not in names:
                    batch = batch.set_column(position, name, in_zone(batch.column(position), zone))
                elif name in names:
                    texts = pa.array([_cell(value) for value in batch.column(position).to_pylist()], TEXT)
                    batch = batch.set_column(position, name, texts)
            yield retyped.rows(Rows(batch, reading.name))
    except (pa.ArrowException, OSError) as error:
        raise reading.refuse(
            f"this is not a whole Parquet file ({type(error).__name__}).", "Write or fetch it again."
        ) from None
    retyped.finish()


def _local_times(source: Any) -> set[str]:
    """The columns of times that name no zone. Spark's INT96 names none either, but is always in UTC."""
    instants = {column.path for column in source.schema if column.physical_type == "INT96"}
    return {one.name for one in source.schema_arrow if pa.types.is_timestamp(one.type) and not one.type.tz} - instants


def _cell(value: Any) -> str | None:
    if type(value) in (Decimal, float) and Decimal(value).is_finite():
        return f"{NATIVE}{value}"
    return None if value is None else as_text(plain(value))


class _Retyped:
    """Gives their types to the columns that `columns` names, and to those that are spelt out, by way of text."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._declared: dict[str, str] = {}
        self._converters: dict[str, Converter] = {}
        self._names: set[str] = set()
        self._warned = False

    def names(self, present: list[str]) -> set[str]:
        """Those of a batch's columns that must come as text."""
        if self._reading.text:
            self._declared.update(dict.fromkeys(present, "text"))
        elif not self._warned:
            self._declared, self._warned = declared_types(present, self._reading), True
        else:
            found = by_name(self._reading.settings.columns, present)
            self._declared.update({name: kind for name, kind in found.items() if kind != "auto"})
        self._names = {*self._declared, *by_name(dict.fromkeys(self._reading.lessons.spelt, True), present)}
        self._names |= self._reading.lessons.spelt
        return self._names

    def rows(self, rows: Rows) -> Rows:
        data, rescued = rows.data, rows.rescued
        for position, name in enumerate(data.schema.names):
            if name not in self._names:
                continue
            column = data.column(position)
            texts = {name: (column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column).cast(TEXT)}
            if name not in self._converters:
                self._converters[name] = Converter(choose_columns(texts, self._declared, self._reading), self._reading)
            columns, misfits = self._converters[name].convert(texts)
            data = data.set_column(position, name, columns[name])
            rescued = _merged(rescued, rescued_json(misfits, data.num_rows))
        return replace(rows, data=data, rescued=rescued)

    def finish(self) -> None:
        for converter in self._converters.values():
            converter.finish()


def _merged(one: pa.Array | None, other: pa.Array | None) -> pa.Array | None:
    """Two columns of JSON objects as one."""
    if one is None or other is None:
        return other if one is None else one
    both = pc.binary_join_element_wise(pc.utf8_slice_codeunits(one, 0, -1), pc.utf8_slice_codeunits(other, 1), ",")
    return pc.coalesce(both, one, other)
