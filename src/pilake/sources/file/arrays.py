"""Quick questions about an Arrow array of text."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def content(texts: pa.Array) -> bytes:
    """Every value, end to end. Searching this is several times faster than any kernel that looks at each value."""
    return bytes(_in_place(texts))


def least_byte(texts: pa.Array) -> int:
    """With no copy, it rules out spaces and line ends, which sort before all that is visible."""
    return int(np.frombuffer(_in_place(texts), np.uint8).min(initial=255))


def _in_place(texts: pa.Array) -> memoryview:
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return memoryview(b"")
    bounds = memoryview(offsets).cast("B")[: 4 * (texts.offset + len(texts) + 1)].cast("i")
    return memoryview(data)[bounds[texts.offset] : bounds[-1]]


def holds(texts: pa.Array, needle: bytes) -> bool:
    """May be true because of two neighbouring values."""
    return needle in content(texts)


def only(texts: pa.Array, allowed: bytes) -> bool:
    return not content(texts).translate(None, allowed)


def starting_with(texts: pa.Array, character: bytes, *, longer_than: int = 0) -> int:
    """How many values start with an ASCII character."""
    data, starts, ends = _places(texts)
    found = data.take(starts, mode="clip") == ord(character)
    return int(np.count_nonzero(ends[found] - starts[found] > longer_than)) if found.any() else 0


def ending_with(texts: pa.Array, character: bytes) -> int:
    data, starts, ends = _places(texts)
    return int(np.count_nonzero((data.take(ends - 1, mode="clip") == ord(character)) & (ends > starts)))


def _places(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32], NDArray[np.int32]]:
    """The array's bytes, of which there is at least one, and where each value starts and ends in them."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset) if len(texts) else np.zeros(1, np.int32)
    return np.frombuffer(data or b"\0", np.uint8), bounds[:-1], bounds[1:]


def tried(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        return texts.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def completed(done: pa.Array | None, texts: pa.Array, kind: pa.DataType, parse: Callable[[Any], Any]) -> pa.Array:
    """Fill the gaps in `done` by parsing each distinct text that is left."""
    if done is not None and done.null_count == texts.null_count:
        return done
    left = (texts if done is None else pc.if_else(done.is_null(), texts, None)).dictionary_encode()
    parsed = pa.array([parse(text) for text in left.dictionary.to_pylist()], kind).take(left.indices)
    return parsed if done is None else pc.coalesce(done, parsed)
