"""Where a table starts among the first lines of a file or sheet, and what its columns are called."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

import pyarrow as pa

from pilake.lake.names import plain_name
from pilake.sources.file.cells import NULLS, SIGN
from pilake.sources.file.dates import parse_moment
from pilake.sources.file.lines import Line, before_notes, usual_width
from pilake.sources.file.numbers import parse_number
from pilake.sources.file.reading import NATIVE, Reading

HEAD_LINES = 200
_YEAR = re.compile(r"(1[89]|2[01])\d\d")


@dataclass
class Layout:
    names: list[str]  # distinct
    start: int  # how many of the lines come before the first row
    header: list[str] = field(default_factory=list)  # as written; empty if there is none
    unnamed: set[str] = field(default_factory=set)
    typed: set[int] = field(default_factory=set)  # positions that hold numbers or dates
    needed: int = 0  # the fewest cells that a row may have

    def table(self, rows: list[list[str]]) -> pa.Table:
        """Text columns from rows that are as wide as the names."""
        columns = zip(*rows, strict=True) if rows else [()] * len(self.names)
        return pa.table([pa.array([cell or None for cell in cells], pa.string()) for cells in columns], self.names)


def kind_of(cell: str) -> str:
    """`number`, `date`, `word`, or nothing."""
    if cell.strip().lower() in NULLS or SIGN.fullmatch(cell):
        return ""
    return "number" if parse_number(cell) else "date" if parse_moment(cell) else "word"


def find_layout(lines: list[Line], reading: Reading) -> Layout | None:
    """None if the lines hold nothing."""
    header = reading.settings.header
    reading.check_width(max((line.extent() for line in lines), default=0))
    if not any(line.filled() for line in lines):
        return None
    if header is not None and header is not False:
        start = next((index for index, line in enumerate(lines) if line.number == header and line.filled()), None)
        if start is None:
            raise reading.refuse("there are no column names here.", "Correct `header`, or leave it out.", header)
        return _with_header(lines, [lines[start]], _Head(lines[start:]), reading)
    head = _Head(lines)
    top = head.rows[0] if header is False and len(head.rows[0].cells) > 1 else head.first_row()
    headers = [] if header is False else head.header_rows(top)
    if not headers and header is None:
        reading.warn(
            f"line {top.number} looks like data, so there is no header. If it is one, set `header: {top.number}`."
        )
    _mention_titles(lines[: lines.index(headers[0] if headers else top)], reading)
    return _with_header(lines, headers, head, reading) if headers else _without_header(lines, top, head, reading)


class _Head:
    """The first lines that hold something, and what is usual among them."""

    def __init__(self, lines: list[Line]) -> None:
        self._blank_after = {above.number for above, line in pairwise(lines) if not line.filled()}
        rows = before_notes(lines)
        self.rows = [line for line in rows if not (line.cells[0].startswith("#") and line.extent() == 1)] or rows
        plain = [line for line in self.rows if not _is_label(line)] or self.rows
        self.width = usual_width([len(line.cells) for line in plain if len(line.cells) > 1]) or 1
        self.fill = usual_width([len(line.filled()) for line in plain if len(line.cells) == self.width])
        self._kinds: dict[int, list[str]] = {}

    def kinds(self, line: Line) -> list[str]:
        if line.number not in self._kinds:
            self._kinds[line.number] = [kind_of(cell) for cell in line.cells] + [""] * (self.width - len(line.cells))
        return self._kinds[line.number]

    def below(self, line: Line) -> list[Line]:
        return [row for row in self.rows if row.number > line.number]

    def typed_below(self, line: Line) -> dict[int, str]:
        """The positions at which most rows under this one hold a number or a date."""
        rows = [self.kinds(row) for row in self.below(line) if len(row.cells) >= self.width - 1][:25]
        typed = {}
        for position in range(self.width):
            counts = Counter(kinds[position] for kinds in rows if kinds[position])
            kind = max(("number", "date"), key=counts.__getitem__)
            if counts[kind] and counts[kind] >= counts["word"]:
                typed[position] = kind
        return typed

    def first_row(self) -> Line:
        """The first line that belongs to the table."""
        candidates = [line for line in self.rows if self._spans(line)] or self.rows
        first = candidates[0]
        for line, following in pairwise(candidates[:30]):
            if len(line.filled()) >= self.fill and line.number not in self._blank_after and len(line.filled()) > 2:
                break
            weak = (
                len(first.filled()) < self.fill
                or "word" not in self.kinds(first)[1:]
                or line.number in self._blank_after
            )
            if (
                weak
                and not self._is_group(line, following)
                and self._names_columns(following)
                and not self._names_columns(first)
            ):
                return following
        return first

    def header_rows(self, top: Line) -> list[Line]:
        """No lines if the first is data, and several if the names are in tiers."""
        if self._is_data(top):
            return []
        headers = [top]
        for line in self.below(top)[:3]:
            if not self._is_group(headers[-1], line):
                break
            headers.append(line)
        return headers

    def _spans(self, line: Line) -> bool:
        filled = len(line.filled())
        if self.fill == 1 and self.width > 1:
            return len(line.cells) == self.width
        if _is_label(line) or (
            len(line.cells) < self.width and filled < self.fill and len(line.cells) != self.width - 1
        ):
            return False
        if filled == 1 and self.fill == 2:  # as pandas writes a series: ,value
            return (
                not line.cells[0]
                and line.extent() == self.width
                and len(self.below(line)) > 0
                and not self._names_columns(self.below(line)[0])
            )
        return filled >= min(2, self.fill) and (
            filled * 2 >= self.fill or line.extent() >= self.fill or self._heads_data(line)
        )

    def _heads_data(self, line: Line) -> bool:
        below = self.below(line)
        return bool(below) and self._is_data(below[0]) and len(line.cells) >= self.width

    def _names_columns(self, line: Line, *, years: bool = False) -> bool:
        """Whether a line has a word above every column of numbers or dates, and no value of its own."""
        typed, kinds = self.typed_below(line), self.kinds(line)
        if years:
            kinds = ["word" if _YEAR.fullmatch(cell) else kind for cell, kind in zip(line.cells, kinds, strict=False)]
        named = [position for position in typed if kinds[position : position + 1] == ["word"]]
        enough = len(named) >= len(typed) - (0 in typed and not line.cells[0]) or (
            years and len(named) * 2 > len(typed)
        )
        return bool(named) and enough and not {"number", "date"} & set(kinds)

    def _is_group(self, upper: Line, lower: Line) -> bool:
        """Whether `upper` only groups the names in `lower`."""
        names = upper.cells[: max(upper.extent(), lower.extent())]
        repeats_first = bool(upper.cells[0]) and upper.cells[0] == lower.cells[0]
        gaps = any(below and not above for above, below in zip([*names, *[""] * self.width], lower.cells, strict=False))
        repeats = any(one and one == other for one, other in pairwise(names))
        if upper.number in self._blank_after or not (repeats_first or gaps or repeats) or self._is_data(upper):
            return False
        if not self.typed_below(lower):
            return (
                gaps and len(upper.filled()) * 2 <= len(lower.filled()) and len(set(lower.filled())) == lower.extent()
            )
        return self._names_columns(lower, years=repeats_first or not self._years_below(lower))

    def _years_below(self, line: Line) -> bool:
        positions = [position for position, cell in enumerate(line.cells) if _YEAR.fullmatch(cell)]
        below = self.below(line)[:10]
        return bool(positions and below) and all(
            _YEAR.fullmatch(cell) for row in below for at in positions for cell in row.cells[at : at + 1] if cell
        )

    def _is_data(self, line: Line) -> bool:
        """Whether a line has values where the rows below do. Years and counting numbers are names."""
        typed, kinds = self.typed_below(line), self.kinds(line)
        seen = [(kinds[position], kind) for position, kind in typed.items() if kinds[position]]
        if not self.below(line):
            seen = [(kind, kind) for kind in kinds if kind in ("number", "date")]
        if sum(own == usual for own, usual in seen) <= 0.7 * len(seen):
            return False
        values = [cell for cell, kind in zip(line.cells, kinds, strict=False) if kind in ("number", "date")]
        if not all(cell.isascii() and cell.isdigit() and len(cell) < 9 for cell in values):
            return True
        if all(map(_YEAR.fullmatch, values)):
            return self._years_below(line)
        steps = {int(after) - int(before) for before, after in pairwise(values)}
        return not (len(steps) == 1 and min(steps) > 0 and (len(values) > 2 or steps == {1}))


def _is_label(line: Line) -> bool:
    """As in `Station:;Brasília`."""
    return line.cells[0].endswith(":") and len(line.filled()) <= 2 and not line.filled()[-1].endswith(":")


def _mention_titles(lines: list[Line], reading: Reading) -> None:
    titles = [line for line in lines if line.filled()]
    if titles:
        reading.report.count("title and note lines", len(titles))
    if any(len(line.filled()) > 1 and not _is_label(line) for line in titles):
        reading.warn(f"lines 1 to {lines[-1].number} were taken for titles. If they are not, set `header`.")


def _with_header(lines: list[Line], headers: list[Line], head: _Head, reading: Reading) -> Layout:
    last = headers[-1]
    reading.found["header"] = str(last.number)
    body = [line for line in head.below(last) if not line.broken]
    width = max(len(line.cells) for line in headers)
    if body and sum(len(line.cells) == head.width for line in body) >= max(2, 0.9 * len(body)):
        width = max(width, head.width)
        if head.width > len(last.cells) and any(line.extent() > len(last.cells) for line in body):
            reading.warn("the rows have more fields than the header has names. Check that the columns line up.")
    written = _joined([[_tidy(cell) for cell in line.cells] + [""] * (width - len(line.cells)) for line in headers])
    if any(kind_of(name) == "number" and not _YEAR.fullmatch(name) for name in written) and not reading.settings.header:
        reading.warn(f"line {last.number} was taken for the header. If it is data, set `header: false`.")
    names = _distinct(written)
    unnamed = {name for name, given in zip(names, written, strict=True) if not given}
    needed = max(position for position, name in enumerate(written, 1) if name or position == 1)
    layout = Layout(names, lines.index(last) + 1, last.cells, unnamed, set(head.typed_below(last)), needed)
    _allow_short_rows(layout, body, reading)
    return layout


def _without_header(lines: list[Line], top: Line, head: _Head, reading: Reading) -> Layout:
    reading.found["header"] = "false"
    given = list(reading.settings.columns)
    reach = max(line.extent() for line in head.rows if len(line.cells) == head.width or line is top)
    if all(re.fullmatch(r"column_\d+", name) for name in given):
        given = []
    if given and not reach <= len(given) <= head.width:
        if reading.settings.header is False:
            raise reading.refuse(
                f"the rows have {head.width} fields, and `columns` names {len(given)}.",
                "With `header: false`, list every column in order.",
            )
        given = []
    names = _distinct(given + [""] * (head.width - len(given)))
    return Layout(
        names, lines.index(top), [], set(names[len(given) :]), set(head.typed_below(top)), len(given) or head.width
    )


def _allow_short_rows(layout: Layout, body: list[Line], reading: Reading) -> None:
    """Excel and others leave out the delimiters after a row's last value. A row cut by a line break looks alike."""
    short = [line for line in body if layout.needed / 2 <= len(line.cells) < layout.needed and line.extent() > 1]
    halves = sum(len(one.cells) + len(other.cells) - 1 == len(layout.names) for one, other in pairwise(body))
    if len(short) >= 3 and len(short) * 10 >= len(body) and not halves:
        layout.needed = min(len(line.cells) for line in short)
        reading.warn("many rows have fewer fields than the header. Their last columns were left empty.")


def _tidy(name: str) -> str:
    return " ".join(name.replace("\ufeff", "").removeprefix(NATIVE).split())


def _joined(tiers: list[list[str]]) -> list[str]:
    """The lowest tier's names, with their group's name in front where they would repeat."""
    names = tiers[-1]
    for tier in reversed(tiers[:-1]):
        counts, group, joined = Counter(names), "", []
        for above, name in zip(tier, names, strict=True):
            group = above or group
            joined.append(f"{group} {name}".strip() if name and counts[name] > 1 and group != name else name or above)
        names = joined
    return names


def _distinct(written: list[str]) -> list[str]:
    names: dict[str, None] = {}
    taken = {plain_name(name) or name for name in written}
    for position, given in enumerate(written, 1):
        name, number = given or f"column_{position}", 1
        while name in names or (name != given and (plain_name(name) or name) in taken):
            number += 1
            name = f"{given or f'column_{position}'}_{number}"
        names[name] = None
    return list(names)
