"""Delimited text as rows of cells, read leniently and slowly. Well-formed stretches go through Arrow instead.

`pilake check` looks into files with this module, so it imports no data library.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pilake.sources.cells import NOTE

DELIMITERS = "\t;|,"  # those that are detected; the first wins a tie
NO_DELIMITER = "\x1f"
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")
_LINE_END = re.compile(r"\r\n|\r|\n")
_COMMA_NUMBER = re.compile(r"(R\$\s?)?-?[\d.]*(,\d+)?%?")


class Line(NamedTuple):
    """A row as the file has it. An empty cell is an empty string."""

    number: int
    cells: list[str]
    raw: str
    broken: bool = False  # a quote opens and never closes

    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def extent(self) -> int:
        """How far the cells with something in them reach."""
        size = len(self.cells)
        while size and not self.cells[size - 1]:
            size -= 1
        return size


@dataclass(frozen=True)
class Split:
    lines: list[Line]
    rest: str  # the start of a row that needs more text
    next_number: int


class Dialect:
    def __init__(self, delimiter: str, quote: str, *, tidy: bool = True) -> None:
        self.delimiter, self.quote = delimiter, quote
        self.spaces = " " if tidy else ""
        self.wrapped = False  # each row is in quotes as a whole, as Excel saves a CSV that it took for one column
        self.strays = 0  # cells with a quote that follows no rule
        d, q = re.escape(delimiter), quote or '"'
        pad = " *" if tidy and delimiter != " " else ""
        end = rf"{pad}(?=[{d}\r\n]|\Z)"
        inside = rf"[^{q}]*+(?:{q}{q}[^{q}]*+)*+"
        self._quoted = re.compile(rf"{pad}{q}({inside}){q}{end}")
        self._unfinished = re.compile(rf"{pad}{q}{inside}\Z")
        self._escaped = re.compile(rf"{pad}{q}((?:[^{q}\\\r\n]|\\.)*+){q}{end}")
        self._undoubled = re.compile(rf"{pad}{q}((?:(?!{d}{q}(?![{d}\r\n]))[^\r\n])*?){q}{end}")
        self._bare = re.compile(rf"[^{d}\r\n]*")

    def split(self, text: str, number: int = 1, *, final: bool = True, most: int | None = None) -> Split:
        """Unless `final`, the text ends with a line end, and more follows."""
        lines: list[Line] = []
        position = 0
        while position < len(text) and len(lines) != most:
            if not (found := self.row(text, position, number, final=final)):
                break
            line, position, number = found
            lines.append(line)
        return Split(lines, text[position:], number)

    def row(self, text: str, position: int, number: int, *, final: bool) -> tuple[Line, int, int] | None:
        """The row at a position, and the next one's position and line number. None means that it needs more text."""
        match = _LINE.match(text, position)
        assert match
        raw = match[1]
        if not (self.quote and self.quote in raw):
            cells = [cell.strip(self.spaces) for cell in raw.split(self.delimiter)]
            return Line(number, cells, raw), match.end(), number + 1
        if (row := self._quoted_row(text, position, final)) is None:
            return None
        cells, end, broken = row
        if self.wrapped and len(cells) == 1 and (inner := self._quoted_row(cells[0], 0, True)):
            cells = inner[0] if inner[1] == len(cells[0]) else cells
        raw, match = text[position:end], _LINE.match(text, end)
        assert match
        return Line(number, cells, raw, broken), match.end(), number + count_lines(raw) + 1

    def _quoted_row(self, text: str, position: int, final: bool) -> tuple[list[str], int, bool] | None:
        cells, broken, quote = [], False, self.quote
        while True:
            if match := self._quoted.match(text, position):
                cells.append(match[1].replace(quote * 2, quote))
            elif not final and self._unfinished.match(text, position):
                return None
            elif match := self._escaped.match(text, position):
                cells.append(re.sub(rf"\\([{quote}\\])", r"\1", match[1]))
            elif match := self._undoubled.match(text, position):
                cells.append(match[1])
                self.strays += 1
            else:
                match = self._bare.match(text, position)
                assert match
                cell = match[0].strip(self.spaces)
                if cell.startswith(quote):
                    self.strays += 1
                    broken = broken or cell.count(quote) == 1
                cells.append(cell[2:-1] if _is_text_formula(cell) else cell)
            position = match.end()
            if text[position : position + 1] != self.delimiter:
                return cells, position, broken
            position += 1


def count_lines(text: str) -> int:
    """How many line ends a text has."""
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def _is_text_formula(cell: str) -> bool:
    """Exports write ="007" to keep Excel from dropping the zeros."""
    return len(cell) > 2 and cell.startswith('="') and cell.endswith('"') and cell.count('"') == 2


def usual_width(sizes: list[int]) -> int:
    """The width that accounts for most cells, so that a table outweighs its narrower titles and notes."""
    counts = Counter(sizes)
    return max(counts, key=lambda size: (counts[size] - 0.75) * min(size, 50) ** 0.5 + counts[size], default=0)


def before_notes(lines: list[Line]) -> list[Line]:
    """The lines that hold something, up to the notes under the table."""
    kept: list[Line] = []
    rows = 0  # Those since the last title. A line like `Ana;;` may be either, so it leaves the count alone.
    for line in lines:
        if filled := line.filled():
            if rows > 1 and len(filled) == 1 and NOTE.match(filled[0]) and filled[0][0] != "#":
                break
            is_title = len(line.cells) == 1 or line.cells[0].endswith(":")
            rows = 0 if is_title else rows + (line.extent() > 1)
            kept.append(line)
    return kept


def detect_dialect(
    text: str,
    *,
    delimiter: str | None = None,
    quote: str | Literal[False] | None = None,
    header: int | None = None,
    tidy: bool = True,
) -> Dialect:
    """The delimiter that gives the first lines the most even width. The options are a file source's settings."""
    detect_quote = quote is None
    quote = '"' if detect_quote else quote or ""
    if not delimiter:
        if header and header > 1:
            text = _LINE_END.split(text, header - 1)[-1]
        scores = {mark: _evenness(text, Dialect(mark, quote)) for mark in DELIMITERS if mark in text}
        delimiter = max(scores, key=scores.__getitem__) if any(scores.values()) else NO_DELIMITER
    if detect_quote and re.match(rf"'[^'\r\n]*'{re.escape(delimiter)}'", text):
        quote = "'"
    dialect = Dialect(delimiter, quote, tidy=tidy)
    if delimiter == NO_DELIMITER and text.startswith('"'):
        inside = [line.cells[0] for line in dialect.split(text, most=20).lines if line.cells[0]]
        for mark in DELIMITERS:
            inner = Dialect(mark, quote, tidy=tidy)
            widths = {len(line.cells) for line in inner.split("\n".join(inside)).lines}
            if len(inside) > 1 and len(widths) == 1 and min(widths) > 1 and f"{mark} " not in inside[0]:
                inner.wrapped = True
                return inner
    return dialect


def _evenness(text: str, dialect: Dialect) -> float:
    lines = [line for line in before_notes(dialect.split(text, most=100).lines) if not line.raw.startswith("# ")]
    width = usual_width([len(line.cells) for line in lines if len(line.cells) > 1])
    even = [line for line in lines if len(line.cells) == width]
    if not even or not any(line.extent() > 1 or dialect.delimiter != "\t" for line in even):
        return 0
    if len(lines[0].cells) == 1:
        # Either a title, or the header of a single column whose values hold the mark now and then.
        from_first = lines[lines.index(even[0]) :]
        if len(even) < 2 or sum(len(line.cells) > 1 for line in from_first) < 0.7 * len(from_first):
            return 0
    divided = [line for line in lines if len(line.cells) > 1]
    gaps = sum(len(line.cells) == 1 and even[0].number < line.number < even[-1].number for line in lines)
    score = max(_spanned(even), 0.8 * _spanned(divided)) - min(dialect.strays + gaps, len(even)) / 2
    if dialect.delimiter == ",":
        in_numbers = sum(not re.search(r"(?<!\d),(?!\d)|[^\d;\t|\s],|,\D", line.raw) for line in even)
        if len(lines[0].cells) == 1 and width == 2:
            if all(_COMMA_NUMBER.fullmatch(line.raw.strip()) for line in lines[1:]):
                return 0
            if lines[1] is even[0] and all(", " in line.raw for line in even) and not re.search(r"\d", text):
                return 0  # Silva, Ana
        score -= in_numbers * 0.1
    return float(score)


def _spanned(rows: list[Line]) -> int:
    """How many lines of the file. A count of rows would reward a wrong delimiter for cutting a cell at its breaks."""
    return sum(count_lines(row.raw) + 1 for row in rows)
