"""What the quotes of a block of delimited text allow. Arrow drops a quote that is out of place, lets one that is not
closed swallow the next rows, and does not say which cells had quotes, so these questions are put to the bytes."""

import numpy as np
from numpy.typing import NDArray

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
    data = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(data == ord(dialect.quote))
    if len(quotes) % 2:
        return None
    if dialect.spaces and dialect.delimiter != " " and _has_padding(data, quotes, dialect):
        block = _without_padding(data, dialect).tobytes()
    return None if quoted_edge_spaces(block, dialect) is None else block


def has_quoted_cell(block: bytes, dialect: Dialect) -> bool:
    data = np.frombuffer(block, np.uint8)
    return bool(_is_edge(data[np.flatnonzero(data == ord(dialect.quote)) - 1], dialect).any())


def _is_edge(data: NDArray[np.uint8], dialect: Dialect) -> NDArray[np.bool_]:
    return (data == ord(dialect.delimiter)) | (data == _LF) | (data == _CR)


def _has_padding(data: NDArray[np.uint8], quotes: NDArray[np.intp], dialect: Dialect) -> bool:
    """Whether a space touches the edge of a cell. It is outside quotes if an even number of them come before it."""
    spaces, edges = data == _SPACE, _is_edge(data, dialect)
    touching = np.flatnonzero(spaces[1:-1] & (edges[:-2] | edges[2:])) + 1
    return bool(spaces[0]) or not all((np.searchsorted(quotes, some) % 2).all() for some in (touching[:99], touching))


def _without_padding(data: NDArray[np.uint8], dialect: Dialect) -> NDArray[np.uint8]:
    spaces = (data == _SPACE) & ~np.logical_xor.accumulate(data == ord(dialect.quote))
    bounds = np.flatnonzero(np.diff(spaces, prepend=False))
    starts, ends = bounds[0::2], bounds[1::2]
    padding = _is_edge(data[starts - 1], dialect) | _is_edge(data[ends], dialect)
    turns = np.zeros(len(data), bool)
    turns[starts[padding]] = turns[ends[padding]] = True
    return data[~np.logical_xor.accumulate(turns)]
