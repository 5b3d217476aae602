"""A backup's folder: files stored under their SHA-256, and one manifest that names them.

The manifest is replaced in one step, and only then are unnamed files removed. So a backup that is cut short leaves the
one before it whole.
"""

import gzip
import hashlib
import json
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

from filelock import FileLock

from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.lake.store import FolderStore
from pilake.stored import from_stored

FORMAT = 1
MANIFEST = "pilake-backup.json.gz"
OBJECTS = "pilake-objects"
_JOURNAL = "unfinished.jsonl"
_LOCK = "lock"


@dataclass(frozen=True)
class Saved:
    sha256: str
    size: int
    stamp: str = ""  # changes when the original does


@dataclass(kw_only=True)
class Manifest:
    format: int = FORMAT
    pilake: str
    time: str  # when the tables' versions were chosen
    master: bool
    tables: dict[str, tuple[str, int]]  # the id and version of each
    keys: dict[str, str]  # a digest of each secret that the data cannot be used without
    files: dict[str, Saved] = field(default_factory=dict)

    def below(self, folder: str) -> dict[str, Saved]:
        start = f"{folder}/"
        return {name.removeprefix(start): saved for name, saved in self.files.items() if name.startswith(start)}


class Archive:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def manifest(self) -> Manifest | None:
        try:
            fields = json.loads(gzip.decompress((self.folder / MANIFEST).read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (gzip.BadGzipFile, EOFError, zlib.error, ValueError):
            raise PilakeError(f"{self.folder / MANIFEST} is damaged.", "Use another backup or folder.") from None
        if fields["format"] > FORMAT:
            raise ConfigError(f"The backup in {self.folder} was made by a newer Pilake.", "Upgrade Pilake.")
        files = {name: from_stored(Saved, saved) for name, saved in fields["files"].items()}
        for name, saved in files.items():
            if {"", ".", ".."} & set(name.replace("\\", "/").split("/")) or not re.fullmatch(r"\w{64}", saved.sha256):
                raise PilakeError(f"{self.folder / MANIFEST} names a file outside the backup.", "Use another backup.")
        return from_stored(Manifest, {**fields, "files": files})

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder ready to be written, by one process."""
        if not self.folder.parent.is_dir():
            raise ConfigError(f"There is no folder {self.folder.parent}.", "Mount its disk, or make it.")
        names = {path.name for path in self.folder.glob("*")} - {"lost+found"}
        if self.folder.is_file() or (names and OBJECTS not in names):
            raise ConfigError(f"{self.folder} holds something that is not a backup.", "Name a new folder.")
        self.folder.mkdir(mode=0o700, exist_ok=True)
        (self.folder / OBJECTS).mkdir(mode=0o700, exist_ok=True)
        lock = FileLock(self.folder / _LOCK)
        try:
            lock.acquire(blocking=False)
        except TimeoutError:
            raise TransientError(f"Another backup is writing to {self.folder}.", "Let it finish.") from None
        try:
            yield
        finally:
            lock.release()

    def path(self, saved: Saved) -> Path:
        return self.folder / OBJECTS / saved.sha256[:2] / saved.sha256

    def has(self, saved: Saved) -> bool:
        return self.path(saved).is_file() and self.path(saved).stat().st_size == saved.size

    def is_intact(self, saved: Saved) -> bool:
        with suppress(OSError), self.path(saved).open("rb") as file:
            if hasattr(os, "posix_fadvise"):  # read the disk, not the memory of what was sent to it
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return hashlib.file_digest(file, "sha256").hexdigest() == saved.sha256
        return False

    def add(self, name: str, content: IO[bytes], stamp: str = "") -> Saved:
        """Store a file, and read it back."""
        partial, digest = self.folder / OBJECTS / f"{uuid.uuid4().hex}.partial", hashlib.sha256()
        try:
            with partial.open("wb") as file:
                while chunk := content.read(4 << 20):
                    digest.update(chunk)
                    file.write(chunk)
                file.flush()
                os.fsync(file.fileno())
            saved = Saved(digest.hexdigest(), partial.stat().st_size, stamp)
            self.path(saved).parent.mkdir(exist_ok=True)
            partial.replace(self.path(saved))
        finally:
            partial.unlink(missing_ok=True)
        if not self.is_intact(saved):
            raise PilakeError(f"The disk of {self.folder} did not keep what was written to it.", "Use another disk.")
        if stamp:
            with (self.folder / _JOURNAL).open("a", encoding="utf-8") as journal:
                journal.write(f"\n{json.dumps([name, asdict(saved)])}")
        return saved

    def unfinished(self) -> dict[str, Saved]:
        """What a backup that was cut short had copied."""
        found = {}
        with suppress(FileNotFoundError), (self.folder / _JOURNAL).open("rb") as journal:
            for line in journal:
                with suppress(ValueError):  # half a line
                    name, saved = json.loads(line)
                    found[name] = from_stored(Saved, saved)
        return found

    def publish(self, manifest: Manifest) -> None:
        for folder in (self.folder / OBJECTS).iterdir():
            _sync(folder)
        FolderStore(str(self.folder)).put(MANIFEST, gzip.compress(json.dumps(asdict(manifest)).encode()))
        _sync(self.folder)
        (self.folder / _JOURNAL).unlink(missing_ok=True)
        named = {saved.sha256 for saved in manifest.files.values()}
        for path in (self.folder / OBJECTS).rglob("*"):
            if path.name not in named and re.fullmatch(r"[0-9a-f]{64}|[0-9a-f]{32}\.partial", path.name):
                path.unlink()


def _sync(folder: Path) -> None:
    """Make a folder's renames last through a power cut, where the system can."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
