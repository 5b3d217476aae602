"""From a `path:` to the files that it names: on this machine, among the lake's uploads, on S3 or over HTTP."""

import fnmatch
import hashlib
import os
import re
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import IO

import obstore

from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.lake import layout
from pilake.lake.store import BucketStore
from pilake.text import to_text
from pilake.workspace import Workspace

MOST_NAMES_HELD = 10_000  # A folder with more entries is sorted on disk.
_WILDCARD = re.compile(r"[*?[]")
# What Office, Windows, macOS and browsers leave beside people's files.
LITTER = re.compile(
    r"\..*|~\$.*|__MACOSX|_SUCCESS|thumbs\.db|desktop\.ini|.*(\.(tmp|part|partial|crdownload)|:Zone\.Identifier|~)",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Located:
    """One file. `name` is the same on every machine, and holds no secret."""

    name: str
    size: int  # 0 if a web server did not say
    stamp: str  # cheap, and differs when the content does; empty if only the content can tell
    open: Callable[[], AbstractContextManager[IO[bytes]]]  # seekable
    changed: Callable[[], bool]  # whether it has been written to since it was located
    filename: str = ""  # what a web server calls it

    def digest(self) -> str:
        """The SHA-256 of the content."""
        with self.open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]

    def check_unchanged(self) -> None:
        """Call this after reading and before a checkpoint, so that no load mixes two versions of the file."""
        if self.changed():
            raise TransientError(
                f"{self.name} changed while it was being read, so none of it was loaded.",
                "Run again once it is complete.",
            )


class _SourceBucket(BucketStore):
    """A bucket that a pipeline names, and not the lake's."""

    def explain(self, error: BaseException) -> PilakeError:
        failure = super().explain(error)
        return type(failure)(failure.message, failure.hint.replace("PILAKE_LAKE", "`path`"))


def locate(path: str, workspace: Workspace, scratch: Path, *, suffixes: Sequence[str] = ()) -> list[Located]:
    """The files that a file name, folder, glob, s3:// or http(s):// address names, by name. There may be none.

    A folder gives every file below it, or those that end in one of `suffixes`. `**` crosses folders, and wildcards
    ignore case. Hidden and temporary files are left out unless named exactly. A download is kept in `scratch`.
    """
    return sorted(each_file(path, workspace, scratch, suffixes=suffixes), key=lambda file: file.name)


def each_file(path: str, workspace: Workspace, scratch: Path, *, suffixes: Sequence[str] = ()) -> Iterator[Located]:
    """The files of `locate`, one at a time, in memory that does not grow with their number."""
    if is_web(path):
        from pilake.sources.download import Download

        remote = Download(path, scratch)
        yield Located(remote.name, remote.size, remote.stamp, remote.open, lambda: False, remote.filename)
    elif match := re.fullmatch(r"s3a?://([^/]+)/?(.*)", path):
        store = _SourceBucket(f"s3://{match[1]}", workspace.s3())
        yield from _in_bucket(store, match[2].strip("/"), suffixes, f"{store.url}/")
    elif "://" in path:
        raise ConfigError(f"Files cannot be read over {path.partition('://')[0]}.", "Use a path, s3:// or https://.")
    else:
        yield from _here_or_uploaded(workspace_path(path, workspace), workspace, suffixes)


def is_web(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


def workspace_path(path: str, workspace: Workspace) -> str:
    """A path with forward slashes, relative to the workspace unless it was given as an absolute one outside it."""
    given = Path(os.path.normpath(os.path.expanduser(path.replace("\\", "/"))))
    return (given.relative_to(workspace.root) if given.is_relative_to(workspace.root) else given).as_posix()


def local_file(path: Path | str, name: str) -> Located:
    """A file on this machine, under the name that messages and `_source` give it."""
    with _explained(name):
        info = os.stat(path)
    stamp = _stamp(info)
    # FAT and some network shares count in whole seconds, so a fresh file could change again under the same stamp.
    too_fresh = info.st_mtime_ns % 10**9 == 0 and abs(time.time() - info.st_mtime) < 3
    opened, changed = partial(_opened, path, name), partial(_changed, path, stamp)
    return Located(name, info.st_size, "" if too_fresh else stamp, opened, changed)


def _stamp(info: os.stat_result) -> str:
    return f"{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}"


def _opened(path: Path | str, name: str) -> IO[bytes]:
    with _explained(name):
        return open(path, "rb")


def _changed(path: Path | str, stamp: str) -> bool:
    try:
        return _stamp(os.stat(path)) != stamp
    except FileNotFoundError:
        return True


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise TransientError(f"{name} is not there any more.", "Run again.") from None
    except OSError as error:
        raise ConfigError(f"{name} cannot be read: {error.strerror}.", "Check its owner and permissions.") from None


def _here_or_uploaded(pattern: str, workspace: Workspace, suffixes: Sequence[str]) -> Iterator[Located]:
    here = _on_disk(workspace.root, pattern, suffixes, workspace.lake_url)
    for files in (here, _uploaded(pattern, workspace, suffixes)):
        if first := next(files, None):
            # Two names that differ only in their encoding are one file, unpacked twice.
            yield from (list(same)[-1] for _, same in groupby(chain([first], files), lambda file: file.name))
            return
    _require_mounted(pattern, workspace)


def _require_mounted(pattern: str, workspace: Workspace) -> None:
    """Outside the workspace, a folder that is missing or empty is how an unmounted disk or share looks."""
    base, parts = _split(pattern)
    named = workspace.root / base
    is_file = not parts and named.suffix and not named.is_dir()
    folder = Path(os.path.realpath(named.parent if is_file else named))
    if folder.is_relative_to(os.path.realpath(workspace.root)):
        return
    if not os.path.isdir(folder):
        raise ConfigError(f"The folder {folder} is not on this machine.", "Mount its disk or share, or correct `path`.")
    with _explained(str(folder)), os.scandir(folder) as listing:
        if not any(listing):
            raise ConfigError(
                f"The folder {folder} is empty, as it would be if its disk or share were not mounted.",
                "Mount it. If the folder is meant to be empty at times, leave a file called .keep in it.",
            )


def _uploaded(pattern: str, workspace: Workspace, suffixes: Sequence[str]) -> Iterator[Located]:
    if os.path.isabs(pattern) or pattern.startswith(".."):
        return
    if workspace.lake_url.startswith("s3://"):
        store = BucketStore(f"{workspace.lake_url}/{layout.UPLOADS}", workspace.s3())
        yield from _in_bucket(store, "" if pattern == "." else pattern, suffixes, "")
    else:
        yield from _on_disk(Path(workspace.lake_url, layout.UPLOADS), pattern, suffixes, "")


def _on_disk(root: Path, pattern: str, suffixes: Sequence[str], lake: str) -> Iterator[Located]:
    if (root / pattern).is_file():
        yield local_file(root / pattern, _readable(pattern))
        return
    base, parts = (pattern, []) if (root / pattern).is_dir() else _split(pattern)
    if not (root / base).is_dir():
        return
    depth = len(parts) if parts and "**" not in parts else None
    # Plain strings: for a folder of 100,000 invoices, building paths costs more than reading the files.
    folder = str(root / base)
    start = _readable(Path(base, "x").as_posix())[:-1]  # This is `base` and a slash, or nothing for the root itself.
    for relative in _walk(root / base, depth, {os.path.realpath(lake)} if lake else set()):
        names = list(map(_readable, relative))
        if _wanted(names, parts, suffixes):
            yield local_file(os.path.join(folder, *relative), start + "/".join(names))


def _walk(folder: Path, depth: int | None, seen: set[str]) -> Iterator[list[str]]:
    """In the order of the files' paths. Follows links, but not in circles."""
    for name in _in_order(_names_in(folder)):
        if not name.endswith("/"):
            yield [name]
        elif depth != 1 and name != "lost+found/":
            above = seen | {os.path.realpath(folder)}
            if os.path.realpath(folder / name) not in above:
                yield from ([name[:-1], *rest] for rest in _walk(folder / name, depth and depth - 1, above))


def _names_in(folder: Path) -> Iterator[str]:
    """Those of folders end in a slash."""
    with _explained(str(folder)), os.scandir(folder) as listing:
        entries = (entry for entry in listing if not LITTER.fullmatch(entry.name))
        yield from (entry.name + "/" * entry.is_dir() for entry in entries if entry.is_file() or entry.is_dir())


def _in_order(names: Iterator[str]) -> Iterator[str]:
    first = list(islice(names, MOST_NAMES_HELD))
    if len(first) < MOST_NAMES_HELD:
        yield from sorted(first, key=_readable)
        return
    import sqlite3

    # A database with no name is a temporary file, of which SQLite keeps a few megabytes in memory.
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE names (readable, name)")
        rows = ((_readable(name), os.fsencode(name)) for name in chain(first, names))
        database.executemany("INSERT INTO names VALUES (?, ?)", rows)
        for (name,) in database.execute("SELECT name FROM names ORDER BY readable, rowid"):
            yield os.fsdecode(name)


def _in_bucket(store: BucketStore, pattern: str, suffixes: Sequence[str], prefix: str) -> Iterator[Located]:
    def stamp_of(key: str) -> tuple[int, str] | None:
        with store.explained():
            try:
                meta = obstore.head(store.client, key)
            except FileNotFoundError:
                return None
        return meta["size"], meta["e_tag"] or ""

    def located(key: str, size: int, etag: str) -> Located:
        return Located(prefix + key, size, etag, partial(store.open, key), lambda: stamp_of(key) != (size, etag))

    if pattern and (exact := stamp_of(pattern)):
        yield located(pattern, *exact)
        return
    base, parts = _split(pattern)
    for entry in store.entries(base):
        relative = entry.key.removeprefix(base).strip("/").split("/")
        if relative != [""] and not any(map(LITTER.fullmatch, relative)) and _wanted(relative, parts, suffixes):
            yield located(entry.key, entry.size, entry.etag)


def _split(pattern: str) -> tuple[str, list[str]]:
    """The folder before the first wildcard, and the parts from there on."""
    parts = pattern.split("/")
    first = next((index for index, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    return "/".join(parts[:first]) or ("/" if pattern.startswith("/") else ""), parts[first:]


def _wanted(relative: list[str], parts: list[str], suffixes: Sequence[str]) -> bool:
    if parts:
        return _matches(relative, parts)
    return not suffixes or relative[-1].lower().endswith(tuple(suffixes))


def _matches(names: list[str], parts: list[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    if parts[0] == "**":
        return len(parts) == 1 or any(_matches(names[skip:], parts[1:]) for skip in range(len(names)))
    name, part = (unicodedata.normalize("NFC", text).lower() for text in (names[0], parts[0]))
    return (name == part or fnmatch.fnmatchcase(name, part)) and _matches(names[1:], parts[1:])


def _readable(name: str) -> str:
    """Names unpacked from an old Windows archive are not UTF-8. A file is known by this name, so it is no guess."""
    return name if name.isascii() else to_text(os.fsencode(name), legacy="latin-1")
