"""Takes people out of a data file, and leaves the other records as they were."""

import codecs
import csv
import gzip
import io
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pilake.lake.names import plain_name
from pilake.privacy.search import Finder

BATCH = 20_000
MAX_DEPTH = 4  # archives in archives
MAX_LINES = 200  # in one quoted cell
_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_ENCODER = msgspec.json.Encoder(decimal_format="number")
_DAMAGE = (OSError, EOFError, ValueError, KeyError, RuntimeError, zlib.error, zipfile.BadZipFile, pa.ArrowException)


@dataclass
class Cleaner:
    """Cleans one file. `found` counts the records changed; `stuck` means that the file could not be made clean."""

    finder: Finder
    subjects: Sequence[str]  # plain names
    scratch: Path
    found: int = 0
    stuck: bool = False

    def clean(self, source: IO[bytes], target: IO[bytes], depth: int = 0) -> bool:
        """Write the file without the people. Gives False if the whole of it is about them."""
        head = source.read(4096)
        source.seek(0)
        found = self.found
        try:
            if head.startswith(b"PAR1"):
                self._parquet(source, target)
            elif head.startswith((b"\x1f\x8b", b"PK\x03\x04")):
                return self._packed(source, target, head, depth)
            else:
                return self._plain(source, target, head)
        except _DAMAGE:
            self.found, self.stuck = found, True
            _copy(source, target)
        return True

    def _packed(self, source: IO[bytes], target: IO[bytes], head: bytes, depth: int) -> bool:
        if depth == MAX_DEPTH:
            raise ValueError("nested too deeply")
        if head.startswith(b"\x1f\x8b"):
            with gzip.open(source) as inner, gzip.GzipFile("", "wb", 6, target, 0) as out:
                return self._member(inner, out, depth)
        with zipfile.ZipFile(source) as archive:
            if "xl/workbook.xml" in archive.namelist():
                self._workbook(source, target)
                return True
            with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as copy:
                for member in archive.infolist():
                    with archive.open(member) as packed, tempfile.TemporaryFile(dir=self.scratch) as cleaned:
                        if self._member(packed, cleaned, depth):
                            cleaned.seek(0)
                            with copy.open(self.finder.blanked(member.filename), "w", force_zip64=True) as entry:
                                shutil.copyfileobj(cleaned, entry)
        return True

    def _member(self, source: Any, target: Any, depth: int) -> bool:
        with tempfile.TemporaryFile(dir=self.scratch) as before, tempfile.TemporaryFile(dir=self.scratch) as after:
            shutil.copyfileobj(source, before)
            before.seek(0)
            kept = self.clean(before, after, depth + 1)
            after.seek(0)
            shutil.copyfileobj(after, target)
        return kept

    def _parquet(self, source: IO[bytes], target: IO[bytes]) -> None:
        file = pq.ParquetFile(source)
        subjects = [name for name in file.schema_arrow.names if plain_name(name) in self.subjects]
        schema = pa.schema([field.with_nullable(True) for field in file.schema_arrow], file.schema_arrow.metadata)
        with pq.ParquetWriter(target, schema) as writer:
            for batch in file.iter_batches():
                traces = self.finder.traces(batch, subjects)
                self.found += int(np.logical_or.reduce([traces.own, *traces.mentions.values()]).sum())
                writer.write_batch(traces.removed_from(batch).cast(schema))

    def _workbook(self, source: IO[bytes], target: IO[bytes]) -> None:
        from openpyxl import load_workbook

        book, before = load_workbook(source), self.found
        for sheet in book.worksheets:
            rows = [["" if value is None else str(value) for value in row] for row in sheet.values]
            places = next(filter(None, map(self._places, rows[:30])), [])
            for number in reversed(self._hits(["\t".join(row) for row in rows])):
                if self._is_own(["\t".join(rows[number])], [rows[number][place] for place in places]):
                    sheet.delete_rows(number + 1)
                    continue
                for cell, text in zip(sheet[number + 1], rows[number], strict=False):
                    cell.value = self.finder.blanked(text) if self.finder.is_in(text) else cell.value
        book.save(target) if self.found > before else _copy(source, target)

    def _plain(self, source: IO[bytes], target: IO[bytes], head: bytes) -> bool:
        wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding = "utf-16" if wide else "latin-1"  # which carries any other bytes through unchanged
        start = head.decode(encoding, "ignore").removeprefix("ï»¿").lstrip()
        reader = io.TextIOWrapper(source, encoding, newline="")
        try:
            if "\0" in start or start.startswith(("<", "%PDF")):
                return self._opaque(reader, source, target, is_xml=start.startswith("<"))
            writer = codecs.getwriter(encoding)(target)
            if start.startswith("[") or (start.startswith("{") and not _is_json_lines(reader)):
                text = reader.read()
                if (document := _parsed(text if wide else text.encode(encoding))) is not None:
                    return self._document(document, source, target)
                reader.seek(0)
            for record in self._lines(reader):
                writer.write(record)
        finally:
            reader.detach()
        return True

    def _opaque(self, reader: IO[str], source: IO[bytes], target: IO[bytes], *, is_xml: bool) -> bool:
        """A file with no records. An invoice that names the person goes whole; anything else is reported."""
        mentioned, invoices, carried = False, 0, ""
        while piece := reader.read(1 << 22):
            mentioned |= self.finder.is_in(carried + piece)
            invoices, carried = invoices + len(re.findall(r"<(?:\w+:)?inf(?:NFe|Evento)\b", piece)), piece[-300:]
        if mentioned and is_xml and invoices == 1:
            self.found += 1
            return False
        self.stuck |= mentioned
        _copy(source, target)
        return True

    def _document(self, document: Any, source: IO[bytes], target: IO[bytes]) -> bool:
        before = self.found
        kept = self._records([document])
        if self.found == before:
            _copy(source, target)
        elif kept:
            target.write(_ENCODER.encode(kept[0]))
        return bool(kept)

    def _records(self, items: list[Any]) -> list[Any]:
        texts = [_ENCODER.encode(item).decode() for item in items]
        kept = dict(enumerate(items))
        for number in self._hits(texts):
            item = items[number]
            fields = item.get("_airbyte_data", item) if isinstance(item, dict) else {}
            named = [str(value) for name, value in fields.items() if plain_name(name) in self.subjects]
            if isinstance(item, list) and any(isinstance(inner, dict | list) for inner in item):
                kept[number] = self._records(item)
            elif not named and any(map(_holds_records, fields.values())):
                kept[number] = {name: (self._records([value]) or [None])[0] for name, value in item.items()}
            elif _is_by_column(fields):
                self.stuck = True
            elif self._is_own([texts[number]], named):
                del kept[number]
            else:
                kept[number] = self._blanked(item)
        return list(kept.values())

    def _blanked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.finder.blanked(name): self._blanked(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return list(map(self._blanked, value))
        return self.finder.blanked(str(value)) if self.finder.is_in(str(value)) else value

    def _lines(self, lines: Iterator[str]) -> Iterator[str]:
        first = list(islice(lines, 30))
        headers = ((mark, _cells(_readable(line), mark)) for line in first for mark in ";\t|,")
        mark, header = next(((mark, cells) for mark, cells in headers if self._places(cells)), (",", []))
        places = self._places(header)
        records = _joined(chain(first, lines), mark, len(header))
        while batch := list(islice(records, BATCH)):
            for number in self._hits(batch):
                record, before = batch[number], self.found
                if record.lstrip("ï»¿ ").startswith("{") and (item := _parsed(record.encode("latin-1", "replace"))):
                    left = "".join(_ENCODER.encode(one).decode("latin-1") + "\n" for one in self._records([item]))
                    batch[number] = left if self.found > before else record
                else:
                    cells = _cells(record, mark)
                    own = self._is_own([record], [cells[place] for place in places if len(cells) == len(header)])
                    batch[number] = "" if own else self.finder.blanked(record)
            yield "".join(batch)

    def _places(self, header: Sequence[str]) -> list[int]:
        return [place for place, name in enumerate(header) if plain_name(name) in self.subjects]

    def _hits(self, texts: list[str]) -> list[int]:
        found = self.finder.mentions(pa.array(texts, pa.large_string()), loose=True)
        return [int(number) for number in np.flatnonzero(found)]

    def _is_own(self, text: list[str], subjects: list[str]) -> bool:
        """Judges one record as a table's row is judged, and counts it."""
        columns = {f"subject_{number}": [value] for number, value in enumerate(subjects)}
        traces = self.finder.traces(pa.table({**columns, "text": text}), list(columns))
        self.found += bool(traces)
        return bool(traces.own[0])


def _copy(source: IO[bytes], target: IO[bytes]) -> None:
    source.seek(0)
    target.seek(0)
    target.truncate()
    shutil.copyfileobj(source, target)


def _parsed(data: bytes | str) -> Any:
    try:
        return _DECODER.decode(data.removeprefix(codecs.BOM_UTF8) if isinstance(data, bytes) else data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _is_json_lines(reader: IO[str]) -> bool:
    first, more = reader.readline(), reader.readline().strip()
    reader.seek(0)
    return bool(more) and first.rstrip().endswith("}")


def _holds_records(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_records, value.values()))
    return isinstance(value, list) and any(isinstance(item, dict | list) for item in value)


def _is_by_column(fields: dict[str, Any]) -> bool:
    """As pandas writes JSON by default: everybody's values of one column, then those of the next."""
    return len(fields) > 1 and all(isinstance(value, dict | list) for value in fields.values())


def _readable(line: str) -> str:
    try:
        return line.encode("latin-1").decode("utf-8-sig")
    except UnicodeError:
        return line


def _cells(record: str, mark: str) -> list[str]:
    try:
        rows = list(csv.reader(io.StringIO(record, newline=""), delimiter=mark, strict=True))
    except csv.Error:
        return []
    return rows[0] if len(rows) == 1 else []


def _joined(lines: Iterable[str], mark: str, width: int) -> Iterator[str]:
    """Lines, with those of one quoted cell joined. A stray quote must not tie several people into one record."""
    held: list[str] = []
    for line in lines:
        odd = line.count('"') % 2
        if held and odd and (cells := _cells("".join([*held, line]), mark)) and width in (0, len(cells)):
            yield "".join([*held, line])
            held = []
        elif odd or len(held) > MAX_LINES:
            yield from held
            held = [line]
        elif held:
            held.append(line)
        else:
            yield line
    yield from held
