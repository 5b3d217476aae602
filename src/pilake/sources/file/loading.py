"""Which files a run reads, in each mode, and what it remembers of them."""

import hashlib
import io
import json
import math
import re
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import IO, Any, cast

import pyarrow as pa

from pilake.errors import ConfigError, DataError
from pilake.lake.report import Report
from pilake.pipeline.sources.file import FileSource, ReadSettings
from pilake.sources.base import BLANK_FILES, Blob, Checkpoint, Event, Reject, Replaces, Rows, SourceContext, Unchanged
from pilake.sources.file.archives import DOCUMENTS
from pilake.sources.file.choosing import widest
from pilake.sources.file.formats import read_any
from pilake.sources.file.headers import Headers
from pilake.sources.file.reading import Lessons, Reading
from pilake.sources.file.small_files import FEWEST, content_of, groups_of, read_together
from pilake.sources.locate import Located, locate

SURVEYED_FILES = 24


def read(spec: FileSource, context: SourceContext) -> Iterator[Event]:
    """The events of one run of a `file` source."""
    files = find_files(spec, context)
    if not files:
        message = f"No file matches {spec.path}."
        if spec.mode != "incremental":
            raise ConfigError(message, "Paths start at the workspace. For workers, send files with `pilake upload`.")
        context.report.warn(message)
        return
    load = _Load(spec, context)
    if spec.mode == "overwrite":
        yield from load.overwrite(files)
    else:
        yield from load.add(files)


def find_files(spec: FileSource, context: SourceContext) -> list[Located]:
    """A folder's manuals and pictures are not data, unless the format is raw."""
    files = locate(spec.path, context.workspace, context.scratch)
    if spec.format == "raw" or len(files) < 2 or re.search(r"\.\w+$", spec.path):
        return files
    data = [file for file in files if not DOCUMENTS.fullmatch(file.name)] or files
    if len(data) < len(files):
        context.report.warn(f"{len(files) - len(data)} file(s) in {spec.path} are not data, and were left out.")
    return data


class _Load:
    def __init__(self, spec: FileSource, context: SourceContext) -> None:
        self._spec, self._context, self._report = spec, context, context.report
        self._loaded: dict[str, dict[str, Any]] = dict(context.state.get("files", {}))
        self._lessons = Lessons(context.stored_types(), dict(context.state.get("conventions", {})))
        given = spec.model_dump(include=set(ReadSettings.model_fields), exclude_defaults=True)
        self._settings = hashlib.sha256(json.dumps(given).encode()).hexdigest()[:12]
        self._done = self._total = 0
        self._headers = Headers()

    def overwrite(self, files: list[Located]) -> Iterator[Event]:
        whole = self._context.state.get("mode") == "overwrite" and set(self._loaded) == {file.name for file in files}
        if whole and all(map(self._is_loaded, files)):
            self._report.count("unchanged files", len(files))
            yield Unchanged()
            return
        self._loaded = {}
        self._prepare(files)
        for group in groups_of(files):
            yield from self._read_group(group)
        if all(file.size == 0 for file in files) and not any(entry["origins"] for entry in self._loaded.values()):
            raise DataError(f"{files[0].name} is empty, so the table was left as it is.", "Fetch or copy it again.")
        self._mention_copies(files)
        yield from self._finish()

    def add(self, files: list[Located]) -> Iterator[Event]:
        incremental = self._spec.mode == "incremental"
        before = dict(self._loaded)
        due = [file for file in files if not ((incremental or self._context.repeated) and self._is_loaded(file))]
        if len(due) < len(files):
            self._report.count("unchanged files", len(files) - len(due))
        if not incremental:
            self._loaded = {file.name: self._loaded[file.name] for file in files if file.name in self._loaded}
        self._prepare(due)
        for group in groups_of(due):
            yield from self._read_group(group)
        if due or self._loaded != before:
            self._mention_copies(due)
            yield from self._finish()

    def _is_loaded(self, file: Located) -> bool:
        """By the stamp if it is the same, else by the content. The new stamp then spares the next run."""
        entry = self._loaded.get(file.name)
        # An append cannot take rows back, so a run that is repeated under new settings must not add them again.
        if not entry or (entry["settings"] != self._settings and self._spec.mode != "append"):
            return False
        if file.stamp and file.stamp == entry["stamp"]:
            return True
        if file.digest() != entry["sha256"]:
            return False
        self._loaded[file.name] = {**entry, "stamp": file.stamp}
        return True

    def _prepare(self, files: list[Located]) -> None:
        self._total = sum(file.size for file in files)
        if len(files) > 1 and not self._lessons.types and self._spec.format != "raw":
            survey(files, self._spec, self._lessons, self._context)

    def _read_group(self, files: list[Located]) -> Iterator[Event]:
        """The first by itself, and the others together if they are like it. If not, each half gets the same chance."""
        first, *others = files
        reading = Reading(first.name, self._spec, self._report, self._lessons)
        yield from self._in_place_of_earlier([first], self._read(first, reading))
        if len(others) >= FEWEST and (rows := read_together(others, first, reading)):
            yield from self._in_place_of_earlier(others, self._together(others, rows))
            return
        for half in filter(None, (others[: len(others) // 2], others[len(others) // 2 :])):
            yield from self._read_group(half)

    def _in_place_of_earlier(self, files: list[Located], events: Iterator[Event]) -> Iterator[Event]:
        """In incremental mode, the files' rows replace those that they gave before, and may then be committed."""
        if self._spec.mode != "incremental":
            yield from events
            return
        for file in files:
            yield from (Replaces(file.name + suffix) for suffix in self._loaded.get(file.name, {}).get("origins", ()))
        yield from events
        yield Checkpoint(self._state)

    def _together(self, files: list[Located], rows: Rows) -> Iterator[Event]:
        for file in files:
            file.check_unchanged()
            self._remember(file, hashlib.sha256(content_of(file)).hexdigest(), {""})
        self._report.progress(self._done, self._total)
        yield rows

    def _read(self, file: Located, reading: Reading) -> Iterator[Event]:
        origins: set[str] = set()
        rows = rejected = 0
        with file.open() as raw:
            content = _Hashing(raw)
            try:
                for event in self._events(file, content, reading):
                    if isinstance(event, Rows | Reject):
                        origins.add(str(event.origin).removeprefix(file.name))
                        rows += event.data.num_rows if isinstance(event, Rows) else 0
                        rejected += isinstance(event, Reject)
                        self._report.progress(self._done + min(content.hashed, file.size), self._total or None)
                    yield event
            except DataError:
                file.check_unchanged()  # half a file is no reason to give up
                raise
            digest = content.digest()
        file.check_unchanged()
        if rejected > rows:
            self._report.warn(f"{file.name}: {rejected:,} of its {rows + rejected:,} rows were rejected.")
        elif not rows:
            self._report.warn(f"{file.name} has no rows.")
        is_whole = file.size and not rejected and reading.found.get("format") in ("parquet", "json")
        if not (rows or is_whole):
            self._report.count(BLANK_FILES)
        self._remember(file, digest, origins)

    def _remember(self, file: Located, digest: str, origins: set[str]) -> None:
        self._done += file.size
        self._report.count("files")
        entry = {"stamp": file.stamp, "sha256": digest, "settings": self._settings, "origins": sorted(origins)}
        self._loaded[file.name] = entry

    def _events(self, file: Located, content: "_Hashing", reading: Reading) -> Iterator[Event]:
        stream = cast(IO[bytes], content)
        if self._spec.format != "raw":
            for event in read_any(stream, reading, self._context.scratch, file.filename):
                if other := self._headers.unlike(file.name, event, reading):
                    reading.warn(f"it has few columns in common with {other}. If it is another table, narrow `path`.")
                yield event
            return
        # A copy, so that what is stored under a hash is what was hashed.
        copy = self._context.scratch / "blob"
        with copy.open("wb") as target:
            shutil.copyfileobj(stream, target, 1 << 20)
        digest = content.digest()
        suffix = re.search(r"\.[A-Za-z0-9]{1,10}$", file.filename or file.name)
        name = digest + (suffix[0].lower() if suffix else "")
        yield Blob(name, lambda: copy.open("rb"))
        row = {"path": [file.name], "size": [content.hashed], "sha256": [digest], "file": [f"_files/{name}"]}
        yield Rows(pa.table(row), file.name)

    def _mention_copies(self, due: list[Located]) -> None:
        first: dict[str, str] = {}
        fresh = {file.name for file in due}
        for name, entry in self._loaded.items() if self._spec.format != "raw" else ():
            original = first.setdefault(entry["sha256"], name)
            if original != name and name in fresh and entry["origins"]:
                self._report.warn(f"{name} has the same content as {original}, and both were loaded.")

    def _finish(self) -> Iterator[Event]:
        if self._lessons.records:
            yield from self._lessons.records.finish()
        yield Checkpoint(self._state)

    def _state(self) -> dict[str, Any]:
        return {"mode": self._spec.mode, "files": dict(self._loaded), "conventions": dict(self._lessons.conventions)}


def survey(files: list[Located], settings: ReadSettings, lessons: Lessons, context: SourceContext) -> None:
    """Look at the start of several files before types are fixed, as the first may be too small to tell."""
    step = math.ceil(len(files) / SURVEYED_FILES)
    for file in files[::-step][::-1]:  # Counting from the end makes sure that the last file is among them.
        reading = Reading(file.name, settings, Report(context.name), glance=True)
        with (
            suppress(DataError),
            file.open() as raw,
            closing(read_any(raw, reading, context.scratch, file.filename)) as events,
        ):
            rows = next((event for event in events if isinstance(event, Rows)), None)
            if reading.found.get("format") == "parquet":
                return
            for column in rows.data.schema if rows else ():
                if column.name not in reading.unsure:
                    lessons.hints[column.name] = widest(column.type, lessons.hints.get(column.name, column.type))
        for name, convention in reading.lessons.conventions.items():
            proven = {key: value for key, value in convention.items() if (name, key) not in reading.assumed}
            lessons.conventions[name] = {**proven, **lessons.conventions.get(name, {})}


class _Hashing(io.RawIOBase):
    """A seekable file that hashes its bytes as they are first read in order, which saves a second pass."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._hash = hashlib.sha256()
        self.hashed = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        start = self._file.tell()
        data = self._file.read(size)
        if start <= self.hashed < start + len(data):
            self._hash.update(memoryview(data)[self.hashed - start :])
            self.hashed = start + len(data)
        return data

    def digest(self) -> str:
        self._file.seek(self.hashed)
        while self.read(1 << 20):
            pass
        return self._hash.hexdigest()
