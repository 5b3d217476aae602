"""What runs inside the script's process: pandas' readers give their frames to the gate before the script."""

import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd

from pilake.errors import PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.names import plain_name
from pilake.privacy.peek import columns_of, head_of, mostly_cpfs
from pilake.privacy.permits import Tally, authorise
from pilake.privacy.records import Record
from pilake.privacy.registry import Registry
from pilake.privacy.script.frames import gate_frame, holds_cpfs, labels_of
from pilake.workspace import Workspace

_WRITERS = ("to_csv", "to_parquet", "to_json", "to_excel", "to_feather", "to_pickle", "to_orc", "to_xml", "to_stata")
_PATH_KEYS = ("filepath_or_buffer", "path_or_buf", "path_or_buffer", "path", "io", "excel_writer")
_GATED = "_pilake_gated"
_CODE = (".py", ".pyc", ".so", ".log")


class Stopped(BaseException):
    """The script reached for data that cannot be guarded. `except Exception` in the script does not catch it."""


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
        self._written: set[str] = set()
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
        for name in _WRITERS:
            setattr(pd.DataFrame, name, self._writer(getattr(pd.DataFrame, name)))
        sys.addaudithook(self._audit)

    def finish(self, outcome: str) -> None:
        self._inside.depth = 1
        self.record.save(self._lake.store, "refused" if self.refusal else outcome)

    def read(self, value: Any) -> Any:
        """Gate what a reader gave, if it has the subject column. A lookup table passes."""
        return self._gated(value, None)

    def frame(self, value: Any) -> Any:
        """As `read`, for the frame that the user named: unless it is plainly something else, it is the dataset."""
        value = self.read(value)
        if isinstance(value, pd.DataFrame) and len(value) and not self.frames:
            labels = labels_of(value)
            if self._personal is None or set(labels) & set(self._personal):
                self._stop(f"its frame has no column {' and '.join(self._subjects)}, so its rows name nobody")
        return value

    def built(self, value: Any, line: int) -> Any:
        """A frame made from values. Until something has been read, that is where the dataset comes in."""
        if self.frames and line not in self._sites:
            return value
        before = self.frames
        value = self.read(value)
        self._sites.update([line] if self.frames > before else [])
        return value

    def plain(self, value: Any) -> Any:
        """Parsed JSON and the like that the script uses directly. It must not be the dataset."""
        if isinstance(value, pd.DataFrame):
            return self.read(value)
        if self._names_people(value):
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
            path = _path(args, options)
            # A converter may mask the subject, so it waits until the gate has seen it whole.
            converters = options.get("converters") or {}
            late = {name: f for name, f in converters.items() if plain_name(str(name)) in self._subjects}
            if late and path not in self._written:
                options["converters"] = {**converters, **dict.fromkeys(late, str)}
            with self._trusted():
                value = reader(*args, **options)
            return _marked(value) if path in self._written else self._gated(value, path, late)

        return guarded

    def _writer(self, writer: Callable[..., Any]) -> Callable[..., Any]:
        """What the script has written has been through the gate, and may be read back with its CPFs masked."""

        @functools.wraps(writer)
        def noting(frame: pd.DataFrame, *args: Any, **options: Any) -> Any:
            path = _path(args, options)
            adds = path and os.path.exists(path) and (os.path.isdir(path) or "a" in str(options.get("mode", "")))
            with self._trusted():
                result = writer(frame, *args, **options)
            self._written.update([path] if path and not adds else [])
            return result

        return noting

    def _gated(self, value: Any, path: str | None, converters: dict[Any, Any] | None = None) -> Any:
        if isinstance(value, _Chunks | pd.ExcelFile) or getattr(value, "__dict__", {}).get(_GATED):
            return value
        if isinstance(value, pd.DataFrame):
            return _marked(self._gated_frame(value, path, converters or {}))
        if isinstance(value, dict):  # the sheets of a workbook
            return {name: self._gated(sheet, path, converters) for name, sheet in value.items()}
        if isinstance(value, list):
            return [self._gated(table, path, converters) for table in value]
        if hasattr(value, "__next__"):
            return _Chunks(value, self.feeding, lambda chunk: self._gated(chunk, path, converters))
        if path and self._is_dataset(path):
            self._stop("it reads the dataset as something other than a DataFrame")
        return value

    def _gated_frame(self, frame: pd.DataFrame, path: str | None, converters: dict[Any, Any]) -> pd.DataFrame:
        labels = labels_of(frame)
        if not set(labels) >= set(self._subjects):
            # With no file to look into, as for a query, a declared column is all there is to go by.
            is_part = set(labels) & {*self._subjects, *((path is None and self._personal) or ())}
            nested = len(frame) and any(map(self._names_people, frame.iloc[0]))
            if len(frame) and (is_part or nested or holds_cpfs(frame) or (path and self._is_dataset(path))):
                self._stop(f"it reads personal data without a column called {' and '.join(self._subjects)}")
            return frame
        with self._mutex, self._trusted():
            self.frames += 1
            frame = gate_frame(frame, self._permit, self._subjects, self._personal, self.tally)
        for name in converters.keys() & set(frame.columns):
            frame[name] = frame[name].map(converters[name], na_action="ignore")
        return frame

    def _names_people(self, value: Any, depth: int = 0) -> bool:
        if isinstance(value, dict):
            named = [inner for name, inner in value.items() if plain_name(str(name)) in self._subjects]
            if any(isinstance(inner, dict | list) or mostly_cpfs([str(inner)]) or "@" in str(inner) for inner in named):
                return True
            value = list(value.values())
        return isinstance(value, list) and depth < 6 and any(self._names_people(v, depth + 1) for v in value[:50])

    def _is_dataset(self, path: str) -> bool:
        with self._trusted():
            head = head_of(path) if os.path.isfile(path) else ""
            if head.startswith("PAR1") or (os.path.isdir(path) and any(Path(path).rglob("*.parquet"))):
                import pyarrow.parquet as pq

                return bool(set(map(plain_name, pq.ParquetDataset(path).schema.names)) & set(self._subjects))
        columns = columns_of(head)
        named = (cells for name, cells in columns.items() if plain_name(name) in self._subjects or mostly_cpfs(cells))
        return any(mostly_cpfs(cells) or (len(cells) > 1 and len(columns) > 1) for cells in named)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        """Python calls this for every file that is opened, by whichever module."""
        if event != "open" or isinstance(args[0], int) or args[2] & os.O_WRONLY or getattr(self._inside, "depth", 0):
            return
        name = os.fsdecode(args[0])
        if args[2] & os.O_TRUNC or name.endswith(_CODE) or name.startswith((sys.prefix, sys.base_prefix, "/usr/share")):
            return
        path = os.path.realpath(name)
        if path not in self._written and os.path.isfile(path) and self._is_dataset(path):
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


def _path(args: tuple[Any, ...], options: dict[str, Any]) -> str | None:
    given = args[0] if args else next((options[key] for key in _PATH_KEYS if key in options), None)
    given = given if isinstance(given, str | os.PathLike) else getattr(given, "name", None)
    if isinstance(given, str | os.PathLike) and "con" not in options and len(args) < 2:
        with suppress(ValueError, OSError):
            return os.path.realpath(os.path.expanduser(given))
    return None


def start(*, workspace: str, **arguments: Any) -> Guard:
    """The first statement of an instrumented script that is run by itself."""
    guard = Guard(Lake(Workspace(workspace)), **arguments)
    guard.install()
    atexit.register(guard.finish, "done")
    return guard
