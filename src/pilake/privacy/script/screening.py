"""Decides what becomes of a value that a script has read: the dataset is filtered, and a lookup table passes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pilake.privacy.script.deferred_options import DeferredOptions
from pilake.privacy.script.frame_filter import holds_cpfs
from pilake.privacy.script.recognition import is_dataset, names_people
from pilake.privacy.script.requirements import Lineage, labels_of
from pilake.privacy.script.script_gate import ScriptGate
from pilake.privacy.script.trust import trusted, trusting

_SCREENED = "_pilake_gated"
_UNINSPECTED_ARCHIVES = (".zip", ".bz2", ".xz", ".zst")


@dataclass(frozen=True)
class Source:
    """What is known of where a value comes from."""

    lineage: Callable[[pd.DataFrame, Any], Lineage]  # It takes a frame, and the name of its sheet if there are several.
    path: str | None = None
    deferred: DeferredOptions | None = None
    is_dataset_table: bool = False  # The query reads a table that is known to hold the dataset.


def screen(gate: ScriptGate, value: Any, source: Source, sheet: Any = None) -> Any:
    """Returns what the script may have of a frame, a reader of chunks, or a collection of frames."""
    if isinstance(value, ChunkReader | pd.ExcelFile) or getattr(value, "__dict__", {}).get(_SCREENED):
        return value
    if isinstance(value, pd.DataFrame):
        frame = _screen_frame(gate, value, source, sheet)
        return mark_screened(source.deferred.apply(frame) if source.deferred else frame)
    if hasattr(value, "__next__"):
        return ChunkReader(value, lambda chunk: screen(gate, chunk, source))
    # A workbook gives a dict of its sheets, and an HTML page a list of its tables.
    if isinstance(value, dict) and any(isinstance(part, pd.DataFrame) for part in value.values()):
        return {name: screen(gate, part, source, name) for name, part in value.items()}
    if isinstance(value, list) and any(isinstance(part, pd.DataFrame) for part in value):
        return [screen(gate, part, source) for part in value]
    if names_people(value, gate.subjects) or is_dataset_file(gate, source.path):
        gate.stop("it reads the dataset as something other than a DataFrame")
    return value


def mark_screened(value: Any) -> Any:
    """Marks a frame so that it is not filtered twice. Unlike `attrs`, the mark is neither copied nor written."""
    if isinstance(value, pd.DataFrame):
        vars(value)[_SCREENED] = True
    elif hasattr(value, "__next__"):
        return ChunkReader(value, mark_screened)
    return value


def is_dataset_file(gate: ScriptGate, path: str | None, *, workbooks: bool = True) -> bool:
    with trusted():
        return bool(path and is_dataset(path, gate.subjects, workbooks=workbooks))


def _screen_frame(gate: ScriptGate, frame: pd.DataFrame, source: Source, sheet: Any) -> pd.DataFrame:
    if set(labels_of(frame)) >= set(gate.subjects):
        with trusted():
            lineage = source.lineage(frame, sheet)
        return gate.filter(frame, lineage)
    if len(frame) and _is_personal(gate, frame, source):
        gate.stop(f"it reads personal data without a column called {' and '.join(gate.subjects)}")
    return frame


def _is_personal(gate: ScriptGate, frame: pd.DataFrame, source: Source) -> bool:
    """Whether a frame that lacks the subject is the dataset all the same, and not a lookup table."""
    # Where there is no file to look into, a declared column is taken as a sign of the dataset.
    signs = {*gate.subjects, *((source.path is None and gate.personal) or ())}
    if source.is_dataset_table or signs.intersection(labels_of(frame)) or holds_cpfs(frame):
        return True
    nested = any(names_people(value, gate.subjects) for value in frame.iloc[0])
    narrowed = bool(source.deferred and source.deferred.may_hide_subject)
    if nested or (narrowed and str(source.path).endswith(_UNINSPECTED_ARCHIVES)):
        return True
    # A workbook may have a lookup sheet too, so its other sheets count only if columns were left out.
    return is_dataset_file(gate, source.path, workbooks=narrowed)


class ChunkReader:
    """Replaces the reader that `chunksize` gives. It has no method that would return rows unfiltered."""

    def __init__(self, reader: Any, screen_chunk: Callable[[Any], Any]) -> None:
        self._reader, self._screen = reader, screen_chunk

    def __iter__(self) -> "ChunkReader":
        return self

    def __next__(self) -> Any:
        return self._screen(trusting(next)(self._reader))

    def __enter__(self) -> "ChunkReader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        getattr(self._reader, "close", lambda: None)()

    def read(self, *args: Any, **options: Any) -> Any:
        return self._screen(trusting(self._reader.read)(*args, **options))

    def get_chunk(self, *args: Any, **options: Any) -> Any:
        return self._screen(trusting(self._reader.get_chunk)(*args, **options))
