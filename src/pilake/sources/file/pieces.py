"""A text file as a stream of pieces of UTF-8."""

import re
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from pilake.errors import DataError
from pilake.sources.cells import composed
from pilake.sources.file.reading import Reading
from pilake.text import Decoder, EncodingError

PIECE_BYTES = 1 << 20
# The rest of a UTF-8 character, and the combining accents that follow it.
_CONTINUATION = re.compile(rb"[\x80-\xbf]{0,3}(?:\xcc[\x80-\xbf]){0,8}")


def utf8_pieces(file: IO[bytes], reading: Reading) -> Iterator[bytes]:
    """The whole file, cut between characters, with no byte-order mark."""
    decoder = Decoder(reading.settings.encoding, is_utf8=_is_utf8)
    reading.found["encoding"], warned = decoder.encoding, False
    piece = file.read(PIECE_BYTES)
    while piece:
        following = file.read(PIECE_BYTES)
        if (rest := _CONTINUATION.match(following)) and rest[0]:
            piece, following = piece + rest[0], following[rest.end() :]
        try:
            text = decoder.feed(piece, last=not following)
        except EncodingError as error:
            raise _refusal(error, file, reading) from None
        reading.found["encoding"] = decoder.encoding
        if not (decoder.certain or warned):
            warned = True
            reading.warn(
                f"its encoding is uncertain, and it was read as {decoder.encoding}. "
                "If accents look wrong, set `encoding`."
            )
        yield composed(text.decode()).encode() if reading.settings.tidy and b"\xcc" in text else text
        piece = following


def _is_utf8(data: bytes) -> bool:
    """Arrow checks four times as fast as Python decodes."""
    try:
        offsets = pa.py_buffer(bytes(4) + len(data).to_bytes(4, "little"))
        pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(data)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _refusal(error: EncodingError, file: IO[bytes], reading: Reading) -> DataError:
    line, cause = None, str(error)
    if error.offset is not None and file.seekable():  # counting lines as they pass would slow every sound file
        file.seek(0)
        sizes = (min(PIECE_BYTES, error.offset - start) for start in range(0, error.offset, PIECE_BYTES))
        line = 1 + sum(file.read(size).count(b"\n") for size in sizes)
    elif error.offset is not None:
        cause += f" at byte {error.offset + 1:,}"
    if error.likely:
        hint = f"Set `encoding: {error.likely}`, or leave `encoding` out to have it detected."
        return reading.refuse(f"{cause}; it looks like {error.likely}.", hint, line)
    hint = "Set `encoding` to the file's own, such as windows-1252, cp1251 or gbk, or save all of it as UTF-8."
    return reading.refuse(f"{cause}.", hint, line)
