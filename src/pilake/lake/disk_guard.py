"""Refuses a write that would fill the lake's disk. On a master, Airflow's database would stop with it."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pilake.cluster.client import MasterClient
from pilake.cluster.settings import MasterSettings, is_master
from pilake.errors import PilakeError, TransientError
from pilake.lake.layout import BLOBS
from pilake.lake.store import BucketStore, FolderStore, Store
from pilake.lake.summary import Report
from pilake.units import format_size, size_setting
from pilake.workspace import Workspace

RESERVE = "512m"


class NoSpaceError(TransientError):
    """The lake's disk has no room above its reserve."""


class Room:
    """The lake's free disk, as one step uses it up."""

    def __init__(self, workspace: Workspace, what: str) -> None:
        self._workspace, self._what = workspace, what
        self._reserve = size_setting(workspace, "PILAKE_DISK_RESERVE", RESERVE)
        self._mutex = threading.Lock()
        self._stored = 0
        self._done: float = 0
        self._total: float | None = None
        self._done_at_last_file: float = 0

    def store(self) -> Store:
        """The lake's store, which asks for room before it takes a data file."""
        url = self._workspace.lake_url
        store = _Bucket(url, self._workspace.s3()) if url.startswith("s3://") else _Folder(url)
        store.room = self
        return store

    @contextmanager
    def watching(self, report: Report) -> Iterator[None]:
        """Raise at once if the disk is full already, and follow the step's progress."""
        self.claim()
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

    def claim(self, size: int = 0) -> None:
        """Raise unless there is room for a file, and for the rest of the source at the rate so far."""
        with self._mutex:
            self._stored += size
            needed = size + self._rest(size)
        free = free_bytes(self._workspace) if self._reserve else None
        if free is not None and free - needed < self._reserve:
            need = f" It needs about {format_size(needed)} more." if needed >= 1 << 20 else ""
            raise NoSpaceError(
                f"{self._what} was refused: the lake's disk has {format_size(free)} free, and "
                f"{format_size(self._reserve)} must stay free (PILAKE_DISK_RESERVE).{need}",
                "Run `pilake maintain`, set `keep` on bronze tables, or free some space.",
            )

    def _rest(self, size: int) -> int:
        earlier, self._done_at_last_file = self._done_at_last_file, self._done
        if not (self._total and 0 < earlier < self._done):
            return 0
        # Some formats report progress in leaps. The lower of the two rates errs towards letting a load go on.
        rate = min(self._stored / self._done, size / (self._done - earlier))
        return int(rate * max(0, self._total - self._done))


def free_bytes(workspace: Workspace) -> int | None:
    """None for an S3 server other than the master's, since S3 has no way to ask."""
    if not workspace.lake_url.startswith("s3://"):
        return _free_at(Path(workspace.lake_url))
    if is_master(workspace.root):
        master = MasterSettings(workspace.root)
        return _free_at(master.data / "minio") if master.has_minio else None
    if os.environ.get("PILAKE_LAKE_ON_MASTER"):
        with suppress(PilakeError):  # a load goes on while the master's Airflow restarts
            return int(MasterClient(os.environ, timeout=5).ask("/status")["free"])
    return None


def _free_at(folder: Path) -> int:
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


class _Asking:
    """Goes before a store among a class's bases."""

    room: Room

    def put(self, key: str, data: bytes | IO[bytes]) -> None:
        if f"/{BLOBS}/" in key:
            self.room.claim(len(data) if isinstance(data, bytes) else os.fstat(data.fileno()).st_size)
        super().put(key, data)  # type: ignore[misc]

    def move_in(self, key: str, file: Path) -> None:
        self.room.claim(file.stat().st_size)
        super().move_in(key, file)  # type: ignore[misc]


class _Folder(_Asking, FolderStore): ...


class _Bucket(_Asking, BucketStore): ...
