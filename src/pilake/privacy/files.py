"""Takes people out of a data file, and leaves the other records as they were."""

import codecs
import csv
import io
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pilake.pipeline.names import plain_name
from pilake.privacy.search import Finder
from pilake.sources.lines import DELIMITERS
from pilake.sources.packing import DAMAGE, ZIP, compression_of, zip_members
from pilake.text import detect_encoding, glimpse

BATCH = 20_000
MAX_DEPTH = 4  # archives in archives
MAX_LINES = 200  # in one quoted cell
_BYTES = "latin-1"  # a character for each byte, so that the records that stay are written back unchanged
_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_ENCODER = msgspec.json.Encoder(decimal_format="number")
_DAMAGE = (*DAMAGE, KeyError, pa.ArrowException)
# These may hold an identifier that a search of their bytes does not show: xls, 7z, RAR, zstd, Arrow, Avro, ORC, SQLite.
_UNSEARCHABLE = re.compile(
    rb"\xd0\xcf\x11\xe0|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd|ARROW1|Obj\x01|ORC\W|SQLite format 3\0"
)
_plain_name = lru_cache(4096)(plain_name)  # every JSON record repeats its names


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
        stream = compression_of(head)
        try:
            if depth > MAX_DEPTH or _UNSEARCHABLE.match(head):
                raise ValueError("it cannot be searched")
            if head.startswith(b"PAR1"):
                self._parquet(source, target)
            elif head.startswith(ZIP):
                self._zip(source, target, depth)
            elif stream:
                with stream(source, "rb") as inner, stream(target, "wb") as packed:
                    return self._member(inner, packed, depth)
            else:
                return self._plain(source, target, head)
        except _DAMAGE:
            self.found, self.stuck = found, True
            _copy(source, target)
        return True

    def _zip(self, source: IO[bytes], target: IO[bytes], depth: int) -> None:
        with zipfile.ZipFile(source) as archive:
            if "xl/workbook.bin" in archive.namelist():
                raise ValueError("an xlsb workbook cannot be searched")
            if "xl/workbook.xml" in archive.namelist():
                self._workbook(source, target)
                return
            with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as copy:
                for name, member in zip_members(archive, everything=True):
                    if self.finder.is_in(name):  # named after the person, and so theirs
                        self.found += 1
                        continue
                    with archive.open(member) as packed, tempfile.TemporaryFile(dir=self.scratch) as cleaned:
                        if self._member(packed, cleaned, depth):
                            cleaned.seek(0)
                            with copy.open(name, "w", force_zip64=True) as entry:
                                shutil.copyfileobj(cleaned, entry)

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
        if not book.worksheets:
            raise ValueError("openpyxl finds no sheet in a Strict workbook")
        for sheet in book.worksheets:
            rows = [["" if value is None else str(value) for value in row] for row in sheet.values]
            places = next(filter(None, map(self._places, rows[:30])), [])
            texts, named = ["\t".join(row) for row in rows], [[row[place] for place in places] for row in rows]
            for number in reversed(self._hits(texts, named)):
                if self._is_own(texts[number], named[number]):
                    sheet.delete_rows(number + 1)
                    continue
                for cell, text in zip(sheet[number + 1], rows[number], strict=False):
                    cell.value = self.finder.blanked(text) if self.finder.is_in(text) else cell.value
        if self.found > before:
            book.save(target)
        else:
            _copy(source, target)

    def _plain(self, source: IO[bytes], target: IO[bytes], head: bytes) -> bool:
        found = detect_encoding(head, _BYTES, cut=True).encoding
        wide = found.startswith(("utf-16", "utf-32"))
        encoding = found if wide else _BYTES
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
        for number in self._hits(texts, list(map(self._subjects_in, items))):
            item = items[number]
            fields = item.get("_airbyte_data", item) if isinstance(item, dict) else {}
            named = [str(value) for name, value in fields.items() if _plain_name(name) in self.subjects]
            if isinstance(item, list) and any(isinstance(inner, dict | list) for inner in item):
                kept[number] = self._records(item)
            elif not named and any(map(_holds_records, fields.values())):
                kept[number] = {name: (self._records([value]) or [None])[0] for name, value in item.items()}
            elif _is_by_column(fields):
                self.stuck = True
            elif self._is_own(texts[number], named):
                del kept[number]
            else:
                kept[number] = self._blanked(item)
        return list(kept.values())

    def _subjects_in(self, value: Any) -> list[str]:
        """The values of subject fields, at any depth."""
        if not isinstance(value, dict):
            return [one for item in value for one in self._subjects_in(item)] if isinstance(value, list) else []
        own = [str(inner) for name, inner in value.items() if _plain_name(name) in self.subjects]
        return own + self._subjects_in([inner for inner in value.values() if isinstance(inner, dict | list)])

    def _blanked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.finder.blanked(name): self._blanked(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return list(map(self._blanked, value))
        return self.finder.blanked(str(value)) if self.finder.is_in(str(value)) else value

    def _lines(self, lines: Iterator[str]) -> Iterator[str]:
        # The header is the line that names the subject, whichever delimiter the table was loaded with.
        first = list(islice(lines, 30))
        headers = ((mark, _cells(_readable(line), mark)) for line in first for mark in DELIMITERS)
        mark, header = next(((mark, cells) for mark, cells in headers if self._places(cells)), (",", []))
        places = self._places(header)
        records = _joined(chain(first, lines), mark, len(header))

        def subjects(record: str) -> list[str]:
            if item := _json_line(record):
                return self._subjects_in(item)
            cells = _cells(_readable(record), mark) if places else []
            return [cells[place] for place in places if len(cells) == len(header)]

        while batch := list(islice(records, BATCH)):
            named = list(map(subjects, batch))
            for number in self._hits(batch, named):
                record, before = batch[number], self.found
                if item := _json_line(record):
                    left = "".join(_ENCODER.encode(one).decode(_BYTES) + "\n" for one in self._records([item]))
                    batch[number] = left if self.found > before else record
                else:
                    batch[number] = "" if self._is_own(record, named[number]) else self.finder.blanked(record)
            yield "".join(batch)

    def _places(self, header: Sequence[str]) -> list[int]:
        return [place for place, name in enumerate(header) if plain_name(name) in self.subjects]

    def _hits(self, texts: list[str], named: list[list[str]]) -> list[int]:
        """The records to look at. Their subjects are read whole, as no search of text knows every spelling."""
        found = self.finder.mentions(pa.array(texts, pa.large_string()), loose=True)
        theirs = self.finder.are(pa.array(list(chain.from_iterable(named)), pa.large_string()))
        found[np.repeat(np.arange(len(named)), list(map(len, named)))[theirs]] = True
        return [int(number) for number in np.flatnonzero(found)]

    def _is_own(self, text: str, subjects: list[str]) -> bool:
        """Judges one record as a table's row is judged, and counts it."""
        columns = {f"subject_{number}": [value] for number, value in enumerate(subjects)}
        traces = self.finder.traces(pa.table({**columns, "text": [text]}), list(columns))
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


def _json_line(line: str) -> Any:
    return _parsed(line.encode(_BYTES, "replace")) if line.lstrip("ï»¿ ").startswith("{") else None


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
    """A line as its author wrote it. One with characters past Latin-1 came from UTF-16, and is decoded already."""
    return line if line.isascii() or max(line) > "\xff" else glimpse(line.encode(_BYTES) + b"\n")[:-1]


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
