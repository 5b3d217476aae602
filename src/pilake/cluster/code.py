"""A workspace's pipelines, SQL, jobs and stacks as one archive, named by its content."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable, Container, Iterable
from pathlib import Path

from pilake.cluster.files import archive, extract, files_below
from pilake.errors import ConfigError, TransientError
from pilake.private_files import write_private

FOLDERS = ("dags", "python_jobs", "spark_jobs", "stacks", "scrapers", "examples", "sql", "connectors")
MAX_BYTES = 32 << 20  # the master holds it in memory


def pack(root: Path, others: Iterable[Path] = ()) -> bytes:
    """The code folders, and the `others`: files elsewhere in the workspace that pipelines name."""
    paths = {path for folder in FOLDERS for path in files_below(root / folder)} | set(others)
    if sum(path.stat().st_size for path in paths) > MAX_BYTES:
        largest = max(paths, key=lambda path: path.stat().st_size).relative_to(root)
        raise ConfigError(
            f"The code is over {MAX_BYTES >> 20} MiB, and its largest file is {largest}.",
            "Keep data in data/, and send it with `pilake upload`.",
        )
    names = {path.relative_to(root).as_posix(): path for path in paths}
    executable = frozenset(name for name, path in names.items() if path.stat().st_mode & 0o100)
    # The empty file keeps the folder that marks a workspace.
    return archive(
        {"dags/pipelines/.keep": b""} | {name: path.read_bytes() for name, path in names.items()}, executable
    )


def version_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class Shelf:
    """The master's folder of deployed code. Old versions stay, because a run keeps the one it started with."""

    def __init__(self, shared: Path) -> None:
        self.folder = shared / "code"

    def add(self, content: bytes) -> str:
        version = version_of(content)
        write_private(self.folder / f"{version}.tar.gz", content)
        write_private(self.folder / "current", version)
        return version

    def current(self) -> str:
        return (self.folder / "current").read_text()

    def get(self, version: str) -> bytes:
        if not re.fullmatch(r"[0-9a-f]{16}", version):
            raise FileNotFoundError(version)
        return (self.folder / f"{version}.tar.gz").read_bytes()


def unpack(version: str, fetch: Callable[[str], bytes], target: Path) -> Path:
    """Make `target` hold this version. It appears whole or not at all, whoever else is unpacking it."""
    if not target.exists():
        content = fetch(version)
        if version_of(content) != version:
            raise TransientError(f"Version {version} of the code arrived damaged.", "Run `pilake master deploy`.")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
        try:
            extract(content, partial, durable=True)
            partial.chmod(0o755)
            partial.rename(target)
        except OSError:
            if not target.exists():
                raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return target


def remove_others(folder: Path, keep: Container[Path | None]) -> None:
    """Remove the unpacked versions in a folder, but for these."""
    for version in folder.iterdir():
        if version not in keep:
            shutil.rmtree(version, ignore_errors=True)
