"""Parses a block of delimited text with Arrow. The lenient reader looks only at the rows that Arrow might misread."""

import re
from bisect import bisect_left
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pilake.sources.file import quoting
from pilake.sources.file.arrays import ending_with, least_byte, starting_with
from pilake.sources.file.reading import Layout
from pilake.sources.lines import Dialect, Line, count_lines

_BYTEWISE = "latin-1"  # With one character for each byte of UTF-8, a position means the same in the text and the block.


class Mended(NamedTuple):
    rows: bytes  # All of them are well formed.
    faulty: list[Line]
    rest: bytes  # The start of a row that needs more text.
    next_number: int


class BlockParser:
    def __init__(self, dialect: Dialect, layout: Layout, usual_width: int) -> None:
        """`usual_width` is that of the first rows. The header alone, or the rows alone, may end in a delimiter."""
        self._dialect, self._layout = dialect, layout
        self._width = usual_width if usual_width in (layout.needed, len(layout.names) + 1) else len(layout.names)
        self._padded = False  # An earlier block had spaces around its cells, so the next ones probably do too.

    def parse(self, block: bytes) -> pa.Table | None:
        """The rows of a block that ends with a line end, or None if one of them is not well formed."""
        dialect = self._dialect
        if not (dialect.quote and dialect.quote.encode() in block):
            return self._trimmed(self._as_wide_as_header(block))
        if not self._padded and (quoted_spaces := quoting.quoted_edge_spaces(block, dialect)) is not None:
            # If quotes account for every space at the edge of a cell, there is no padding to remove.
            table = self._as_wide_as_header(block)
            self._padded = bool(table and dialect.spaces and sum(map(_edge_spaces, table.columns)) != quoted_spaces)
            if table is not None and not self._padded:
                return table
        if (regular := quoting.regular(block, dialect)) is not None:
            return self._as_wide_as_header(regular)
        if not pc.match_substring_regex(pa.scalar(block, pa.binary()), self._with_bare_quotes).as_py():
            return None
        table = self._as_wide_as_header(block)
        trimmed, quote = self._trimmed(table), dialect.quote.encode()
        may_be_quoted = trimmed is not table and (quote + b" " in block or b" " + quote in block)
        return None if may_be_quoted and quoting.has_quoted_cell(block, dialect) else trimmed

    def mend(self, block: bytes, number: int) -> Mended | None:
        """Set aside the rows that do not fit, and write the other odd ones again, so that all keep their order."""
        text, position = block.decode(_BYTEWISE), 0
        doubtful = quoting.doubtful_lines(block, self._dialect, self._width)
        rows, faulty = [], []
        while position < len(text):
            good = self._good_rows.match(text, doubtful[bisect_left(doubtful, position)])
            assert good
            if good.end() > position:
                rows.append(text[position : good.end()])
                position, number = good.end(), number + count_lines(rows[-1])
                continue
            if not (found := self._dialect.row(text, position, number, final=False)):
                break
            line, position, number = found
            if not self._layout.fits(line):
                raw, *cells = (piece.encode(_BYTEWISE).decode() for piece in (line.raw, *line.cells))
                faulty.append(line._replace(cells=cells, raw=raw))
            elif line.extent() > self._width:
                return None
            else:
                rows.append(self._written(line.cells))
        return Mended("".join(rows).encode(_BYTEWISE), faulty, block[position:], number)

    @cached_property
    def _good_rows(self) -> re.Pattern[str]:
        """A few rows, which may be padded or span lines. After them, the faster test of whole lines takes over."""
        d, q = re.escape(self._dialect.delimiter), self._dialect.quote
        cell = rf"[^{d}\r\n]*+"
        if q:
            pad = " *+" if self._dialect.spaces and self._dialect.delimiter != " " else ""
            cell = rf'(?:{pad}(?:{q}[^{q}]*+{q})+{pad}|(?!{pad}(?:{q}|=")){cell})'
        # The groups are not possessive, since before Python 3.11.5 those can end in the middle of a failed repeat.
        return re.compile(rf"(?>{d.join([cell] * self._width)}(?:\r\n?|\n)){{0,32}}")

    @cached_property
    def _with_bare_quotes(self) -> str:
        """Well-formed cells, and those that have a quote further in, as `5" nail` has."""
        d, q = f"\\x{ord(self._dialect.delimiter):02x}", self._dialect.quote
        pad = " *" if self._dialect.delimiter != " " else ""
        bare = rf'{pad}(?:[^{q}{d}\r\n= ][^{d}\r\n]*|=(?:[^"{d}\r\n][^{d}\r\n]*)?)?'
        return rf"\A(?:(?:{q}(?:[^{q}]|{q}{q})*{q}|{bare})[{d}\r\n])*\z"

    def _written(self, cells: list[str]) -> str:
        quote = self._dialect.quote
        cells = (cells + [""] * self._width)[: self._width]
        if quote:
            cells = [cell and quote + cell.replace(quote, quote * 2) + quote for cell in cells]
        return self._dialect.delimiter.join(cells) + "\n"

    def _trimmed(self, table: pa.Table | None) -> pa.Table | None:
        """The same table, if no cell has spaces around it."""
        for position, chunks in enumerate(table.columns if table and self._dialect.spaces else ()):
            if _edge_spaces(chunks):
                assert table is not None
                column = pc.ascii_trim(chunks, " ")
                if pc.min(pc.binary_length(column)).as_py() == 0:
                    column = pc.if_else(pc.equal(column, ""), None, column)
                table = table.set_column(position, table.field(position), column)
        return table

    def _as_wide_as_header(self, block: bytes) -> pa.Table | None:
        names, needed = self._layout.names, self._layout.needed
        if (exact := self._read(block, names)) is not None:
            return exact
        if needed < len(names) and (short := self._read(block, names[:needed])) is not None:
            return pa.table([*short.columns, *[pa.nulls(short.num_rows, pa.string())] * (len(names) - needed)], names)
        long = self._read(block, [*names, "\0"])
        return long.select(names) if long is not None and long.columns[-1].null_count == long.num_rows else None

    def _read(self, block: bytes, names: list[str]) -> pa.Table | None:
        try:
            return csv.read_csv(
                pa.BufferReader(block),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
                csv.ParseOptions(
                    delimiter=self._dialect.delimiter, quote_char=self._dialect.quote or False, ignore_empty_lines=False
                ),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None


def _edge_spaces(column: pa.ChunkedArray) -> int:
    """How many cells start with a space, plus how many end with one."""
    spaced = (texts for texts in column.chunks if least_byte(texts) <= ord(" "))
    return sum(starting_with(texts, b" ") + ending_with(texts, b" ") for texts in spaced)
