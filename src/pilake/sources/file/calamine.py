"""xls, xlsb, ods and Strict xlsx workbooks, through calamine, which holds a sheet in memory."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from pilake.sources.base import Reject, Rows
from pilake.sources.file import limits
from pilake.sources.file.reading import Reading
from pilake.sources.file.sheets import Sheet, cell_text, choose_sheet, read_sheet


def read_workbook(file: IO[bytes], reading: Reading) -> Iterator[Rows | Reject]:
    if _unpacked_size(file, reading) > limits.WORKBOOK_BYTES:
        raise reading.refuse(
            f"unpacked, it takes more than the limit of {limits.WORKBOOK_BYTES // limits.MIB} MiB.",
            "Save the sheet as xlsx or CSV, which are streamed.",
        )
    file.seek(0)
    with _explained(reading):
        book = CalamineWorkbook.from_filelike(file)
    with book:
        sheets = [
            Sheet(one.name, one.visible == SheetVisibleEnum.Visible, partial(_rows, book, one.name, reading))
            for one in book.sheets_metadata
            if one.typ == SheetTypeEnum.WorkSheet
        ]
        yield from read_sheet(choose_sheet(sheets, reading), reading)


def _unpacked_size(file: IO[bytes], reading: Reading) -> int:
    if reading.found["format"] == "xls":
        return file.seek(0, io.SEEK_END)
    return sum(part.file_size for part in zipfile.ZipFile(file).infolist())


def _rows(book: CalamineWorkbook, title: str, reading: Reading) -> Iterator[tuple[int, list[str]]]:
    with _explained(reading):
        sheet = book.get_sheet_by_name(title)
    if sheet.start is None:
        return
    # The library's rows start at the sheet's first row, but at the first column that holds something.
    margin, tidy = [""] * sheet.start[1], reading.settings.tidy
    for number, row in enumerate(sheet.iter_rows(), 1):
        yield number, margin + [cell_text(value, tidy=tidy) for value in row]


@contextmanager
def _explained(reading: Reading) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # Some damage makes the library panic, with an exception that is no `Exception` and cannot be imported.
        if not isinstance(error, CalamineError) and type(error).__name__ != "PanicException":
            raise
        raise reading.refuse(
            "this office file is damaged, has a password, or is not a workbook.",
            "Open it in a spreadsheet, and save it again as xlsx, with no password.",
        ) from None
