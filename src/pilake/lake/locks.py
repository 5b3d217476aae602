"""One writer at a time for each table.

A lock only saves wasted work. Safety comes from the commit, which fails unless the table is as its writer found it.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from pilake.errors import ConflictError, PilakeError, TransientError
from pilake.lake.layout import LOCKS
from pilake.lake.rename_marker import unfinished_rename
from pilake.lake.report import log
from pilake.lake.store import BucketStore, FolderStore, Store
from pilake.settings import environment

LEASE_SECONDS = environment.lock_seconds
WAIT_SECONDS = 6 * 3600.0

Confirm = Callable[[], None]


@contextmanager
def hold_lock(store: Store, table: str, *, renaming: bool = False) -> Iterator[Confirm]:
    """Wait for a table's lock. Gives a function that raises if the lock has been lost since.

    A rename that was cut short holds no lock, and still keeps out every writer but the one that is `renaming`.
    """
    lock = _FileLock(store, table) if isinstance(store, FolderStore) else _Lease(store, table)
    deadline = time.monotonic() + WAIT_SECONDS
    pause = 0.05
    if not lock.acquire():
        log.info("Waiting for another writer of %s.", table)
        while not lock.acquire():
            if time.monotonic() > deadline:
                raise TransientError(f"Another writer has held {table} for hours.", "Let it finish, or stop it.")
            time.sleep(pause)
            pause = min(pause * 1.5, 2.0)
    try:
        if not renaming and (rename := unfinished_rename(store)) and table in rename.locked:
            raise rename.refusal
        yield lock.confirm
    finally:
        lock.release()


class _FileLock:
    """The operating system frees it when its process dies."""

    def __init__(self, store: FolderStore, table: str) -> None:
        from filelock import FileLock

        path = store.path(f"{LOCKS}/{table}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(path, thread_local=False)

    def acquire(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except TimeoutError:
            return False
        return True

    def confirm(self) -> None:
        """A live process cannot lose a file lock."""

    def release(self) -> None:
        self._lock.release()


class _Lease:
    """An object that its holder keeps rewriting. A waiter times the silence itself, so clocks need not agree."""

    def __init__(self, store: BucketStore, table: str) -> None:
        self._store = store
        self._table = table
        self._key = f"{LOCKS}/{table}"
        self._id = uuid.uuid4().hex
        self._etag: str | None = None
        self._unchanged: tuple[str, float] = ("", 0.0)
        self._mutex = threading.Lock()
        self._done = threading.Event()

    def acquire(self) -> bool:
        found = self._store.get_tagged(self._key)
        if found and not self._abandoned(*found):
            return False
        if not self._write(found[1] if found else None):
            return False
        threading.Thread(target=self._renew, daemon=True).start()
        return True

    def confirm(self) -> None:
        with self._mutex:
            if not self._write(self._etag):
                raise ConflictError(f"This writer lost the lock on {self._table}.", "Nothing was committed. Try again.")

    def release(self) -> None:
        self._done.set()
        with self._mutex, suppress(PilakeError):  # an unreleased lease expires
            self._store.put_if(self._key, json.dumps({"released": self._id}).encode(), self._etag)

    def _write(self, etag: str | None) -> bool:
        holder = {"id": self._id, "machine": _machine(), "pid": os.getpid(), "beat": uuid.uuid4().hex}
        written = self._store.put_if(self._key, json.dumps(holder).encode(), etag)
        if written is None:  # an earlier write of ours may have landed although its reply was lost
            found = self._store.get_tagged(self._key)
            written = found[1] if found and json.loads(found[0]).get("id") == self._id else None
        self._etag = written or self._etag
        return written is not None

    def _renew(self) -> None:
        while not self._done.wait(LEASE_SECONDS / 4):
            with self._mutex, suppress(PilakeError):
                if self._done.is_set() or not self._write(self._etag):
                    return

    def _abandoned(self, body: bytes, etag: str) -> bool:
        holder = json.loads(body)
        if "released" in holder or (holder["machine"] == _machine() and not psutil.pid_exists(holder["pid"])):
            return True
        if self._unchanged[0] != etag:
            self._unchanged = (etag, time.monotonic())
        return time.monotonic() - self._unchanged[1] > LEASE_SECONDS


def _machine() -> str:
    """Equal only where process ids mean the same."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    return f"{socket.gethostname()}-{uuid.getnode()}"
