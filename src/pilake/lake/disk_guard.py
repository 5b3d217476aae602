"""Refuses a write that would fill the lake's disk. On a master, Airflow's database would stop with it."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pilake.errors import TransientError
from pilake.lake.layout import BLOBS
from pilake.lake.report import Report
from pilake.lake.store import BucketStore, Entry, FolderStore, Store
from pilake.units import format_size
from pilake.workspace import Workspace


class NoSpaceError(TransientError):
    """The lake's disk has no free space beyond its reserve."""


class DiskGuard:
    """Keeps a reserve free on the lake's disk while one piece of work, which `what` names, writes to it.

    `free_bytes` gives the disk's free space, or None where that cannot be known.
    """

    def __init__(self, workspace: Workspace, what: str, free_bytes: Callable[[Workspace], int | None]) -> None:
        self._workspace, self._what, self._free_bytes = workspace, what, free_bytes
        self._reserve = workspace.settings.disk_reserve
        self._mutex = threading.Lock()
        self._stored = 0
        self._done: float = 0
        self._total: float | None = None
        self._done_at_last_file: float = 0

    def store(self) -> Store:
        """The lake's store, which checks the free space before it takes a data file."""
        url = self._workspace.lake_url
        store = _GuardedBucket(url, self._workspace.s3()) if url.startswith("s3://") else _GuardedFolder(url)
        store.guard = self
        return store

    @contextmanager
    def watching(self, report: Report) -> Iterator[None]:
        """Raise at once if the disk is full already, and follow the step's progress."""
        self.require_space()
        shown = report.on_progress

        def progress(done: float, total: float | None) -> None:
            self._done, self._total = done, total
            if shown:
                shown(done, total)

        report.on_progress = progress
        try:
            yield
        finally:
            report.on_progress = shown

    def require_space(self, size: int = 0) -> None:
        """Raise unless there is space for a file, and for the rest of the source at the rate so far."""
        with self._mutex:
            self._stored += size
            needed = size + self._estimated_rest(size)
        free = self._free_bytes(self._workspace) if self._reserve else None
        if free is not None and free - needed < self._reserve:
            need = f" It needs about {format_size(needed)} more." if needed >= 1 << 20 else ""
            raise NoSpaceError(
                f"{self._what} was refused: the lake's disk has {format_size(free)} free, and "
                f"{format_size(self._reserve)} must stay free (PILAKE_DISK_RESERVE).{need}",
                "Run `pilake maintain`, set `keep` on bronze tables, or free some space.",
            )

    def _estimated_rest(self, size: int) -> int:
        """The bytes that the unread part of the source will take, given the size of the newest file."""
        earlier, self._done_at_last_file = self._done_at_last_file, self._done
        if not (self._total and 0 < earlier < self._done):
            return 0
        # Some formats report progress in leaps. The lower of the two rates errs towards letting a load go on.
        rate = min(self._stored / self._done, size / (self._done - earlier))
        return int(rate * max(0, self._total - self._done))


class _GuardedWrites:
    """A mixin that checks free disk before each data file is written. List it before the store class."""

    guard: DiskGuard

    def put(self, key: str, data: bytes | IO[bytes]) -> None:
        if f"/{BLOBS}/" in key:
            self.guard.require_space(len(data) if isinstance(data, bytes) else os.fstat(data.fileno()).st_size)
        super().put(key, data)  # type: ignore[misc]

    def move_in(self, key: str, file: Path) -> None:
        self.guard.require_space(file.stat().st_size)
        super().move_in(key, file)  # type: ignore[misc]


class _GuardedFolder(_GuardedWrites, FolderStore): ...


class _GuardedBucket(_GuardedWrites, BucketStore):
    def move(self, source: Entry, key: str) -> None:
        self.guard.require_space(source.size)
        super().move(source, key)
