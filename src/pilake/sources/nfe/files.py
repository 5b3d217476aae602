"""Documents in files and zip archives, on disk or on S3."""

import errno
import hashlib
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import IO, Any

from pilake.errors import ConfigError
from pilake.pipeline.sources.nfe import NfeSource
from pilake.sources.base import SourceContext
from pilake.sources.locate import Located, locate
from pilake.sources.nfe.feed import KEPT_OF_OVERSIZED, Entry
from pilake.sources.nfe.parser import Document
from pilake.sources.nfe.plain import MAX_BYTES, TOO_LARGE

# Archives that cannot be opened are listed too, so that they are rejected and not overlooked.
SUFFIXES = (".xml", ".xml.gz", ".zip", ".rar", ".7z")
MAX_NESTING = 4
MAX_INNER_ARCHIVE = 4 << 30
_ZIP, _OTHER_ARCHIVES = (b"PK\3\4", b"PK\5\6"), (b"Rar!", b"7z\xbc\xaf")
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OverflowError, RuntimeError, OSError)
_NOT_XML = b"<other/>"  # stands for a member that is counted without being read, such as a PDF
_AHEAD = 16

Member = tuple[str, Callable[[], tuple[bytes, str]]]  # its name, and a function that gives its bytes and problem


class Files:
    """The state gives each file's stamp and digest and, for an archive that was left midway, the members done."""

    def __init__(self, spec: NfeSource, context: SourceContext) -> None:
        self._scratch = context.scratch
        self._files = locate(spec.path or "", context.workspace, context.scratch, suffixes=SUFFIXES)
        if not self._files and spec.mode != "incremental":
            raise ConfigError(f"No XML or zip file matches {spec.path}.", "Paths are relative to the workspace.")
        earlier: dict[str, list[Any]] = context.state.get("files", {})
        if not self._files and not earlier:
            context.report.warn(f"No XML or zip file matches {spec.path} yet.")
        self._remote = bool(self._files) and not (context.workspace.root / self._files[0].name).exists()
        self._settings = spec.model_dump_json(include={"columns", "keep_xml", "encoding"})
        self.unchanged = (
            spec.mode == "overwrite"
            and context.state.get("settings") == self._settings
            and len(earlier) == len(self._files)
            and all(_is_done(file, earlier.get(file.name)) for file in self._files)
        )
        self._known = earlier if spec.mode == "incremental" or self.unchanged else {}
        self._files = [file for file in self._files if not _is_done(file, self._known.get(file.name))]
        self.total: float | None = sum(file.size for file in self._files)

    def entries(self) -> Generator[Entry, None, None]:
        position = 0
        for file, data in self._fetched():
            if data.startswith(_ZIP):
                yield from self._archive(file, data, position)
            else:
                problem = TOO_LARGE if file.size > MAX_BYTES else _archive_problem(data)
                yield self._single(file, Document(file.name, "", data, problem), position + file.size)
            position += file.size

    def advance(self, mark: tuple[str, list[Any]]) -> None:
        self._known[mark[0]] = mark[1]

    def state(self) -> dict[str, Any]:
        return {"files": self._known, "settings": self._settings}

    def _fetched(self) -> Iterator[tuple[Located, bytes]]:
        """Over a network, waiting for one small file at a time would take longer than parsing them."""
        if not self._remote:
            yield from ((file, _start_of(file)) for file in self._files)
            return
        ahead: deque[tuple[Located, Future[bytes]]] = deque()
        with ThreadPoolExecutor(_AHEAD) as pool:
            for file in self._files:
                ahead.append((file, pool.submit(_start_of, file)))
                while len(ahead) > _AHEAD or sum(waiting.size for waiting, _ in ahead) > MAX_BYTES:
                    yield ahead[0][0], ahead.popleft()[1].result()
            yield from ((file, data.result()) for file, data in ahead)

    def _single(self, file: Located, document: Document, position: float) -> Entry:
        digest = _short(b"%d:" % file.size + document.data)
        earlier = self._known.get(file.name)
        mark = (file.name, [file.stamp, digest])
        if earlier and earlier[1] == digest:
            return Entry(None, mark, position)
        return Entry(document, mark, position, file.name if earlier else None)

    def _archive(self, file: Located, start: bytes, position: float) -> Iterator[Entry]:
        with file.open() as content:
            try:
                archive = zipfile.ZipFile(content)
            except _DAMAGE:
                yield self._single(file, Document(file.name, "", start, "a damaged zip archive"), position + file.size)
                return
            digest = _short(
                b"".join(f"{item.filename}:{item.CRC}:{item.file_size}/".encode() for item in archive.infolist())
            )
            earlier = self._known.get(file.name)
            same = bool(earlier and earlier[1] == digest)
            if earlier and not same:
                yield Entry(None, (file.name, [file.stamp, digest, 0]), position, file.name)
            if not (earlier and same and len(earlier) == 2):
                skipped = earlier[2] if earlier and same else 0
                step = file.size / max(len(archive.infolist()), 1)
                for done, (name, read) in enumerate(self._members(archive, "", 1), 1):
                    if done > skipped:
                        document = Document(file.name, name, *read())
                        if document.problem:
                            file.check_unchanged()  # it may only look damaged because it is being copied over
                        mark = (file.name, [file.stamp, digest, done])
                        yield Entry(document, mark, position + min(done * step, file.size))
        yield Entry(None, (file.name, [file.stamp, digest]), position + file.size)

    def _members(self, archive: zipfile.ZipFile, folder: str, depth: int) -> Iterator[Member]:
        for item in archive.infolist():
            name = item.filename.replace("\\", "/")
            if not name or name.endswith("/") or name.startswith("__MACOSX/") or "/._" in f"/{name}":
                continue
            if name.lower().endswith(".zip"):
                yield from self._inner(archive, item, folder + name, depth)
            else:
                yield folder + name, partial(_read_member, archive, item)

    def _inner(self, outer: zipfile.ZipFile, item: zipfile.ZipInfo, name: str, depth: int) -> Iterator[Member]:
        if depth == MAX_NESTING or item.file_size > MAX_INNER_ARCHIVE:
            yield (
                name,
                lambda: (b"", f"archives may be nested {MAX_NESTING} deep, and {MAX_INNER_ARCHIVE >> 30} GiB each"),
            )
            return
        with tempfile.TemporaryFile(dir=self._scratch) as copy:
            try:
                with outer.open(item) as content:
                    shutil.copyfileobj(content, copy)
                archive = zipfile.ZipFile(copy)
            except _DAMAGE as error:
                problem = _member_problem(item, error)
                yield name, lambda: (b"", problem)
            else:
                yield from self._members(archive, f"{name}/", depth + 1)


def _is_done(file: Located, earlier: list[Any] | None) -> bool:
    return bool(earlier and len(earlier) == 2 and file.stamp and earlier[0] == file.stamp)


def _start_of(file: Located) -> bytes:
    """A document whole, or the first bytes of an archive or of a file that is too large."""
    with file.open() as content:
        return _limited(content, file.size)


def _limited(content: IO[bytes], size: int) -> bytes:
    data = content.read(KEPT_OF_OVERSIZED)
    if len(data) < KEPT_OF_OVERSIZED or size > MAX_BYTES or data.startswith(_ZIP + _OTHER_ARCHIVES):
        return data
    return data + content.read(MAX_BYTES)


def _read_member(archive: zipfile.ZipFile, item: zipfile.ZipInfo) -> tuple[bytes, str]:
    try:
        with archive.open(item) as content:
            if item.filename.lower().endswith(SUFFIXES):
                data = _limited(content, item.file_size)
            elif (data := content.read(64)).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<?xml"):  # under another name
                data += _limited(content, item.file_size)
            else:
                return _NOT_XML, ""
    except _DAMAGE as error:
        return b"", _member_problem(item, error)
    return data, TOO_LARGE if item.file_size > MAX_BYTES else _archive_problem(data)


def _member_problem(item: zipfile.ZipInfo, error: Exception) -> str:
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # the disk's fault, not the archive's
        raise error
    if item.flag_bits & 1:
        return "protected by a password"
    return "compressed by an unsupported method" if isinstance(error, NotImplementedError) else "damaged in the archive"


def _archive_problem(data: bytes) -> str:
    return "a RAR or 7z archive; unpack it, or save it as zip" if data.startswith(_OTHER_ARCHIVES) else ""


def _short(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]
