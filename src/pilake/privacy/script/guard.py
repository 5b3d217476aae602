"""What runs inside the script's process: pandas' readers give their frames to the gate before the script."""

import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

import pandas as pd

from pilake.errors import PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.names import plain_name
from pilake.privacy.permits import Tally, authorise
from pilake.privacy.records import Record
from pilake.privacy.registry import Registry
from pilake.privacy.script.forks import Forks
from pilake.privacy.script.frames import gate_frame, holds_cpfs, labels_of
from pilake.privacy.script.options import Deferred
from pilake.privacy.script.outputs import Outputs, adds_to, path_in, query_in, tables_in
from pilake.privacy.script.recognition import is_dataset, names_people
from pilake.workspace import Workspace

_FORMATS = ("csv", "parquet", "json", "excel", "feather", "pickle", "orc", "xml", "stata", "sql")
_GATED = "_pilake_gated"
_PACKED = (".zip", ".bz2", ".xz", ".zst")  # which are not looked into
_CODE = (".py", ".pyc", ".so", ".log")


class Stopped(BaseException):
    """The script reached for data that cannot be guarded. `except Exception` in the script does not catch it."""


@dataclass(frozen=True)
class _Source:
    """Where a frame comes from, as far as is known."""

    path: str | None = None
    deferred: Deferred | None = None
    named: bool = False  # a database table with the dataset's name


class Guard:
    def __init__(
        self, lake: Lake, script: str, dataset: str, purpose: str, subjects: list[str], personal: list[str] | None
    ) -> None:
        self._lake, self._subjects, self._personal = lake, subjects, personal
        self.tally = Tally()
        self.record = Record(f"script {script}", purpose, inputs={dataset: None}, tallies={dataset: self.tally})
        try:
            registry = Registry(lake)
            self.record.registry_version = registry.version
            self._permit = authorise(registry, dataset, purpose)
            if self._permit.needs_consent:
                registry.grants(purpose)  # if it cannot be read, the script does not start
        except PilakeError:
            with suppress(PilakeError, OSError):
                self.record.save(lake.store, "refused")
            raise
        self.record.permits = [self._permit]
        self.frames = 0
        self.refusal: str | None = None
        self._outputs, self._forks = Outputs(), Forks()
        self._sites: set[int] = set()
        self._inside = threading.local()
        self._mutex = threading.Lock()

    def install(self) -> None:
        self.record.save(self._lake.store, "started")
        readers = {name: getattr(pd, name) for name in dir(pd) if name.startswith("read_")}
        for name, reader in readers.items():
            guarded = self._reader(reader)
            for module in (pd, sys.modules[reader.__module__]):
                setattr(module, name, guarded)
        pd.ExcelFile.parse = self._reader(pd.ExcelFile.parse)
        pd.ExcelFile.__init__ = self.feeding(pd.ExcelFile.__init__)
        for name in (f"to_{form}" for form in _FORMATS):
            setattr(pd.DataFrame, name, self._writer(getattr(pd.DataFrame, name)))
        sys.addaudithook(self._audit)

    def finish(self, outcome: str) -> None:
        self._inside.depth = 1
        self._has_read()
        self.record.save(self._lake.store, "refused" if self.refusal else outcome if self.frames else "failed")

    def read(self, value: Any) -> Any:
        """Gate what a reader gave, if it has the subject column. A lookup table passes."""
        return self._gated(value, _Source())

    def frame(self, value: Any) -> Any:
        """As `read`, for the frame that the user named: unless it is plainly something else, it is the dataset."""
        value = self.read(value)
        if isinstance(value, pd.DataFrame) and len(value) and not self._has_read():
            labels = labels_of(value)
            if self._personal is None or set(labels) & set(self._personal):
                self._stop(f"its frame has no column {' and '.join(self._subjects)}, so its rows name nobody")
        return value

    def built(self, value: Any, line: int, is_named: bool) -> Any:
        """A frame made from values. Until something has been read, that is where the dataset comes in."""
        if not (isinstance(value, pd.DataFrame) and len(value)) or (self._has_read() and line not in self._sites):
            return value
        if set(labels_of(value)) & set(self._subjects):
            self._sites.add(line)
        return self.read(value) if is_named or line in self._sites or holds_cpfs(value) else value

    def plain(self, value: Any) -> Any:
        """Parsed JSON and the like that the script uses directly. It must not be the dataset."""
        if isinstance(value, pd.DataFrame):
            return self.read(value)
        if names_people(value, self._subjects):
            self._stop("it uses records of people outside a DataFrame")
        return value

    def feeding(self, opener: Callable[..., Any]) -> Callable[..., Any]:
        """An opener whose file goes only into a guarded reader."""

        @functools.wraps(opener)
        def opened(*args: Any, **options: Any) -> Any:
            with self._trusted():
                return opener(*args, **options)

        return opened

    def _reader(self, reader: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(reader)
        def guarded(*args: Any, **options: Any) -> Any:
            if getattr(self._inside, "depth", 0):  # one reader calling another
                return reader(*args, **options)
            with self._trusted():
                source = self._source(reader.__name__, args, options)
                value = reader(*args, **options)
            return self._gated(value, source) if source else _marked(value)

        return guarded

    def _source(self, reader: str, args: tuple[Any, ...], options: dict[str, Any]) -> _Source | None:
        """None for what the script itself has written."""
        if reader.startswith("read_sql"):
            query, connection = query_in(args, options)
            tables = tables_in(query)
            if self._outputs.has_tables(tables, connection):
                return None
            return _Source(named=any(plain_name(name.rpartition(".")[2]) == self._permit.dataset for name in tables))
        path = path_in(args, options)
        if self._outputs.has_file(path):
            return None
        path = path if path and os.path.exists(path) else None
        return _Source(path, Deferred(options, self._subjects, path))

    def _writer(self, writer: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(writer)
        def noting(frame: pd.DataFrame, *args: Any, **options: Any) -> Any:
            path = None if writer.__name__ == "to_sql" else path_in(args, options)
            adds = path and adds_to(path, args, options)
            with self._trusted():
                result = writer(frame, *args, **options)
            if path and not adds:
                self._outputs.add_file(path)
            elif writer.__name__ == "to_sql" and options.get("if_exists") != "append" and len(args) < 3:
                table, connection = query_in(args, options)
                self._outputs.add_table(".".join(filter(None, (options.get("schema"), table))), connection)
            return result

        return noting

    def _gated(self, value: Any, source: _Source) -> Any:
        if isinstance(value, _Chunks | pd.ExcelFile) or getattr(value, "__dict__", {}).get(_GATED):
            return value
        if isinstance(value, pd.DataFrame):
            frame = self._gated_frame(value, source)
            return _marked(source.deferred.applied(frame) if source.deferred else frame)
        if hasattr(value, "__next__"):
            return _Chunks(value, self.feeding, lambda chunk: self._gated(chunk, source))
        parts = list(value.values()) if isinstance(value, dict) else value
        if isinstance(parts, list) and any(isinstance(part, pd.DataFrame) for part in parts):  # sheets, or HTML tables
            parts = [self._gated(part, source) for part in parts]
            return dict(zip(value, parts, strict=True)) if isinstance(value, dict) else parts
        if names_people(value, self._subjects) or self._is_dataset(source.path):
            self._stop("it reads the dataset as something other than a DataFrame")
        return value

    def _gated_frame(self, frame: pd.DataFrame, source: _Source) -> pd.DataFrame:
        if not set(labels_of(frame)) >= set(self._subjects):
            if len(frame) and self._is_personal(frame, source):
                self._stop(f"it reads personal data without a column called {' and '.join(self._subjects)}")
            return frame
        tally = Tally()
        with self._mutex, self._trusted():
            frame = gate_frame(frame, self._permit, self._subjects, self._personal, tally)
            self.frames += 1
            self.tally.add(tally)
        if self._forks.is_worker:
            self._forks.tell(tally=asdict(tally))
        return frame

    def _is_personal(self, frame: pd.DataFrame, source: _Source) -> bool:
        """For a frame without the subject. With no file to look into, a declared column is all there is to go by."""
        telling = {*self._subjects, *((source.path is None and self._personal) or ())}
        if source.named or telling.intersection(labels_of(frame)) or holds_cpfs(frame):
            return True
        nested = any(names_people(value, self._subjects) for value in frame.iloc[0])
        narrowed = bool(source.deferred and source.deferred.may_hide_subject)
        if nested or (narrowed and str(source.path).endswith(_PACKED)):
            return True
        # A workbook may have a lookup sheet too, so its other sheets count only if columns were left out.
        return self._is_dataset(source.path, workbooks=narrowed)

    def _is_dataset(self, path: str | None, *, workbooks: bool = True) -> bool:
        with self._trusted():
            return bool(path and is_dataset(path, self._subjects, workbooks=workbooks))

    def _has_read(self) -> bool:
        """Whether any row has come through the gate, here or in a worker."""
        with self._mutex:
            for note in () if self._forks.is_worker else self._forks.news():
                self.refusal = self.refusal or note.get("refusal")
                self.frames += "tally" in note
                self.tally.add(Tally(**note.get("tally", {})))
        return self.tally.rows > 0

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        """Python calls this for every file that is opened or renamed, by whichever module."""
        if event not in ("open", "os.rename") or isinstance(args[0], int) or getattr(self._inside, "depth", False):
            return
        name = os.fsdecode(args[0])
        if name.endswith(_CODE) or name.startswith((f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", "/usr/share")):
            return
        path = os.path.realpath(name)
        if event == "os.rename":
            self._outputs.renamed(path, os.path.realpath(os.fsdecode(args[1])))
        elif args[2] & os.O_TRUNC:
            self._outputs.overwritten(path)
        elif not (args[2] & os.O_WRONLY or self._outputs.has_file(path) or os.path.isdir(path)) and self._is_dataset(
            path
        ):
            self._stop(f"it opens {os.path.basename(path)}, which holds personal data, without a pandas reader")

    @contextmanager
    def _trusted(self) -> Iterator[None]:
        self._inside.depth = getattr(self._inside, "depth", 0) + 1
        try:
            yield
        finally:
            self._inside.depth -= 1

    def _stop(self, reason: str) -> NoReturn:
        self.refusal = self.refusal or reason
        if self._forks.is_worker:  # a pool would wait for ever for a worker that `Stopped` had ended
            self._forks.tell(refusal=reason)
            raise RuntimeError(f"The script cannot be guarded: {reason}.")
        raise Stopped(f"The script cannot be guarded: {reason}.")


class _Chunks:
    """Stands for the reader that `chunksize` gives. It offers nothing that would give rows ungated."""

    def __init__(self, reader: Any, trusted: Callable[..., Any], gate: Callable[[Any], Any]) -> None:
        self._reader, self._trusted, self._gate = reader, trusted, gate

    def __iter__(self) -> "_Chunks":
        return self

    def __next__(self) -> Any:
        return self._gate(self._trusted(next)(self._reader))

    def __enter__(self) -> "_Chunks":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        getattr(self._reader, "close", lambda: None)()

    def read(self, *args: Any, **options: Any) -> Any:
        return self._gate(self._trusted(self._reader.read)(*args, **options))

    def get_chunk(self, *args: Any, **options: Any) -> Any:
        return self._gate(self._trusted(self._reader.get_chunk)(*args, **options))


def _marked(value: Any) -> Any:
    """So that a frame goes through the gate once. Unlike `attrs`, the mark is neither copied nor written."""
    if isinstance(value, pd.DataFrame):
        vars(value)[_GATED] = True
    elif hasattr(value, "__next__"):
        return _Chunks(value, lambda function: function, _marked)
    return value


def start(*, workspace: str, **arguments: Any) -> Guard:
    """The first statement of an instrumented script that is run by itself."""
    guard = Guard(Lake(Workspace(workspace)), **arguments)
    guard.install()
    atexit.register(guard.finish, "done")
    return guard
