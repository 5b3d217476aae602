"""CSV and its relatives.

The first and last lines, where titles and notes are, go through the lenient reader. What lies between goes through
Arrow, a block at a time, but for the rows that Arrow would refuse or misread.
"""

import io
import re
from collections.abc import Iterator
from itertools import chain, dropwhile
from typing import IO

import numpy as np
import pyarrow as pa

from pilake.sources.base import Reject, Rows
from pilake.sources.file.arrays import least_byte
from pilake.sources.file.block_parser import BlockParser
from pilake.sources.file.blocks import TAIL_BYTES, Blocks
from pilake.sources.file.body import table_parts
from pilake.sources.file.layout import HEAD_LINES, find_layout
from pilake.sources.file.pieces import utf8_pieces
from pilake.sources.file.reading import Layout, Reading
from pilake.sources.file.typed import SAMPLE_BYTES, typed_rows
from pilake.sources.lines import DELIMITERS, NO_DELIMITER, Dialect, Line, detect_dialect, usual_width
from pilake.text import glimpse

BLOCK_BYTES = 4 << 20
HEAD_BYTES = 1 << 20
_PROBES, _PROBE_BYTES = 12, 32 << 10
_CONTINUATIONS = bytes(range(0x80, 0xC0))  # a window may start with the last bytes of a UTF-8 character


def read_delimited(file: IO[bytes], reading: Reading, *, can_seek: bool) -> Iterator[Rows | Reject]:
    windows = _windows(file) if can_seek and not reading.glance else []
    text = Blocks(utf8_pieces(file, reading), reading)
    dialect, head = _head(text, reading)
    layout = find_layout(head, reading)
    if layout is None:
        return
    reading.delimited = dialect, layout
    reading.probes = _probe_rows(windows, dialect, layout)
    first = head[layout.start :]
    parser = BlockParser(dialect, layout, usual_width([len(line.cells) for line in first]))
    parts = chain(first, _rest(text, dialect, parser))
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


def _rest(text: Blocks, dialect: Dialect, parser: BlockParser) -> Iterator[Line | pa.Table]:
    multiline = False  # Cells hold line breaks, so it is worth the work to end each block outside quotes.
    while not text.ended:
        block = text.take(BLOCK_BYTES, dialect.quote.encode() if multiline else b"")
        if not text.ended and (table := parser.parse(block)) is not None:
            lines = _count_lines(block, table)
            multiline |= lines > table.num_rows
            text.line += lines
            yield table
            continue
        mended = None if text.ended else parser.mend(block, text.line)
        if mended and (table := parser.parse(mended.rows)) is not None:
            multiline |= bool(mended.rest)
            text.line = mended.next_number
            text.give_back(mended.rest, unfinished=True)
            yield from mended.faulty
            yield table
            continue
        split = dialect.split(block.decode(), text.line, final=text.ended)
        text.line = split.next_number
        text.give_back(split.rest.encode(), unfinished=True)
        yield from split.lines


def _count_lines(block: bytes, rows: pa.Table) -> int:
    if all(least_byte(texts) > ord("\r") for column in rows.columns for texts in column.chunks):
        return int(rows.num_rows)
    data = np.frombuffer(block, np.uint8)
    feeds = data == ord("\n")
    if b"\r" in block:
        feeds |= (data == ord("\r")) & ~np.append(feeds[1:], False)
    return int(np.count_nonzero(feeds))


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
    parser = BlockParser(splitter, layout, len(layout.names))
    rows: list[list[str]] = []
    for text in (glimpse(window.lstrip(_CONTINUATIONS)) for window in windows if b"\0" not in window):
        whole_lines = text[text.find("\n") + 1 : text.rfind("\n") + 1]
        if whole_lines and (table := parser.parse(whole_lines.encode())) is not None:
            rows += map(list, zip(*(column.fill_null("").to_pylist() for column in table.columns), strict=True))
        else:
            rows += [line.cells for line in splitter.split(text).lines[1:-1]]
    return [row for row in rows if len(row) == len(layout.names) and row != layout.header]
