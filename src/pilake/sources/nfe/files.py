"""Documents in files and zip archives, on disk or on S3."""

import hashlib
import os
import zipfile
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import filterfalse, islice
from typing import Any

from pilake.errors import ConfigError
from pilake.pipeline.sources.nfe import NfeSource
from pilake.sources.base import SourceContext
from pilake.sources.locate import Located, each_file
from pilake.sources.nfe.archives import SUFFIXES, limited, members, problem_of, raise_disk_fault
from pilake.sources.nfe.feed import KEPT_OF_OVERSIZED, Document, Entry
from pilake.sources.nfe.file_log import FileLog
from pilake.sources.nfe.plain import MAX_BYTES
from pilake.sources.packing import DAMAGE, ZIP

_AHEAD = 16
_FROM_DISK = 64
MOST_HELD = 10_000  # If more files than this are to be read, they are listed a second time and not kept in memory.


class Files:
    def __init__(self, spec: NfeSource, context: SourceContext) -> None:
        self._scratch = context.scratch
        self._settings, self._mode = spec.model_dump_json(include={"columns", "keep_xml", "encoding"}), spec.mode
        earlier = FileLog(context.state)
        self._known = earlier if spec.mode == "incremental" else FileLog({})
        listing = partial(each_file, spec.path or "", context.workspace, context.scratch, suffixes=SUFFIXES)
        held: list[Located] = []
        count = done = size = 0
        for file in listing():
            is_done = earlier.is_done(file)
            count, done = count + 1, done + is_done
            if not (is_done and spec.mode == "incremental"):
                size += file.size
                held += [file] if len(held) < MOST_HELD else []
        if not count and spec.mode != "incremental":
            raise ConfigError(f"No XML or zip file matches {spec.path}.", "Paths are relative to the workspace.")
        if not count and not earlier:
            context.report.warn(f"No XML or zip file matches {spec.path} yet.")
        same_settings = context.state.get("settings") == self._settings
        if spec.mode == "incremental" and earlier and not same_settings:
            context.report.warn(
                "`columns`, `keep_xml` or `encoding` has changed, and applies only to new files. "
                f"To read the others again, run `pilake rebuild bronze.{context.name}`."
            )
        overwrote = spec.mode == context.state.get("mode") == "overwrite"
        self.unchanged = overwrote and same_settings and len(earlier) == count == done
        self.total: float | None = size
        self._remote = bool(held) and not (context.workspace.root / held[0].name).exists()
        self._waiting = iter(held) if len(held) < MOST_HELD else filterfalse(self._known.is_done, listing())

    def entries(self) -> Generator[Entry, None, None]:
        position = 0
        for file, data in self._fetched():
            if data.startswith(ZIP):
                yield from self._archive(file, data, position)
            else:
                problem = problem_of(file.name, data, file.size)
                yield self._single(file, Document(file.name, "", data, problem), position + file.size)
            position += file.size

    def advance(self, mark: tuple[str, list[Any]]) -> None:
        self._known.add(*mark)

    def state(self) -> dict[str, Any]:
        return {**self._known.state(), "settings": self._settings, "mode": self._mode}

    def _fetched(self) -> Iterator[tuple[Located, bytes]]:
        """Over a network, waiting for one small file at a time would take longer than parsing them."""
        if not self._remote:
            yield from _from_disk(self._waiting)
            return
        ahead: deque[tuple[Located, Future[bytes]]] = deque()
        with ThreadPoolExecutor(_AHEAD) as pool:
            for file in self._waiting:
                ahead.append((file, pool.submit(_start_of, file)))
                while len(ahead) > _AHEAD or sum(waiting.size for waiting, _ in ahead) > MAX_BYTES:
                    yield ahead[0][0], ahead.popleft()[1].result()
            yield from ((file, data.result()) for file, data in ahead)

    def _single(self, file: Located, document: Document, position: float) -> Entry:
        digest = _short(b"%d:" % file.size + document.data)
        mark = (file.name, [file.stamp, digest])
        if self._known.has_content(file.name, digest):
            return Entry(None, mark, position)
        return Entry(document, mark, position, file.name if file.name in self._known else None)

    def _archive(self, file: Located, start: bytes, position: float) -> Iterator[Entry]:
        with file.open() as content:
            try:
                archive = zipfile.ZipFile(content)
            except DAMAGE as error:
                raise_disk_fault(error)
                yield self._single(file, Document(file.name, "", start, "a damaged zip archive"), position + file.size)
                return
            digest = _short(
                b"".join(f"{item.filename}:{item.CRC}:{item.file_size}/".encode() for item in archive.infolist())
            )
            same = self._known.has_content(file.name, digest)
            skipped = self._known.members_done(file.name) if same else 0
            if file.name in self._known and not same:
                yield Entry(None, (file.name, [file.stamp, digest, 0]), position, file.name)
            if skipped is not None:
                step = file.size / max(len(archive.infolist()), 1)
                for done, (name, read) in enumerate(members(archive, self._scratch), 1):
                    if done > skipped:
                        document = Document(file.name, name, *read())
                        if document.problem or done % 200 == 0:
                            file.check_unchanged()  # one that is being copied over would look damaged
                        mark = (file.name, [file.stamp, digest, done])
                        yield Entry(document, mark, position + min(done * step, file.size))
        file.check_unchanged()
        yield Entry(None, (file.name, [file.stamp, digest]), position + file.size)


def _from_disk(files: Iterator[Located]) -> Iterator[tuple[Located, bytes]]:
    """A disk that is asked for many small files at once gives them in half the time."""
    while group := list(islice(files, _FROM_DISK)):
        with ExitStack() as stack:
            contents = [stack.enter_context(file.open()) for file in group]
            for content in contents:
                with suppress(AttributeError, OSError):  # Windows and macOS take no such advice
                    os.posix_fadvise(content.fileno(), 0, KEPT_OF_OVERSIZED, os.POSIX_FADV_WILLNEED)
            for file, content in zip(group, contents, strict=True):
                yield file, limited(content, file.size)


def _start_of(file: Located) -> bytes:
    with file.open() as content:
        return limited(content, file.size)


def _short(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]
