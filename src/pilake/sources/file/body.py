"""The lines under a header, sorted into rows, rejects, and the notes under the table."""

import re
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from pilake.sources.base import Reject
from pilake.sources.cells import NOTE, TOTAL
from pilake.sources.file.head import kind_of
from pilake.sources.file.reading import Layout, Reading
from pilake.sources.lines import Line

NOTE_LINES = 150  # how far from the end the notes may start
_BATCH_CELLS = 300_000
_LINE_CELLS = 5  # what a line itself costs in memory
_BATCH_TEXT = 4 << 20
_SURELY_NOTE = re.compile(r"((fonte|source|not[ae]|obs)s?|observa\w+)\b|#|```", re.IGNORECASE)


def table_parts(parts: Iterable[Line | pa.Table], layout: Layout, reading: Reading) -> Iterator[pa.Table | Reject]:
    """Tables of text. A table among `parts` is a stretch of well-formed rows, and the last lines are not in one."""
    body = _Body(layout, reading)
    lines: list[Line] = []
    cells = size = 0
    for part in parts:
        if isinstance(part, pa.Table):
            yield from body.from_lines(lines)
            yield body.from_table(part)
            lines, cells, size = [], 0, 0
            continue
        if not any(part.cells) and lines and not any(lines[-1].cells):
            continue  # a sheet may end in thousands of blank rows, after the notes
        lines.append(part)
        cells, size = cells + len(layout.names) + _LINE_CELLS, size + len(part.raw)
        if cells > _BATCH_CELLS or size > _BATCH_TEXT:
            kept = NOTE_LINES if len(lines) > 2 * NOTE_LINES else len(lines) // 2
            yield from body.from_lines(lines[: len(lines) - kept])
            lines, cells, size = lines[len(lines) - kept :], 0, 0
    lines = body.without_notes(lines)
    body.mention_bare_total([line for line in lines[-NOTE_LINES:] if line.filled()])
    yield from body.from_lines(lines)


class _Body:
    def __init__(self, layout: Layout, reading: Reading) -> None:
        self._layout, self._reading = layout, reading
        self._width = len(layout.names)
        self._header = (layout.header + [""] * self._width)[: self._width] if layout.header else None

    def from_lines(self, lines: list[Line]) -> Iterator[pa.Table | Reject]:
        rows = []
        for line in lines:
            cells = line.cells
            if not any(map(str.strip, cells)):
                continue
            if len(cells) != self._width or line.broken:
                if fault := self._fault(line):
                    yield Reject(self._reading.name, line.number, fault, line.raw.encode())
                    continue
                cells = (cells + [""] * self._width)[: self._width]
            if self._is_header(cells):
                self._skipped_headers(1)
                continue
            if TOTAL.fullmatch(cells[0] or next(filter(None, cells))) and self._layout.typed:
                self._total_seen()
            rows.append(cells)
        if rows:
            yield self._layout.table(rows)

    def from_table(self, table: pa.Table) -> pa.Table:
        if all(column.null_count for column in table.columns):
            filled = table.column(0).is_valid()
            for column in table.columns[1:]:
                filled = pc.or_(filled, column.is_valid())
            table = table.filter(filled)
        if self._header and self._width > 1:
            last = max(position for position, name in enumerate(self._header) if name)
            suspects = pc.indices_nonzero(pc.equal(table.column(last), self._header[last])).to_pylist()
            repeats = [row for row in suspects if self._is_header([c[row].as_py() or "" for c in table.columns])]
            if repeats:
                self._skipped_headers(len(repeats))
                table = table.take(pa.array(sorted(set(range(table.num_rows)) - set(repeats)), pa.int64()))
        return table

    def without_notes(self, lines: list[Line]) -> list[Line]:
        """Notes start at a line that reads as one, and no row of the table comes after it."""
        first = len(lines)
        while first > max(0, len(lines) - NOTE_LINES) and not self._is_row(lines[first - 1]):
            first -= 1
        for index in range(first, len(lines)):
            if self._starts_notes(lines[index], after_blank=index > 0 and not any(lines[index - 1].cells)):
                notes = [line for line in lines[index:] if line.filled()]
                # What has the look of another table is kept, among the rejects.
                others = [line for line in notes if _is_tabular(line) and not self._is_credit(line)]
                if not _SURELY_NOTE.match(notes[0].filled()[0]):
                    if any(map(self._is_keyed, notes)):
                        continue
                    self._reading.warn(f"from line {notes[0].number} on, the text was taken for notes and left out.")
                self._reading.report.count("title and note lines", len(notes) - len(others))
                self._reading.found["notes"] = f"from line {lines[index].number}"
                return lines[:index] + others
        return lines

    def mention_bare_total(self, lines: list[Line]) -> None:
        if len(lines) > 2 and all(line.cells[0] for line in lines[:-1]) and not lines[-1].cells[0]:
            kinds = set(map(kind_of, lines[-1].filled()))
            if kinds == {"number"}:
                self._reading.warn("its last row has only numbers, and may be a total. It was loaded like any other.")

    def _fault(self, line: Line) -> str:
        if line.broken:
            return "A quote is opened and not closed. If quotes are ordinary characters here, set `quote: false`."
        if not self._layout.fits(line):
            return f"The row has {len(line.cells)} field(s), and the table has {self._width} columns."
        return ""

    def _is_header(self, cells: list[str]) -> bool:
        """Files that were joined, and reports with pages, repeat it."""
        if not self._header or self._width == 1 or cells[-1] != self._header[-1]:
            return False
        return [cells[0].lstrip("\ufeff").strip('"'), *cells[1:]] == self._header

    def _is_row(self, line: Line) -> bool:
        filled = line.filled()
        if self._fault(line) or len(filled) < 2:
            return False
        if _is_split_note(line) or self._is_credit(line):
            return False
        return len(filled) > 2 or not self._layout.typed or any(kind_of(cell) != "word" for cell in filled[1:])

    def _is_keyed(self, line: Line) -> bool:
        """As in `4;Ana;`, which is a row unless it stands in a legend."""
        typed = [cell for position, cell in enumerate(line.cells) if position in self._layout.typed]
        return not self._fault(line) and len(line.filled()) > 1 and bool({"number", "date"} & set(map(kind_of, typed)))

    def _is_credit(self, line: Line) -> bool:
        """As in `Fonte;IBGE;FGV`, with which the Banco Central says where each column of numbers comes from."""
        label, *rest = line.cells
        if label.lower() not in ("fonte", "source") or set(map(kind_of, filter(None, rest))) != {"word"}:
            return False
        return all(position in self._layout.typed for position, cell in enumerate(rest, 1) if cell)

    def _starts_notes(self, line: Line, *, after_blank: bool) -> bool:
        filled = line.filled()
        if not filled:
            return False
        if _is_split_note(line) or self._is_credit(line):
            return True
        if NOTE.match(filled[0]) and (self._fault(line) or (len(filled) == 1 and self._width > 1)):
            return True
        if len(filled) > 1 or kind_of(filled[0]) != "word" or line.broken or self._width == 1:
            return False
        words = len(filled[0].split())
        misplaced = line.cells.index(filled[0]) in self._layout.typed
        if self._fault(line):
            return after_blank or words > 3 or (misplaced and words > 1)
        return (misplaced and words > 1) or (after_blank and words > 3)

    def _skipped_headers(self, count: int) -> None:
        self._reading.report.count("repeated headers", count)

    def _total_seen(self) -> None:
        self._reading.warn("it has a Total row, which was loaded like any other. Leave it out when you add up.")


def _is_split_note(line: Line) -> bool:
    """As in `Fonte:;IBGE`, or a sentence whose own punctuation gives it as many fields as a row."""
    label, *rest = line.filled()
    if not (rest and ":" in label and NOTE.match(label)):
        return False
    if len(rest) == 1 and label.endswith(":"):
        return kind_of(rest[0]) != "number"
    return not re.search(r"[,;](?! )|[\t|]", line.raw.rstrip(",;")) and "word" in map(kind_of, rest)


def _is_tabular(line: Line) -> bool:
    filled = line.filled()
    return len(filled) > 1 and (len(filled) > 2 or kind_of(filled[1]) == "number") and not _is_split_note(line)
