"""The records in JSON text of any size, one at a time."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import Any

from pilake.errors import DataError
from pilake.sources.base import Reject
from pilake.sources.file import limits
from pilake.sources.file.reading import Reading
from pilake.sources.jsontext import ENVELOPES, MAX_NESTING, parse_json

# Control characters are let through, because programs do write raw tabs and line breaks in strings.
# NaN is how Python writes a missing number, and as a float it would make a column of money inexact.
_DECODER = json.JSONDecoder(
    parse_float=Decimal, parse_constant=lambda word: None if word == "NaN" else float(word), strict=False
)
_SKIPPED = re.compile(r"(?:[\s\ufeff\x1e\0]+|//[^\n\r]*[\r\n]|```\w*)*")
_ABOUT = re.compile(
    r"(?i)count|total|page|pagina|next|prev|limit|offset|meta|links|fields|errors|status|success|version|^ok$"
)
_OPENS_ENVELOPE = re.compile(rf'(?i)"({"|".join(sorted(ENVELOPES))})"\s*:\s*\[\s*\{{')
_SMALL_BYTES = 2 << 20

Sized = tuple[Any, int]  # a record, and the length of its text


def json_lines(pieces: Iterator[bytes], reading: Reading) -> Iterator[Sized | Reject]:
    number, rest = 0, b""
    for piece in _ended(pieces):
        lines = (rest + piece).splitlines(keepends=True)
        rest = lines.pop() if piece and lines and not lines[-1].endswith(b"\n") else b""
        for line in lines:
            number += 1
            if len(line) > limits.ROW_BYTES:
                raise reading.too_long(number)
            try:
                if b"NaN" in line:
                    yield from _odd_line(line, number, reading)
                else:
                    yield parse_json(line), len(line)
            except ValueError:
                yield from _odd_line(line, number, reading)
            except DataError as error:
                raise reading.refuse(error.message, error.hint, number) from None
        if len(rest) > limits.ROW_BYTES:
            raise reading.too_long(number + 1)


def _ended(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The pieces that hold something, and then an empty one to mark the end."""
    yield from filter(None, pieces)
    yield b""


def _odd_line(line: bytes, number: int, reading: Reading) -> Iterator[Sized | Reject]:
    text = line.decode()
    if _SKIPPED.fullmatch(text):
        return
    try:
        yield _DECODER.decode(text.strip().strip("\ufeff\x1e").removesuffix(",")), len(line)
    except (ValueError, ArithmeticError, RecursionError):
        yield Reject(reading.name, number, "The line is not valid JSON.", line.rstrip(b"\r\n"))


class Document:
    """An array of records, an object that holds one, or values one after another."""

    def __init__(self, pieces: Iterator[bytes], reading: Reading) -> None:
        self._pieces, self._reading = pieces, reading
        self._text, self._at, self._line = "", 0, 1
        self._exhausted = False

    def records(self) -> Iterator[Sized]:
        wanted = self._reading.settings.records
        path = wanted.removeprefix("$").strip(".").split(".") if wanted else None
        while sign := self._peek():
            if path is not None:
                if not (yield from self._descend([key for key in path if key])):
                    raise self._reading.refuse(f"there is nothing at '{wanted}'.", "Correct `records`.")
            elif sign == "[":
                yield from self._named(self._array())
            else:
                yield from self._lone_value()

    def _named(self, records: Iterator[Sized]) -> Iterator[Sized]:
        """Rows as lists, under a first list of names, as spreadsheets' APIs give them."""
        start = list(islice(records, 2))
        names = start[0][0] if len(start) == 2 and all(type(record) is list for record, _ in start) else []
        if len(names) < 2 or not all(type(name) is str for name in names) or len(set(names)) < len(names):
            yield from chain(start, records)
            return
        self._reading.warn("its first list was taken for the names of the columns.")
        for row, size in chain(start[1:], records):
            fits = type(row) is list and len(row) <= len(names)
            yield dict(zip(names, row, strict=False)) if fits else row, size

    def _lone_value(self) -> Iterator[Sized]:
        # Parsed, a value takes many times its text, so a large envelope is not tried whole.
        opening = _OPENS_ENVELOPE.search(self._text, self._at, self._at + 20_000)
        found = self._value(within=min(_SMALL_BYTES, limits.ROW_BYTES) if opening else limits.ROW_BYTES)
        if found is None:
            if self._peek() != "{" or not (yield from self._descend(None)):
                raise self._reading.too_long(self._here())
            return
        value, size = found
        alone = not self._peek() and "records" not in self._reading.found
        self._reading.found["records"] = ""
        path, records = _unwrapped(value) if alone else ([], None)
        if alone and records is None:
            records = _transposed(value)
        if records is None:
            if alone and isinstance(value, dict) and any(map(_is_table, value.values())):
                self._reading.warn("it was read as one row. To read a list in it as rows, set `records` to its name.")
            yield value, size
            return
        self._mention(path, beside=bool(path) and (len(value) > 1 or len(path) > 1))
        for record in records:
            yield record, size // len(records)

    def _descend(self, path: list[str] | None, above: tuple[str, ...] = ()) -> Any:
        """Yields the records at `path`, or those of the first list of objects. Returns whether there were any."""
        sign = self._peek()
        aside = bool(above) and bool(_ABOUT.search(above[-1]))
        if path == [] or (path is None and sign == "[" and not aside and self._opens_table()):
            if path is None:
                self._mention(list(above), beside=True)
            if sign == "[":
                yield from self._array()
            elif (found := self._value()) and found[0] is not None:
                yield found
            return True
        if sign != "{" or len(above) > 10:
            self._skip()
            return False
        reached = False
        for _ in self._items("}"):
            key = self._value()
            self._expect(":")
            if reached or (path and key and key[0] != path[0]):
                self._skip()
            else:
                reached = yield from self._descend(path and path[1:], (*above, str(key and key[0])))
        return reached

    def _opens_table(self) -> bool:
        return bool(re.compile(r"\[\s*\{").match(self._text, self._at))

    def _mention(self, path: list[str], *, beside: bool) -> None:
        self._reading.found["records"] = ".".join(path)
        if beside:
            self._reading.warn(
                f"the rows are those in '{'.'.join(path)}', and the rest was left out. Set `records` to choose."
            )

    def _array(self) -> Iterator[Sized]:
        for _ in self._items("]"):
            if found := self._value():
                yield found

    def _skip(self) -> None:
        for _ in self._array() if self._peek() == "[" else [self._value()]:
            pass

    def _items(self, closer: str) -> Iterator[None]:
        """Stops at each item of the array or object that starts here. A comma after the last is forgiven."""
        self._at += 1
        while self._peek() != closer:
            yield
            if self._peek() != closer:
                self._expect(",")
        self._at += 1

    def _expect(self, sign: str) -> None:
        if self._peek() != sign:
            raise self._invalid(f"expecting '{sign}'", self._at)
        self._at += 1

    def _peek(self) -> str:
        while True:
            skipped = _SKIPPED.match(self._text, self._at)
            self._at = skipped.end() if skipped else self._at
            if len(self._text) - self._at > 1000 or not self._more():
                return self._text[self._at : self._at + 1]

    def _value(self, *, within: int = 0) -> Sized | None:
        """With `within`, a longer value gives None and is not consumed."""
        limit = within or limits.ROW_BYTES
        self._peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut_short = error.pos > len(self._text) - 20 or error.msg.startswith("Unterminated")
                if len(self._text) - self._at > limit and cut_short:
                    break
                if not cut_short or not self._more(min(len(self._text) - self._at, _SMALL_BYTES)):
                    raise self._invalid(error.msg.lower().removesuffix(" at"), error.pos) from None
            except RecursionError:
                raise self._reading.refuse(
                    f"a value is nested more than {MAX_NESTING} levels deep.", "Flatten it at the source.", self._here()
                ) from None
            except (ValueError, ArithmeticError):
                raise self._invalid("a number is too long", self._at) from None
            else:
                if end - self._at > limit:
                    break
                size, self._at = end - self._at, end
                return value, size
        if within:
            return None
        raise self._reading.too_long(self._here())

    def _more(self, size: int = 1) -> bool:
        """Add at least `size` bytes, if the file has any left."""
        pieces: list[bytes] = []
        while not self._exhausted and sum(map(len, pieces)) < size:
            piece = next(self._pieces, None)
            self._exhausted = piece is None
            pieces.append(piece or b"")
        if not any(pieces):
            return False
        self._line = self._here()
        self._text, self._at = self._text[self._at :] + b"".join(pieces).decode(), 0
        return True

    def _here(self) -> int:
        return self._line + self._text.count("\n", 0, self._at)

    def _invalid(self, cause: str, position: int) -> DataError:
        cut_short = self._exhausted and not self._text[position:].strip()
        return self._reading.refuse(
            "the JSON ends before it is complete." if cut_short else f"this is not valid JSON ({cause}).",
            "Correct it, or fetch it again. If each line is a record, set `format: jsonl`.",
            self._line + self._text.count("\n", 0, position),
        )


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _transposed(value: Any) -> list[Any] | None:
    """What pandas writes by default: for each column, an object of values by row number."""
    columns = list(value.values()) if isinstance(value, dict) else []
    if not columns or not all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return None
    if list(columns[0]) != [str(number) for number in range(len(columns[0]) or 1)]:
        return None
    return [{name: column[row] for name, column in value.items()} for row in columns[0]]


def _unwrapped(value: Any, depth: int = 0) -> tuple[list[str], list[Any] | None]:
    """The records in an envelope such as {"total": 2, "data": [...]}. An order with its items is not one."""
    if not isinstance(value, dict) or depth > 3 or {"id", "_id"} & {key.lower() for key in value}:
        return [], None
    payload = [key for key in value if not _ABOUT.search(key)]
    keys = [key for key in value if key.lower() in ENVELOPES or len(value) == 1 or payload == [key]]
    found: list[tuple[list[str], list[Any] | None]] = []
    for key in keys:
        path, records = (
            ([], value[key]) if _is_table(value[key]) or value[key] == [] else _unwrapped(value[key], depth + 1)
        )
        if records is not None:
            found.append(([key, *path], records))
    return found[0] if len(found) == 1 else ([], None)
