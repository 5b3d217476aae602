"""CSV and its relatives.

The first and last lines, where titles and notes are, go through the lenient reader. What lies between goes through
Arrow, a block at a time, and only a block that Arrow refuses or might misread falls back.
"""

import io
import re
from collections.abc import Iterator
from itertools import chain, dropwhile
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pilake.sources.base import Reject, Rows
from pilake.sources.file.arrays import content
from pilake.sources.file.blocks import TAIL_BYTES, Blocks
from pilake.sources.file.body import table_parts
from pilake.sources.file.layout import HEAD_LINES, Layout, find_layout
from pilake.sources.file.pieces import utf8_pieces
from pilake.sources.file.reading import Reading
from pilake.sources.file.typed import SAMPLE_BYTES, typed_rows
from pilake.sources.lines import DELIMITERS, NO_DELIMITER, Dialect, Line, detect_dialect
from pilake.text import glimpse

BLOCK_BYTES = 2 << 20
HEAD_BYTES = 1 << 20
RETRY_BYTES = 128 << 10
_PROBES, _PROBE_BYTES = 12, 32 << 10
_CONTINUATIONS = bytes(range(0x80, 0xC0))  # a window may start with the last bytes of a UTF-8 character


def read_delimited(file: IO[bytes], reading: Reading, *, can_seek: bool) -> Iterator[Rows | Reject]:
    windows = _windows(file) if can_seek and not reading.glance else []
    text = Blocks(utf8_pieces(file, reading), reading)
    dialect, head = _head(text, reading)
    layout = find_layout(head, reading)
    if layout is None:
        return
    reading.probes = _probe_rows(windows, dialect, layout)
    parts = chain(head[layout.start :], _rest(text, dialect, layout))
    yield from typed_rows(table_parts(parts, layout, reading), layout, reading)
    if dialect.strays:
        reading.warn("some quotes follow no rule, and were kept as text. If none is special, set `quote: false`.")


def _head(text: Blocks, reading: Reading) -> tuple[Dialect, list[Line]]:
    settings = reading.settings
    start = text.take(HEAD_BYTES).decode()
    if not text.ended and len(start) < HEAD_BYTES / 2:  # a short file: its last lines were held back
        text.give_back(start.encode(), unfinished=True)
        start = text.take(HEAD_BYTES).decode()
    delimiter = settings.delimiter
    if hint := re.match(r'"?sep=([^\w\r\n])"?[,;\t]*(\r\n|\r|\n)', start):
        delimiter = delimiter or hint[1]
        start = hint[2] + start[hint.end() :]
    reading.check_width(max(start.partition("\n")[0].partition("\r")[0].count(mark) for mark in DELIMITERS) // 2)
    dialect = detect_dialect(
        start if settings.header else start.lstrip("\r\n"),
        delimiter=delimiter,
        quote=settings.quote,
        header=settings.header,
        tidy=settings.tidy,
    )
    reading.found["delimiter"] = "none" if dialect.delimiter == NO_DELIMITER else dialect.delimiter
    wanted = HEAD_LINES + (settings.header or 0)
    lines: list[Line] = []
    while True:
        missing = wanted - len(lines)
        split = dialect.split(start, text.line, final=text.ended, most=missing)
        lines += split.lines
        if not settings.header:
            lines = list(dropwhile(lambda line: not line.filled(), lines))
        text.line = split.next_number
        text.give_back(split.rest.encode(), unfinished=len(split.lines) < missing)
        if text.ended or len(lines) == wanted or (len(lines) > wanted - HEAD_LINES + 20 and split.rest == ""):
            return dialect, lines
        start = text.take(HEAD_BYTES).decode()


def _rest(text: Blocks, dialect: Dialect, layout: Layout) -> Iterator[Line | pa.Table]:
    fast = _FastParser(dialect, layout)
    doubtful = 0  # bytes of a refused block, tried again in small ones so that one bad row slows down few others
    while not text.ended:
        small = doubtful > 0
        block = text.take(RETRY_BYTES if small else BLOCK_BYTES, dialect.quote.encode() if fast.multiline else b"")
        doubtful -= len(block)
        if not text.ended and (parsed := fast.parse(block)):
            text.line += parsed[1]
            yield parsed[0]
            continue
        if not text.ended and not small and len(block) > 2 * RETRY_BYTES:
            text.give_back(block, unfinished=False)
            doubtful = len(block)
            continue
        split = dialect.split(block.decode(), text.line, final=text.ended)
        text.line = split.next_number
        text.give_back(split.rest.encode(), unfinished=True)
        yield from split.lines


class _FastParser:
    def __init__(self, dialect: Dialect, layout: Layout) -> None:
        self._dialect, self._layout = dialect, layout
        self.multiline = False
        d, q = f"\\x{ord(dialect.delimiter):02x}", dialect.quote or '"'
        cell = rf"(?:{q}(?:[^{q}]|{q}{q})*{q}|(?:[^{q}{d}\r\n=][^{d}\r\n]*|=(?:[^{q}{d}\r\n][^{d}\r\n]*)?)?)"
        self._is_edge = np.isin(np.arange(256), list(f"{dialect.delimiter}\r\n".encode()))
        self._well_formed = rf"\A(?:{cell}[{d}\r\n])*\z"

    def parse(self, block: bytes) -> tuple[pa.Table, int] | None:
        """The block's rows and how many lines they take, or None if the lenient reader must look."""
        names = self._layout.names
        table = self._as_wide_as_header(block)
        if table is None:
            return None
        columns = [column.combine_chunks() if column.num_chunks != 1 else column.chunk(0) for column in table.columns]
        quote, lines = self._dialect.quote.encode(), table.num_rows
        quoted = bool(quote) and quote in block
        contents = [content(column) for column in columns]
        if quoted:
            broken = any(b"\n" in data or b"\r" in data for data in contents)
            self.multiline |= broken
            # Arrow drops a quote that is out of place, and lets one that is not closed swallow the next rows.
            suspect = broken or any(quote in data for data in contents) or self._has_inner_quote(block)
            if suspect and not pc.match_substring_regex(pa.scalar(block, pa.binary()), self._well_formed).as_py():
                return None
            if broken:
                lines = block.count(b"\n") + block.count(b"\r") - block.count(b"\r\n")
        trimmed = self._trimmed(columns, contents, block, quoted)
        return None if trimmed is None else (pa.table(trimmed, names), lines)

    def _has_inner_quote(self, block: bytes) -> bool:
        """Whether some quote neither starts nor ends a cell."""
        data = np.frombuffer(block, np.uint8)
        before = np.flatnonzero(data[1:] == ord(self._dialect.quote))
        return not (self._is_edge[data[before]] | self._is_edge[data.take(before + 2, mode="clip")]).all()

    def _trimmed(
        self, columns: list[pa.Array], contents: list[bytes], block: bytes, quoted: bool
    ) -> list[pa.Array] | None:
        """Spaces around a cell go unless they are inside quotes, and Arrow does not say which cells had quotes."""
        if not self._dialect.spaces:
            return columns
        padded = [at for at, column in enumerate(columns) if _is_padded(column, contents[at])]
        if padded and quoted:
            d, q = self._dialect.delimiter.encode(), self._dialect.quote.encode()
            if block.count(q + d + q) >= len(columns[0]) * (len(columns) - 1) > 0:
                return columns
            if q + b" " in block or b" " + q in block:
                outside = any(pair in block for pair in (b" " + d, d + b" ", b" \r", b" \n", b"\n ", b"\r "))
                return None if outside or block.startswith(b" ") else columns
        for at in padded:
            column = pc.ascii_trim(columns[at], " ")
            columns[at] = pc.if_else(pc.equal(column, ""), None, column)
        return columns

    def _as_wide_as_header(self, block: bytes) -> pa.Table | None:
        """The header alone, or the rows alone, may end in a delimiter."""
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


def _is_padded(texts: pa.Array, data: bytes) -> bool:
    """Whether a cell starts or ends with a space. `data` is the cells' content."""
    if b" " not in data:
        return False
    offsets = np.frombuffer(texts.buffers()[1], np.int32)[texts.offset : texts.offset + len(texts) + 1]
    starts = offsets - offsets[0]
    return any((np.frombuffer(data, np.uint8).take(at, mode="clip") == ord(" ")).any() for at in (starts, starts - 1))


def _windows(file: IO[bytes]) -> list[bytes]:
    """Stretches from all over a large file. In a sorted one, the first rows say little about the rest."""
    size = file.seek(0, io.SEEK_END)
    windows = []
    if size > SAMPLE_BYTES / 2:
        for number in range(1, _PROBES + 1):
            file.seek(max(0, (size - TAIL_BYTES) * number // _PROBES - _PROBE_BYTES))
            windows.append(file.read(_PROBE_BYTES))
    file.seek(0)
    return windows


def _probe_rows(windows: list[bytes], dialect: Dialect, layout: Layout) -> list[list[str]]:
    splitter = Dialect(dialect.delimiter, dialect.quote)
    rows = []
    for window in windows:
        if b"\0" not in window:
            lines = splitter.split(glimpse(window.lstrip(_CONTINUATIONS))).lines[1:-1]
            rows += [
                line.cells for line in lines if len(line.cells) == len(layout.names) and line.cells != layout.header
            ]
    return rows
