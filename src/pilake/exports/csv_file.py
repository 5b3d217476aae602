"""Writes CSV in UTF-8. Text is always quoted, so an empty text differs from NULL."""

import codecs
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from pilake.exports.columns import on_the_clock, plain
from pilake.lake.report import Report
from pilake.pipeline.exports import OutputSpec
from pilake.value_text import as_text

_FORMULA = r"^(\s*[=+@-]|[\t\r])"  # What a spreadsheet may take for the start of a formula.
_BYTE_ORDER_MARK = codecs.BOM_UTF8  # Without it, Excel misreads every accent.


def write_csv(rows: pa.RecordBatchReader, file: IO[bytes], spec: OutputSpec, report: Report) -> None:
    delimiter, ending = spec.delimiter or (";" if spec.decimal == "," else ","), "\n" if spec.raw else "\r\n"
    rows = plain(rows if spec.raw else on_the_clock(rows, "UTC"))  # A spreadsheet takes a time with a zone for text.

    def quoted(texts: pa.Array, what: str) -> pa.Array:
        if not spec.raw and pc.any(risky := pc.match_substring_regex(texts, _FORMULA)).as_py():
            report.warn(
                f"Text in {what} starts as a formula does, and got an apostrophe before it. To keep it as it is, "
                "write .xlsx, or use `raw` if no spreadsheet will open the file."
            )
            texts = pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts)
        return pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")

    def cells(column: pa.Array, name: str) -> pa.Array:
        if pa.types.is_binary(column.type):
            column = _spelled(column)
        return quoted(column, f"`{name}`") if column.type == pa.string() else _unquoted(column, spec.decimal)

    header = quoted(pa.array(rows.schema.names, pa.string()), "the header").to_pylist()
    file.write((b"" if spec.raw else _BYTE_ORDER_MARK) + (delimiter.join(header) + ending).encode())
    for batch in rows:
        columns = map(cells, batch.columns, batch.schema.names)
        lines = pc.binary_join_element_wise(*columns, delimiter, null_handling="replace")
        file.write("".join(line + ending for line in lines.to_pylist()).encode())


def _unquoted(column: pa.Array, decimal: str) -> pa.Array:
    kind, texts = column.type, column.cast(pa.string())
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return pc.replace_substring(pc.replace_substring(texts, ".000000", ""), "Z", "+00:00")
    if pa.types.is_decimal(kind) and pc.any(pc.match_substring(texts, "E")).as_py():
        texts = _spelled(column)  # Arrow writes a very small decimal with an exponent.
    return texts if decimal == "." else pc.replace_substring(texts, ".", decimal)


def _spelled(column: pa.Array) -> pa.Array:
    return pa.array([None if value is None else as_text(value) for value in column.to_pylist()], pa.string())
