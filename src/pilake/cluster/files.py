"""Folders that travel between machines as archives."""

import gzip
import io
import os
import tarfile
import uuid
from collections.abc import Mapping
from pathlib import Path, PurePosixPath


def point(link: Path, target: Path) -> None:
    """Make or move a symbolic link in one step."""
    partial = link.with_name(f".{uuid.uuid4().hex}.partial")
    partial.symlink_to(target)
    partial.replace(link)


def files_below(folder: Path) -> list[Path]:
    """A folder's files, without caches, hidden folders, `.env` files and virtual environments."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and name not in ("__pycache__", "node_modules")
            and not os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
            and not Path(parent).resolve().is_relative_to(Path(parent, name).resolve())  # a link that loops
        ]
        found += [Path(parent, name) for name in names if not name.startswith(".env")]
    return sorted(path for path in found if path.is_file())


def archive(files: Mapping[str, bytes], executable: frozenset[str] = frozenset()) -> bytes:
    """A .tar.gz whose bytes depend on nothing but the files' names and contents."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name in sorted({str(folder) for file in files for folder in PurePosixPath(file).parents[:-1]}):
            entry = tarfile.TarInfo(name)  # else Docker picks a folder's mode, and misses its cache
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            tar.addfile(entry)
        for name in sorted(files):
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(files[name]), 0o755 if name in executable else 0o644
            tar.addfile(entry, io.BytesIO(files[name]))
    return gzip.compress(buffer.getvalue(), 6, mtime=0)


def extract(content: bytes, folder: Path, *, durable: bool = False) -> None:
    """Unpack an `archive`. `durable` makes its files outlast a power cut."""
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        for entry in tar:
            target, source = (folder / entry.name).resolve(), tar.extractfile(entry)
            if source and target.is_relative_to(folder.resolve()):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    file.write(source.read())
                    file.flush()
                    if durable:
                        os.fsync(file.fileno())
                target.chmod(entry.mode & 0o755)
