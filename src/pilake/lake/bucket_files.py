"""Lets DuckDB read Parquet files from S3 without an extension."""

import threading
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem

from pilake.errors import PilakeError
from pilake.lake.ranges import Fetch
from pilake.lake.store import BucketStore


class _SharedFile:
    """DuckDB's threads share a file, and each seeks and then reads with no lock. So each has its own position."""

    def __init__(self, fetch: Fetch, size: int) -> None:
        self._fetch, self._size = fetch, size
        self._positions: dict[int, int] = {}

    def seek(self, position: int) -> None:
        self._positions[threading.get_ident()] = position

    def tell(self) -> int:
        return self._positions.get(threading.get_ident(), 0)

    def read(self, length: int) -> bytes:
        start = self.tell()
        length = max(0, min(length, self._size - start))
        self.seek(start + length)
        return bytes(self._fetch(start, length)) if length else b""

    def close(self) -> None:
        self._positions.clear()


class BucketFiles(AbstractFileSystem):
    """Read-only, and only the files that were offered, so a query cannot browse the bucket."""

    protocol = "pilake"
    cachable = False

    def __init__(self, store: BucketStore) -> None:
        super().__init__()
        self._store = store
        self._sizes: dict[str, int] = {}
        self.failure: PilakeError | None = None  # DuckDB passes on only the text of an error

    def offer(self, key: str, size: int) -> str:
        self._sizes[key] = size
        return f"pilake://{key}"

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        key = self._strip_protocol(path)
        if key not in self._sizes:
            raise FileNotFoundError(path)
        return {"name": key, "size": self._sizes[key], "type": "file"}

    def glob(self, path: str, maxdepth: int | None = None, **_: Any) -> list[str]:
        return [self._strip_protocol(path)] if self.exists(path) else []

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # data files never change

    def _open(self, path: str, mode: str = "rb", **_: Any) -> _SharedFile:  # type: ignore[override,unused-ignore]
        if mode != "rb":
            raise PermissionError("The lake is read-only in SQL.")
        info = self.info(path)
        return _SharedFile(lambda start, length: self._fetch(info["name"], start, length), info["size"])

    def _fetch(self, key: str, start: int, length: int) -> memoryview:
        try:
            return self._store.get_range(key, start, length)
        except PilakeError as error:
            self.failure = error
            raise
