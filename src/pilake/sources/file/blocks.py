"""Delimited text in blocks of whole lines."""

import re
from collections.abc import Iterator

from pilake.sources.file import limits
from pilake.sources.file.reading import Reading

TAIL_BYTES = 32 << 10


class Blocks:
    def __init__(self, pieces: Iterator[bytes], reading: Reading) -> None:
        self._pieces, self._reading = pieces, reading
        self._buffer = b""
        self._returned = 0
        self._exhausted = False
        self.line = 1
        self.ended = False

    def take(self, size: int, quote: bytes = b"") -> bytes:
        """The next block. With `quote`, it ends outside quotes if it can. The last block has the last lines."""
        floor, reach = self._returned, self._returned + size
        while True:
            self._fill(reach + 2 * TAIL_BYTES)
            buffer = self._buffer
            body = len(buffer) - TAIL_BYTES
            cut = _line_end(buffer, min(reach, body))
            if self._exhausted and (body <= floor + TAIL_BYTES or (cut <= floor and reach >= body)):
                cut, self.ended = len(buffer), True
                break
            if cut > floor:
                cut = _outside_quotes(buffer, cut, quote, floor) if quote else cut
                break
            if reach > limits.ROW_BYTES:
                raise self._reading.too_long(self.line)
            reach = min(2 * reach, limits.ROW_BYTES + 1)
        if cut > limits.ROW_BYTES and re.search(rb"(?:\A|[\r\n])[^\r\n]{%d}" % limits.ROW_BYTES, buffer):
            raise self._reading.too_long(self.line)
        self._buffer, self._returned = buffer[cut:], 0
        return buffer[:cut]

    def give_back(self, data: bytes, *, unfinished: bool) -> None:
        """With `unfinished`, the next block will go further than this."""
        if unfinished and len(data) > limits.ROW_BYTES:
            raise self._reading.too_long(self.line)
        self._buffer = data + self._buffer
        self._returned = len(data) if unfinished else 0
        self.ended = self.ended and not data

    def _fill(self, size: int) -> None:
        pieces, total = [self._buffer], len(self._buffer)
        while total < size and not self._exhausted:
            piece = next(self._pieces, None)
            if piece is None:
                self._exhausted = True
                pieces[-1] = pieces[-1].removesuffix(b"\x1a")  # MS-DOS's end of file
            else:
                pieces.append(self._without_nul(piece) if b"\0" in piece else piece)
                total += len(piece)
        self._buffer = b"".join(pieces)

    def _without_nul(self, piece: bytes) -> bytes:
        if b"\0" in piece.rstrip(b"\0\r\n"):
            self._reading.warn("it has NUL characters, which were left out.")
        return piece.replace(b"\0", b"")


def _line_end(data: bytes, before: int) -> int:
    """The position after the last line end before `before`, or 0."""
    cut = data.rfind(b"\n", 0, max(0, before)) + 1
    cut = data.rfind(b"\r", cut, max(0, before)) + 1 or cut
    return cut + (cut > 0 and data[cut - 1 : cut + 1] == b"\r\n")


def _outside_quotes(data: bytes, cut: int, quote: bytes, floor: int) -> int:
    earlier, count = cut, data.count(quote, 0, cut)
    for _ in range(1000):
        if count % 2 == 0:
            return earlier
        end, earlier = earlier, _line_end(data, earlier - 2)
        if earlier <= floor:
            break
        count -= data.count(quote, earlier, end)
    return cut
