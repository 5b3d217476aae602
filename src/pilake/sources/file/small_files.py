"""Reads many small CSV files as one, since finding the table and its types costs far more than a few rows do.

This is only for files that are plainly like one that was just read. At any doubt, each is read by itself.
"""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pilake.errors import DataError
from pilake.lake.report import Report
from pilake.sources.base import Rows
from pilake.sources.cells import NOTE, TOTAL
from pilake.sources.file.block_parser import BlockParser
from pilake.sources.file.pieces import utf8_pieces
from pilake.sources.file.reading import Layout, Reading
from pilake.sources.file.typed import typed_rows
from pilake.sources.lines import Dialect
from pilake.sources.locate import Located

FEWEST = 16  # Fewer files are read one by one.
_MOST = 2000
_FILE_BYTES, _GROUP_BYTES = 512 << 10, 4 << 20
_FIRST_LINE = re.compile(rb"[^\r\n]*[\r\n]")
_NOT_A_ROW = f"^(?:{NOTE.pattern})|^(?:{TOTAL.pattern})$"


def groups_of(files: list[Located]) -> Iterator[list[Located]]:
    """The files in their order. Those of a group that may be read together are fetched once, into memory."""
    group: list[Located] = []
    size = 0
    for file in files:
        weight = file.size if file.size <= _FILE_BYTES else _GROUP_BYTES + 1
        if group and (size + weight > _GROUP_BYTES or len(group) == _MOST):
            yield _fetched(group)
            group, size = [], 0
        group.append(file)
        size += weight
    if group:
        yield _fetched(group)


def content_of(file: Located) -> bytes:
    with file.open() as content:
        return content.read()


def read_together(files: list[Located], model: Located, model_reading: Reading) -> Rows | None:
    """The rows of files that have the first line of `model`. None means that they must be read one by one."""
    if model_reading.delimited is None:
        return None
    dialect, layout = model_reading.delimited
    header = _FIRST_LINE.match(content_of(model).removeprefix(BOM_UTF8))
    contents = [content_of(file).removeprefix(BOM_UTF8).rstrip(b"\r\n") for file in files]
    is_plain = layout.start == 1 and len(layout.header) > 1 and all(layout.header) and not dialect.wrapped
    if not (is_plain and header and all(content.startswith(header[0]) for content in contents)):
        return None
    # The attempt has lessons and warnings of its own. If it gains either, some file deserves a closer look.
    known = model_reading.lessons
    lessons = replace(known, types=dict(known.types), conventions=deepcopy(known.conventions))
    found = {key: model_reading.found[key] for key in ("format", "delimiter")}
    reading = Reading(model.name, model_reading.settings, _Quiet(model.name), lessons, found=found)
    parsed = _parsed(b"\n".join([*contents, b""]), dialect, layout, reading)
    if parsed is None or len(parsed[1]) != len(files):
        return None
    table, counts = parsed
    (rows,) = typed_rows(iter([table]), layout, reading)
    assert isinstance(rows, Rows)
    if reading.report.warnings or (lessons.types, lessons.conventions) != (known.types, known.conventions):
        return None
    if not (counts.all() and _start_and_end_with_rows(pa.table(rows.data), counts)):
        return None
    return replace(rows, origin=pa.array([file.name for file in files]).take(np.repeat(np.arange(len(files)), counts)))


class _Quiet(Report):
    def warn(self, message: str) -> None:
        self.warnings.append(message)


def _fetched(group: list[Located]) -> list[Located]:
    if len(group) < FEWEST:
        return group
    return [replace(file, open=partial(io.BytesIO, content_of(file))) for file in group]


def _parsed(joined: bytes, dialect: Dialect, layout: Layout, reading: Reading) -> tuple[pa.Table, np.ndarray] | None:
    """The rows as text, and how many stand under each header."""
    if b"\0" in joined or b"\x1a" in joined:
        return None
    try:
        if not reading.settings.encoding:
            joined.decode()  # Any other encoding is detected for each file by itself.
        text = b"".join(utf8_pieces(io.BytesIO(joined), reading))
    except (UnicodeError, DataError):
        return None
    table = BlockParser(dialect, layout, len(layout.names)).parse(text)
    if table is None or table.column(0).null_count:
        return None
    is_header = pc.equal(table.column(0), layout.header[0])
    starts = pc.indices_nonzero(is_header).to_numpy().astype(np.int64)
    counts = np.diff(starts, append=table.num_rows) - 1
    table = table.filter(pc.invert(is_header))
    has_notes = pc.any(pc.match_substring_regex(table.column(0), _NOT_A_ROW, ignore_case=True)).as_py()
    return None if has_notes else (table, counts)


def _start_and_end_with_rows(table: pa.Table, counts: np.ndarray) -> bool:
    """Whether no file's first or last line could be units or a note: it has a number or a date, or no empty cell."""
    ends = np.cumsum(counts)
    edges = table.take(np.concatenate([ends - counts, ends - 1]))
    typed = [column for column in edges.columns if column.type != pa.string()]
    if not typed:
        return not any(column.null_count for column in edges.columns)
    return bool(np.any([column.is_valid().to_numpy() for column in typed], axis=0).all())
