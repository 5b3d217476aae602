"""A seekable file over ranged reads."""

import io
from collections.abc import Callable
from typing import IO, Any

Fetch = Callable[[int, int], memoryview]


class RangeFile(io.RawIOBase):
    """Each read is one request."""

    def __init__(self, fetch: Fetch, size: int) -> None:
        self._fetch = fetch
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position)) or b""

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        if length <= 0:
            return 0
        memoryview(buffer).cast("B")[:length] = self._fetch(self._position, length)
        self._position += length
        return length


def open_ranges(fetch: Fetch, size: int) -> IO[bytes]:
    return io.BufferedReader(RangeFile(fetch, size), buffer_size=4 << 20)
