"""One sheet of a workbook, as lines of text that then go the way of a CSV file's."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from pilake.errors import ConfigError
from pilake.sources.base import Reject, Rows
from pilake.sources.cells import composed
from pilake.sources.file.body import table_parts
from pilake.sources.file.layout import HEAD_LINES, find_layout
from pilake.sources.file.reading import NATIVE, Reading
from pilake.sources.file.typed import typed_rows
from pilake.sources.lines import Line

SAVE_AGAIN = "Open it in a spreadsheet, and save it again as xlsx."


@dataclass(frozen=True)
class Sheet:
    title: str
    visible: bool
    rows: Callable[[], Iterator[tuple[int, list[str]]]]  # Each row's number from 1, and the text of its cells.


def choose_sheet(sheets: list[Sheet], reading: Reading) -> Sheet:
    """The one that `sheet` names, or else the first visible one that holds a table."""
    wanted = reading.settings.sheet
    if not sheets:
        raise reading.refuse("the workbook has no sheet with cells.", SAVE_AGAIN)
    if wanted is not None:
        named = [sheet for sheet in sheets if sheet.title == str(wanted)]
        named += [sheet for sheet in sheets if sheet.title.strip().casefold() == str(wanted).strip().casefold()]
        if named or (isinstance(wanted, int) and 1 <= wanted <= len(sheets)):
            return named[0] if named else sheets[int(wanted) - 1]
        raise ConfigError(f"{reading.name} has no sheet '{wanted}'.", f"Set `sheet` to one of {_titles(sheets)}.")
    sheets = [sheet for sheet in sheets if sheet.visible] or sheets
    if len(sheets) == 1:
        return sheets[0]
    filled = [[len(line.filled()) for line in islice(_lines(sheet), 50)] for sheet in sheets]
    used = [sheet for sheet, counts in zip(sheets, filled, strict=True) if any(counts)]
    tables = [sheet for sheet, counts in zip(sheets, filled, strict=True) if sum(count > 1 for count in counts) > 1]
    chosen, *others = tables or used or sheets[:1]
    if others:
        reading.warn(f"sheet '{chosen.title}' was read, and not {_titles(others)}. Set `sheet` to choose.")
    return chosen


def read_sheet(sheet: Sheet, reading: Reading) -> Iterator[Rows | Reject]:
    reading.found["sheet"] = sheet.title
    lines = _lines(sheet)
    head = list(islice(lines, HEAD_LINES + (reading.settings.header or 0)))
    width = max((line.extent() for line in head), default=0)
    reading.check_width(width)
    head = [_widened(line, width) for line in head]
    if layout := find_layout(head, reading):
        parts = chain(head[layout.start :], (_widened(line, width) for line in lines))
        yield from typed_rows(table_parts(parts, layout, reading), layout, reading)


def cell_text(value: Any, number_format: str = "", *, tidy: bool) -> str:
    if isinstance(value, str):
        value = value.replace("\0", "")
        return composed(value).strip(" ") if tidy else value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return _number(value, number_format)
    if isinstance(value, datetime):
        timed = value.time() != time() or "h" in number_format.lower()
        return value.isoformat(" ") if timed else value.date().isoformat()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' if value.days < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _titles(sheets: list[Sheet]) -> str:
    return ", ".join(f"'{sheet.title}'" for sheet in sheets)


def _lines(sheet: Sheet) -> Iterator[Line]:
    """The rows that hold something, and one blank line for each gap between them."""
    previous = 0
    for number, cells in sheet.rows():
        if any(cells):
            if number > previous + 1:
                yield Line(number - 1, [], "")
            yield Line(number, cells, "\t".join(cells).replace(NATIVE, ""))
            previous = number


def _widened(line: Line, width: int) -> Line:
    if len(line.cells) == width:
        return line
    cells = line.cells[: line.extent()]
    return line._replace(cells=cells + [""] * (width - len(cells)))


def _number(value: int | float, number_format: str) -> str:
    exact = Decimal(repr(value))
    if not exact.is_finite():
        return repr(value)
    if abs(exact.adjusted()) > 30:
        return f"{NATIVE}{value!r}"
    if value != int(value):
        return f"{NATIVE}{exact:f}"
    digits = str(int(exact))
    mask = _mask(number_format)
    if mask and value >= 0 and len(digits) <= mask.count("0"):
        padded = iter(digits.zfill(mask.count("0")))
        return "".join(next(padded) if sign == "0" else sign for sign in mask)
    return digits


@lru_cache(maxsize=256)
def _mask(number_format: str) -> str:
    """A format such as 00000-000, with which Excel shows the zeros that it has dropped from a CEP or a CPF."""
    if re.fullmatch(r'00(0|\\[-./]|"[-./]"|-)*', number_format):
        return re.sub(r'[\\"]', "", number_format)
    return ""
