"""Writes a workbook of one sheet, row by row.

openpyxl is not used here: it rounds a float to 16 digits, and refuses or changes text with control characters.
"""

import tempfile
import zipfile
from collections.abc import Iterator
from itertools import chain, islice, product
from string import ascii_uppercase
from typing import IO

import pyarrow as pa

from pilake.errors import DataError
from pilake.exports.columns import on_the_clock, plain
from pilake.exports.xlsx_cells import HEADER, Cells
from pilake.lake.report import Report
from pilake.value_text import as_text

MAX_ROWS = 1_048_575  # Below the header.
MAX_COLUMNS = 16_384
MAX_BYTES = 2_000_000_000  # Of the sheet's XML. A larger one needs ZIP64, which not every spreadsheet opens.
_CELLS_AT_ONCE = 100_000
_ELSEWHERE = "Export a view that is smaller, or export to CSV, Parquet or a database."

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_RELATION = f"{_SCHEMAS}/officeDocument/2006/relationships"
_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'


def write_xlsx(rows: pa.RecordBatchReader, file: IO[bytes], scratch: str, report: Report) -> None:
    if len(rows.schema) > MAX_COLUMNS:
        raise DataError(f"A sheet of Excel holds {MAX_COLUMNS:,} columns, and there are more.", _ELSEWHERE)
    with (
        tempfile.TemporaryFile(dir=scratch) as spool,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
    ):
        count = _spooled(plain(on_the_clock(rows, "UTC")), spool)
        for name, xml in _fixed_parts().items():
            book.writestr(name, _DECLARATION + xml)
        size = 0
        with book.open("xl/worksheets/sheet1.xml", "w") as sheet:
            for piece in map(str.encode, _sheet(pa.ipc.open_stream(spool), count, report)):
                if (size := size + len(piece)) > MAX_BYTES:
                    raise DataError("The sheet would take more than 2 GB when it is opened.", _ELSEWHERE)
                sheet.write(piece)


def _spooled(rows: pa.RecordBatchReader, spool: IO[bytes]) -> int:
    """Counts the rows first, since that is far quicker than making their cells."""
    count = 0
    with pa.ipc.new_stream(spool, rows.schema) as writer:
        for batch in rows:
            if (count := count + batch.num_rows) > MAX_ROWS:
                raise DataError(
                    f"A sheet of Excel holds {MAX_ROWS:,} rows below its header, and there are more.", _ELSEWHERE
                )
            writer.write_table(pa.Table.from_batches([batch]), max(1, _CELLS_AT_ONCE // batch.num_columns))
    spool.seek(0)
    return count


def _sheet(rows: pa.RecordBatchReader, count: int, report: Report) -> Iterator[str]:
    names = chain.from_iterable(product(ascii_uppercase, repeat=length) for length in (1, 2, 3))
    letters = list(map("".join, islice(names, len(rows.schema))))
    columns = [Cells(field, report) for field in rows.schema]
    first, area = list(islice(rows, 1)), f"A1:{letters[-1]}{count + 1}"

    def row(number: int, cells: tuple[str | None, ...]) -> str:
        written = [f'<c r="{letter}{number}"{cell}' for letter, cell in zip(letters, cells, strict=True) if cell]
        return f'<row r="{number}">{"".join(written)}</row>'

    yield (
        f'{_DECLARATION}<worksheet {_MAIN}><dimension ref="{area}"/><sheetViews><sheetView workbookViewId="0">'
        '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>'
        f"<cols>{''.join(_widths(pa.Table.from_batches(first, rows.schema)))}</cols><sheetData>"
    )
    yield row(1, tuple(cells.text(name, HEADER) for cells, name in zip(columns, rows.schema.names, strict=True)))
    start = 2
    for batch in chain(first, rows):
        lines = zip(*map(Cells.of, columns, batch.columns), strict=True)
        yield "".join(row(number, cells) for number, cells in enumerate(lines, start))
        start += batch.num_rows
    yield "</sheetData></worksheet>"


def _widths(sample: pa.Table) -> Iterator[str]:
    """Excel shows #### in the place of a date or a number that is wider than its column."""
    for number, (name, column) in enumerate(zip(sample.column_names, sample.slice(0, 500).columns, strict=True), 1):
        longest = max([19 if pa.types.is_timestamp(column.type) else 12, len(name)])
        longest = max([longest, *(len(as_text(value)) for value in column.to_pylist())])
        yield f'<col min="{number}" max="{number}" width="{min(longest, 50) + 2}" customWidth="1"/>'


def _fixed_parts() -> dict[str, str]:
    office = "application/vnd.openxmlformats-officedocument.spreadsheetml"
    parts = {"workbook": "sheet.main", "worksheets/sheet1": "worksheet", "styles": "styles"}
    overrides = (f'<Override PartName="/xl/{part}.xml" ContentType="{office}.{parts[part]}+xml"/>' for part in parts)
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Default Extension="xml" ContentType="application/xml"/>{"".join(overrides)}</Types>',
        "_rels/.rels": _relations(officeDocument="xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": _relations(worksheet="worksheets/sheet1.xml", styles="styles.xml"),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_RELATION}"><bookViews><workbookView/></bookViews>'
        '<sheets><sheet name="Data" sheetId="1" r:id="rId1"/></sheets></workbook>',
        "xl/styles.xml": _styles(),
    }


def _relations(**targets: str) -> str:
    listed = (
        f'<Relationship Id="rId{number}" Type="{_RELATION}/{kind}" Target="{target}"/>'
        for number, (kind, target) in enumerate(targets.items(), 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(listed)}</Relationships>'


def _styles() -> str:
    """In the order that `xlsx_cells` gives. Format 49 is text, and 14 is a date as the reader's country writes it."""
    boolean = '"TRUE";"TRUE";"FALSE"'.replace('"', "&quot;")  # Without it, LibreOffice shows 1 and 0.
    codes = [r"yyyy\-mm\-dd\ hh:mm:ss", "hh:mm:ss", boolean, "0"]
    codes += [f"0.{'0' * min(places, 30)}" for places in range(1, 39)]
    own = {code: number for number, code in enumerate(dict.fromkeys(codes), 164)}
    formats = [f'<numFmt numFmtId="{number}" formatCode="{code}"/>' for code, number in own.items()]
    styles = [
        f'<xf numFmtId="{number}" fontId="{int(style == HEADER)}" fillId="0" borderId="0" xfId="0" '
        'applyNumberFormat="1" applyFont="1"/>'
        for style, number in enumerate([0, 49, 49, 14, *map(own.get, codes)])
    ]
    font = '<sz val="11"/><name val="Calibri"/></font>'
    return (
        f'<styleSheet {_MAIN}><numFmts count="{len(formats)}">{"".join(formats)}</numFmts>'
        f'<fonts count="2"><font>{font}<font><b/>{font}</fonts><fills count="2">'
        '<fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>'
        '<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>'
        '<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>'
        f'<cellXfs count="{len(styles)}">{"".join(styles)}</cellXfs>'
        '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>'
    )
