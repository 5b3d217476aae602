"""One sheet of an xlsx workbook, as lines of text that then go the way of a CSV file's."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import chain, islice
from typing import IO, Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils.escape import unescape
from openpyxl.utils.exceptions import InvalidFileException
from openpyxl.worksheet._reader import WorkSheetParser

from pilake.errors import ConfigError
from pilake.sources.base import Reject, Rows
from pilake.sources.cells import composed
from pilake.sources.file import limits
from pilake.sources.file.body import table_parts
from pilake.sources.file.layout import HEAD_LINES, find_layout
from pilake.sources.file.reading import NATIVE, Reading
from pilake.sources.file.typed import typed_rows
from pilake.sources.lines import Line

_UNCOMPUTED = re.compile(rb"</f>(<v ?/>|<v></v>)?</c>")
_DAMAGED = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    InvalidFileException,
    SyntaxError,
    LookupError,
    ValueError,
    TypeError,
)


def read_workbook(file: IO[bytes], reading: Reading) -> Iterator[Rows | Reject]:
    archive = zipfile.ZipFile(file)
    held = [part for part in archive.infolist() if re.search(r"(?i)(strings|styles|workbook)\d*\.xml$", part.filename)]
    if sum(part.file_size for part in held) > limits.WORKBOOK_TEXT_BYTES:
        raise reading.refuse(
            f"its texts take more than the limit of {limits.WORKBOOK_TEXT_BYTES // limits.MIB} MiB.",
            "Save the sheet as CSV.",
        )
    with _explained(reading):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with closing(book):
        sheet = _choose_sheet(book, reading)
        reading.found["sheet"] = sheet.title
        lines = _lines(sheet, reading)
        head = list(islice(lines, HEAD_LINES + (reading.settings.header or 0)))
        width = max((line.extent() for line in head), default=0)
        reading.check_width(width)
        head = [_widened(line, width) for line in head]
        if layout := find_layout(head, reading):
            parts = chain(head[layout.start :], (_widened(line, width) for line in lines))
            yield from typed_rows(table_parts(parts, layout, reading), layout, reading)
        if _has_uncomputed_formulas(archive, sheet._worksheet_path):
            reading.warn("some formulas have no saved result, and are empty. Open it in a spreadsheet and save it.")


@contextmanager
def _explained(reading: Reading) -> Iterator[None]:
    try:
        with warnings.catch_warnings():  # about styles and extensions, which are not read
            warnings.simplefilter("ignore")
            yield
    except _DAMAGED as error:
        raise reading.refuse(
            f"the workbook is damaged ({type(error).__name__}).", "Open it in a spreadsheet, and save it again as xlsx."
        ) from None


def _choose_sheet(book: Any, reading: Reading) -> Any:
    wanted, sheets = reading.settings.sheet, book.worksheets
    if not sheets:
        raise reading.refuse(
            "the workbook has no sheet with cells.", "Open it in a spreadsheet, and save it again as xlsx."
        )
    if wanted is not None:
        named = [sheet for sheet in sheets if sheet.title == str(wanted)]
        named += [sheet for sheet in sheets if sheet.title.strip().casefold() == str(wanted).strip().casefold()]
        if named or (isinstance(wanted, int) and 1 <= wanted <= len(sheets)):
            return named[0] if named else sheets[int(wanted) - 1]
        raise ConfigError(f"{reading.name} has no sheet '{wanted}'.", f"Set `sheet` to one of {_titles(sheets)}.")
    sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    if len(sheets) == 1:
        return sheets[0]
    filled = [[len(line.filled()) for line in islice(_lines(sheet, reading), 50)] for sheet in sheets]
    used = [sheet for sheet, counts in zip(sheets, filled, strict=True) if any(counts)]
    tables = [sheet for sheet, counts in zip(sheets, filled, strict=True) if sum(count > 1 for count in counts) > 1]
    chosen, *others = tables or used or sheets[:1]
    if others:
        reading.warn(f"sheet '{chosen.title}' was read, and not {_titles(others)}. Set `sheet` to choose.")
    return chosen


def _titles(sheets: list[Any]) -> str:
    return ", ".join(f"'{sheet.title}'" for sheet in sheets)


def _lines(sheet: Any, reading: Reading) -> Iterator[Line]:
    """The rows that hold something, and one blank line for each gap between them.

    The library's own iterator trusts the size that the sheet declares, which many programs get wrong, and keeps
    every row's height in memory. So this uses the parser beneath it.
    """
    book, previous = sheet.parent, 0
    formats = {"date_formats": book._date_formats, "timedelta_formats": book._timedelta_formats}
    with sheet._get_source() as xml:
        parser = WorkSheetParser(xml, sheet._shared_strings, data_only=True, epoch=book.epoch, **formats)
        rows = parser.parse()
        while True:
            with _explained(reading):
                batch = [(number, _cells(sheet, row, reading.settings.tidy)) for number, row in islice(rows, 50)]
            if not batch:
                return
            parser.row_dimensions.clear()
            for number, cells in batch:
                if any(cells):
                    if number > previous + 1:
                        yield Line(number - 1, [], "")
                    yield Line(number, cells, "\t".join(cells).replace(NATIVE, ""))
                    previous = number


def _cells(sheet: Any, row: list[dict[str, Any]], tidy: bool) -> list[str]:
    filled = {cell["column"]: _text(ReadOnlyCell(sheet, **cell), tidy) for cell in row if cell["value"] is not None}
    return [filled.get(column, "") for column in range(1, max(filled, default=0) + 1)]


def _widened(line: Line, width: int) -> Line:
    cells = line.cells[: line.extent()]
    return line._replace(cells=cells + [""] * (width - len(cells)))


def _text(cell: Any, tidy: bool) -> str:
    value = cell.value
    if isinstance(value, str):
        value = (unescape(value) if "_x0" in value else value).replace("\0", "")
        return composed(value).strip(" ") if tidy else value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return _number(value, cell.number_format)
    if isinstance(value, datetime):
        timed = value.time() != time() or "h" in cell.number_format.lower()
        return value.isoformat(" ") if timed else value.date().isoformat()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' if value.days < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return value.isoformat() if isinstance(value, date | time) else str(value)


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


def _has_uncomputed_formulas(archive: zipfile.ZipFile, path: str) -> bool:
    """A program that writes formulas does not work them out, and the reader sees only empty cells."""
    with archive.open(path) as xml:
        while piece := xml.read(1 << 20):
            if any(
                b't="str"' not in piece[piece.rfind(b"<c ", 0, at.start()) : at.start()]
                for at in _UNCOMPUTED.finditer(piece)
            ):
                return True
    return False
