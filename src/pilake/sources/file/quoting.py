"""What the quotes of a block of delimited text allow. Arrow drops a quote that is out of place, lets one that is not
closed swallow the next rows, and does not say which cells had quotes, so these questions are put to the bytes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pilake.sources.file.arrays import content
from pilake.sources.lines import Dialect

_SPACE, _LF, _CR = b" \n\r"


def quoted_edge_spaces(block: bytes, dialect: Dialect) -> int | None:
    """How many quoted cells start with a space, plus how many end with one. Only the quotes' neighbours are read.

    None means that some quote is not doubled, and not at the very edge of a cell. The block must end with a line end.
    """
    data, quote = np.frombuffer(block, np.uint8), ord(dialect.quote)
    quotes = np.flatnonzero(data == quote)
    if len(quotes) % 2:
        return None
    outer = np.concatenate([data[quotes[0::2] - 1], data[quotes[1::2] + 1]])
    inner = np.concatenate([data[quotes[0::2] + 1], data[quotes[1::2] - 1]])
    at_edge = _is_edge(outer, dialect)
    return int(np.count_nonzero(at_edge & (inner == _SPACE))) if (at_edge | (outer == quote)).all() else None


def regular(block: bytes, dialect: Dialect) -> bytes | None:
    """The block without the padding around its cells, or None unless every quote opens, closes or is doubled.

    The block must end with a line end, which then also stands before its first byte, at position -1.
    """
    if np.count_nonzero(np.frombuffer(block, np.uint8) == ord(dialect.quote)) % 2:
        return None
    if dialect.spaces and dialect.delimiter != " ":
        block = _without_padding(block, dialect)
    return None if quoted_edge_spaces(block, dialect) is None else block


def doubtful_lines(block: bytes, dialect: Dialect, width: int) -> list[int]:
    """Where each line starts that is not, taken alone, a well-formed row of that many cells. The block's end is last.

    The block must end with a line end.
    """
    data, quote = np.frombuffer(block, np.uint8), ord(dialect.quote) if dialect.quote else -1
    marks = _marks(data, dialect)
    found, after = data[marks], data.take(marks + 1, mode="clip")
    last_marks = np.flatnonzero((found == _LF) | ((found == _CR) & (after != _LF)))
    first_marks = np.append(0, last_marks[:-1] + 1)
    # A mark leaves a quote open if its own line has an odd number of quotes up to it.
    quotes = found == quote
    odd = np.logical_xor.accumulate(quotes)
    is_open = odd ^ np.repeat(np.append(False, odd[last_marks[:-1]]), last_marks - first_marks + 1)
    outer = np.where(is_open, data[marks - 1], after)
    misplaced = np.logical_or.reduceat(quotes & ~(_is_edge(outer, dialect) | (outer == quote)), first_marks)
    cells = 1 + np.add.reduceat((found == ord(dialect.delimiter)) & ~is_open, first_marks, dtype=np.int32)
    starts = np.append(0, marks[last_marks[:-1]] + 1)
    return [*starts[misplaced | is_open[last_marks] | (cells != width)].tolist(), len(block)]


def has_quoted_cell(block: bytes, dialect: Dialect) -> bool:
    data = np.frombuffer(block, np.uint8)
    return bool(_is_edge(data[np.flatnonzero(data == ord(dialect.quote)) - 1], dialect).any())


def _is_edge(data: NDArray[np.uint8], dialect: Dialect) -> NDArray[np.bool_]:
    return (data == ord(dialect.delimiter)) | (data == _LF) | (data == _CR)


def _marks(data: NDArray[np.uint8], dialect: Dialect) -> NDArray[np.intp]:
    """Where the delimiters, line ends and quotes are."""
    edges = _is_edge(data, dialect)
    return np.flatnonzero(edges | (data == ord(dialect.quote)) if dialect.quote else edges)


def _without_padding(block: bytes, dialect: Dialect) -> bytes:
    """Arrow is shown the block as one array of text, in which each cell and each edge is a value, and trims those."""
    data = np.frombuffer(block, np.uint8)
    marks = _marks(data, dialect)
    quotes = data[marks] == ord(dialect.quote)
    edges = marks[~(quotes | np.logical_xor.accumulate(quotes))]
    offsets = np.zeros(2 * len(edges) + 1, np.int32)
    offsets[1::2], offsets[2::2] = edges, edges + 1
    pieces = pa.Array.from_buffers(pa.string(), 2 * len(edges), [None, pa.py_buffer(offsets), pa.py_buffer(block)])
    return content(pc.ascii_trim(pieces, " "))
