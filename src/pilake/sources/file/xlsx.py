"""xlsx workbooks, through openpyxl, which streams a sheet and gives the format that each number is shown in."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from itertools import islice
from typing import IO, Any

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.utils.exceptions import InvalidFileException
from openpyxl.worksheet._reader import WorkSheetParser
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from pilake.sources.base import Reject, Rows
from pilake.sources.file import limits
from pilake.sources.file.reading import Reading
from pilake.sources.file.sheets import SAVE_AGAIN, Sheet, cell_text, choose_sheet, read_sheet

_NO_RESULT = re.compile(rb"</f>(<v ?/>|<v></v>)?</c>")
_CALCULATES_ON_OPENING = re.compile(rb"""fullCalcOnLoad=["'](1|true)|calcCompleted=["'](0|false)""")
_ITEM, _RUN, _TEXT = (f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("si", "r", "t"))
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
    parts = zipfile.ZipFile(file).infolist()
    held = [part for part in parts if re.search(r"(?i)(strings|styles|workbook)\d*\.xml$", part.filename)]
    if sum(part.file_size for part in held) > limits.WORKBOOK_BYTES:
        raise reading.refuse(
            f"its texts take more than the limit of {limits.WORKBOOK_BYTES // limits.MIB} MiB.",
            "Save the sheet as CSV.",
        )
    with _explained(reading):
        reader = _Reader(file, read_only=True, data_only=True, keep_links=False)
        reader.read()
    with closing(reader.wb) as book:
        sheets = [
            Sheet(one.title, one.sheet_state == "visible", partial(_rows, one, reading)) for one in book.worksheets
        ]
        sheet = choose_sheet(sheets, reading)
        yield from read_sheet(sheet, reading)
        _mention_formulas(reader, book[sheet.title], reading)


class _Reader(ExcelReader):
    def read_strings(self) -> None:
        """Keep the shared texts as they are stored. The library undoes one escape, and so makes others out of text."""
        if (part := self.package.find(SHARED_STRINGS)) is None:
            return
        with self.archive.open(part.PartName[1:]) as xml:
            for _, node in iterparse(xml):
                if node.tag == _ITEM:
                    runs = [node, *node.findall(_RUN)]
                    self.shared_strings.append("".join(run.findtext(_TEXT) or "" for run in runs))
                    node.clear()


@contextmanager
def _explained(reading: Reading) -> Iterator[None]:
    try:
        with warnings.catch_warnings():  # They are about styles and extensions, which are not read.
            warnings.simplefilter("ignore")
            yield
    except _DAMAGED as error:
        raise reading.refuse(f"the workbook is damaged ({type(error).__name__}).", SAVE_AGAIN) from None


def _rows(sheet: Any, reading: Reading) -> Iterator[tuple[int, list[str]]]:
    """The library's own iterator trusts the size that the sheet declares, which many programs get wrong, and keeps
    every row's height in memory. So this uses the parser beneath it."""
    book = sheet.parent
    formats = {"date_formats": book._date_formats, "timedelta_formats": book._timedelta_formats}
    format_of = cache(lambda style: ReadOnlyCell(sheet, 1, 1, None, style_id=style).number_format)
    with sheet._get_source() as xml:
        parser = WorkSheetParser(xml, sheet._shared_strings, data_only=True, epoch=book.epoch, **formats)
        rows = parser.parse()
        while True:
            with _explained(reading):
                batch = [(number, _cells(row, format_of, reading.settings.tidy)) for number, row in islice(rows, 50)]
            if not batch:
                return
            parser.row_dimensions.clear()
            yield from batch


def _cells(row: list[dict[str, Any]], format_of: Callable[[int], str], tidy: bool) -> list[str]:
    filled = {cell["column"]: _text(cell, format_of, tidy) for cell in row if cell["value"] is not None}
    return [filled.get(column, "") for column in range(1, max(filled, default=0) + 1)]


def _text(cell: dict[str, Any], format_of: Callable[[int], str], tidy: bool) -> str:
    value = cell["value"]
    if isinstance(value, str):
        return cell_text(unescape(value) if "_x0" in value else value, tidy=tidy)
    return cell_text(value, format_of(cell["style_id"]), tidy=tidy)


def _mention_formulas(reader: _Reader, sheet: Any, reading: Reading) -> None:
    """A program that writes formulas does not work them out. It saves no result, or a zero in its place."""
    stale = _CALCULATES_ON_OPENING.search(reader.archive.read(reader.parser.workbook_part_name))
    with sheet._get_source() as xml:
        while piece := xml.read(1 << 20):
            cells = (piece[piece.rfind(b"<c ", 0, at.start()) : at.start()] for at in _NO_RESULT.finditer(piece))
            if any(b't="str"' not in cell for cell in cells):
                reading.warn("some formulas have no saved result, and are empty. Open it in a spreadsheet and save it.")
                return
            if stale and (b"</f>" in piece or b":f>" in piece):
                reading.warn(
                    "the workbook asks to be calculated on opening, so the saved results of its formulas may be wrong. "
                    "Open it in a spreadsheet, calculate it and save it."
                )
                return
