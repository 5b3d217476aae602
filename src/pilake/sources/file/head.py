"""Tells titles, header and data apart among the first lines of a file or sheet."""

import re
from collections import Counter
from itertools import islice, pairwise, takewhile

from pilake.sources.cells import NULLS, SIGN
from pilake.sources.file.dates import parse_moment
from pilake.sources.file.numbers import parse_number
from pilake.sources.lines import Line, before_notes, usual_width

YEAR = re.compile(r"(1[89]|2[01])\d\d")


def kind_of(cell: str) -> str:
    """`number`, `date`, `word`, or nothing."""
    if cell.strip().lower() in NULLS or SIGN.fullmatch(cell):
        return ""
    return "number" if parse_number(cell) else "date" if parse_moment(cell) else "word"


class Head:
    """The first lines that hold something, and what is usual among them."""

    def __init__(self, lines: list[Line]) -> None:
        self._blank_after = {above.number for above, line in pairwise(lines) if not line.filled()}
        rows = before_notes(lines)
        self.rows = [line for line, after in zip(rows, [*rows[1:], None], strict=True) if not _is_comment(line, after)]
        self.rows = self.rows or rows
        plain = [line for line in self.rows if not is_label(line)] or self.rows
        self.width = usual_width([len(line.cells) for line in plain if len(line.cells) > 1]) or 1
        fills = [len(line.filled()) for line in plain if len(line.cells) == self.width]
        self.fill = usual_width([fill for fill in fills if fill > 1]) if max(fills[:10], default=0) > 1 else 1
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
        """The first line that belongs to the table. One that may be a title yields only to a plain header."""
        candidates = list(islice(filter(self._spans, self.rows), 30)) or self.rows
        first = candidates[0]
        dated = any(kind in ("number", "date") and not YEAR.fullmatch(cell) for cell, kind in self._cells(first))
        doubtful = dated or len(first.filled()) < self.fill or first.number in self._blank_after
        for line, following in pairwise(candidates):
            apart = line.number in self._blank_after
            if len(line.filled()) >= max(3, self.fill) and not apart:
                break
            if not self._has_values(following):
                prose = line is first and ", " in first.raw and ", " not in following.raw and self._has_values(first)
                if prose or (apart and first.extent() < following.extent() == len(following.filled())):
                    return following
            if self._names_columns(following):
                if apart and line is not first and not self._has_values(line):
                    return following
                grouped = line is first and self._is_group(line, following)
                if doubtful and not grouped and not self._names_columns(first):
                    return following
        return first

    def header_rows(self, top: Line) -> list[Line]:
        """No lines if the first is data, and several if the names are in tiers."""
        if self._is_data(top):
            return []
        headers = [top]
        tiers = self._tiers_below(top)
        for line in self.below(top)[: max(3, len(tiers))]:
            if line not in tiers and not self._is_group(headers[-1], line):
                break
            headers.append(line)
        return headers

    def could_be_header(self, line: Line, above: Line) -> bool:
        """Under a header, such a line may be a row with words for values, or the names under a row of groups."""
        if self.width == 1 or set(self.kinds(line)) != {"word"}:
            return False
        return self._names_columns(line) or (_repeats(above.cells) and len(set(line.cells)) == self.width)

    def _cells(self, line: Line) -> list[tuple[str, str]]:
        return list(zip(line.cells, self.kinds(line), strict=False))

    def _has_values(self, line: Line) -> bool:
        return bool({"number", "date"} & set(self.kinds(line)))

    def _spans(self, line: Line) -> bool:
        """Whether a line is wide enough to be part of the table."""
        filled, size = len(line.filled()), len(line.cells)
        if self.fill == 1:
            return size == self.width or self.width == 1
        if is_label(line) or (size < self.width - 1 and filled < self.fill):
            return False
        if filled > 1 and (filled * 2 >= self.fill or line.extent() >= self.fill):
            return True
        # A header with few names, which only the values directly under it tell from a title.
        below = self.below(line)
        return (
            size >= self.width
            and bool(below)
            and line.number not in self._blank_after
            and self._is_data(below[0], strictly=False)
            and not any(len(row.filled()) >= self.fill and self._names_columns(row) for row in below[1:4])
        )

    def _tiers_below(self, top: Line) -> list[Line]:
        """Where the first columns' names are merged downward, the lines that name only the columns of numbers.

        A single line of words is not among them, since it may give the units.
        """
        below = self.below(top)
        tiers = list(takewhile(lambda line: not line.cells[0], below[:6]))
        rows = below[len(tiers) :]
        if not (tiers and rows and top.cells[0] and all(row.cells[0] for row in rows[:3])):
            return []
        typed = self.typed_below(tiers[-1])

        def names_numbers(line: Line) -> bool:
            cells = [(at in typed, cell, kind) for at, (cell, kind) in enumerate(self._cells(line)) if cell]
            named = all(above and (kind == "word" or YEAR.fullmatch(cell)) for above, cell, kind in cells)
            return named and not self._years_below(line)

        tiers = list(takewhile(names_numbers, tiers))
        return tiers if len(tiers) > 1 or any(map(self._has_values, tiers)) else []

    def _names_columns(self, line: Line, *, years: bool = False) -> bool:
        """Whether a line has a word above every column of numbers or dates, and no value of its own."""
        typed = self.typed_below(line)
        kinds = [
            "word" if cell.isalpha() or (years and YEAR.fullmatch(cell)) else kind  # here, x is a name
            for cell, kind in self._cells(line)
        ]
        named = [position for position in typed if kinds[position : position + 1] == ["word"]]
        enough = len(named) >= len(typed) - (0 in typed and not line.cells[0]) or (
            years and len(named) * 2 > len(typed)
        )
        return bool(named) and enough and not {"number", "date"} & set(kinds)

    def _is_group(self, upper: Line, lower: Line) -> bool:
        """Whether `upper` only groups the names in `lower`."""
        names = upper.cells[: max(upper.extent(), lower.extent())]
        pairs = zip(upper.cells, lower.cells, strict=False)
        shares = any(above and above.strip().lower() == below.strip().lower() for above, below in pairs)
        gaps = any(below and not above for above, below in zip([*names, *[""] * self.width], lower.cells, strict=False))
        if upper.number in self._blank_after or not (shares or gaps or _repeats(names)) or self._is_data(upper):
            return False
        if not self.typed_below(lower):
            return (
                gaps and len(upper.filled()) * 2 <= len(lower.filled()) and len(set(lower.filled())) == lower.extent()
            )
        return self._names_columns(lower, years=shares or not self._years_below(lower))

    def _years_below(self, line: Line) -> bool:
        positions = [position for position, cell in enumerate(line.cells) if YEAR.fullmatch(cell)]
        below = self.below(line)[:10]
        return bool(positions and below) and all(
            YEAR.fullmatch(cell) for row in below for at in positions for cell in row.cells[at : at + 1] if cell
        )

    def _is_data(self, line: Line, *, strictly: bool = True) -> bool:
        """Whether a line has values where the rows below do. Years, and `strictly` counting numbers, are names."""
        typed, kinds = self.typed_below(line), self.kinds(line)
        seen = [(kinds[position], kind) for position, kind in typed.items() if kinds[position]]
        if not self.below(line):
            seen = [(kind, kind) for kind in kinds if kind in ("number", "date")]
        if sum(own == usual for own, usual in seen) <= 0.7 * len(seen):
            return False
        values = [cell for cell, kind in zip(line.cells, kinds, strict=False) if kind in ("number", "date")]
        if not all(cell.isascii() and cell.isdigit() and len(cell) < 9 for cell in values):
            return True
        if all(map(YEAR.fullmatch, values)):
            return self._years_below(line)
        if not strictly or len(values) < 2:
            return True
        under = [cell for row in self.below(line)[:10] for at in typed for cell in row.cells[at : at + 1] if cell]
        if len(under) > 3 and not any(cell.lstrip("-").isdigit() for cell in under):
            return False
        steps = {int(after) - int(before) for before, after in pairwise(values)}
        return not (len(steps) == 1 and min(steps) > 0 and (len(values) > 2 or steps == {1}))


def _repeats(names: list[str]) -> bool:
    """As where a merged cell was written into each of its columns."""
    return any(one and one == other for one, other in pairwise(names))


def _is_comment(line: Line, after: Line | None) -> bool:
    """Some programs write the header itself as a comment, directly above the numbers."""
    if not line.cells[0].startswith("# ") or line.extent() == 1:
        return line.cells[0].startswith("#") and line.extent() == 1
    return not (after and len(after.cells) == len(line.cells) and "number" in map(kind_of, after.cells))


def is_label(line: Line) -> bool:
    """As in `Station:;Brasília`."""
    return line.cells[0].endswith(":") and len(line.filled()) <= 2 and not line.filled()[-1].endswith(":")
