"""Task logs travel to the master while they are written, so they can be read when their worker is off or dead."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

CHUNK = 1 << 20
KEEP_DAYS = 7  # on the worker, after the master has all of a log


def store(folder: Path, name: str, offset: int, content: bytes) -> int:
    """Write a piece of a log on the master, unless it would leave a gap. Gives the log's size there."""
    path = (folder / name).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise ValueError("outside the log folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        if offset <= file.seek(0, os.SEEK_END):
            file.seek(offset)
            file.write(content)
        return file.seek(0, os.SEEK_END)


def remove_older(folder: Path, days: float) -> None:
    """Remove old logs, and the folders that this leaves empty."""
    limit = time.time() - days * 86400
    for parent, _, names in os.walk(folder, topdown=False):
        with suppress(OSError):
            old = [path for name in names if (path := Path(parent, name)).stat().st_mtime < limit]
            unused = bool(old) or os.stat(parent).st_mtime < limit
            for path in old:
                path.unlink()
            if unused and parent != str(folder):
                os.rmdir(parent)


class Shipper:
    """Sends what the master lacks of a worker's logs. `send(name, offset, content)` is `store` on the master."""

    def __init__(self, folder: Path, send: Callable[[str, int, bytes], int]) -> None:
        self._folder, self._send = folder, send
        self._sent: dict[Path, int] = {}

    def ship(self) -> bool:
        """Gives whether any log had grown."""
        grown = False
        for path in self._folder.glob("dag_id=*/**/*.log"):
            info = path.stat()
            if info.st_size > self._sent.get(path, 0):
                grown |= self._ship(path)
            elif info.st_mtime < time.time() - KEEP_DAYS * 86400:
                path.unlink()
                self._sent.pop(path, None)
                with suppress(OSError):
                    os.removedirs(path.parent)
        return grown

    def _ship(self, path: Path) -> bool:
        with path.open("rb") as file:
            first = file.readline(CHUNK)
            if not first.endswith(b"\n") and len(first) < CHUNK:
                return False
            # One attempt can run on several workers, each with a file of its own. Airflow merges NAME and NAME.*.
            name = f"{path.relative_to(self._folder).as_posix()}.{hashlib.sha256(first).hexdigest()[:8]}"
            if path not in self._sent:
                self._sent[path] = self._send(name, 0, b"")
            start = self._sent[path]
            while True:
                file.seek(self._sent[path])
                piece = file.read(CHUNK)
                piece = piece if len(piece) == CHUNK else piece[: piece.rfind(b"\n") + 1]
                if not piece:
                    return self._sent[path] != start
                self._sent[path] = self._send(name, self._sent[path], piece)
