"""Holds back a reader's options that would mask the subject or leave it out, until the gate has seen it whole."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from pilake.pipeline.names import plain_name
from pilake.privacy.script.recognition import stored_columns


class DeferredOptions:
    """Changes `options` in place. `apply` later does to the filtered frame what the original options asked for."""

    def __init__(self, options: dict[str, Any], subjects: Sequence[str], path: str | None) -> None:
        self._subjects = subjects
        converters = options.get("converters") or {}
        self._converters = {name: f for name, f in converters.items() if self._is_subject(name)}
        if self._converters:
            options["converters"] = {**converters, **dict.fromkeys(self._converters, str)}
        self._is_wanted: Callable[[Any], bool] | None = None
        self._required: list[str] = []
        self.seen_names: set[Any] = set()  # pandas asks `usecols` about every name in the file's header.
        self._add_subjects(options, path)
        self.may_hide_subject = options.get("usecols") is not None and self._is_wanted is None

    def apply(self, frame: pd.DataFrame) -> pd.DataFrame:
        if missing := [name for name in self._required if name not in (*frame.columns, *frame.index.names)]:
            raise ValueError(f"Usecols do not match columns, columns expected but not found: {missing}")
        for name in self._converters.keys() & set(frame.columns):
            frame[name] = frame[name].map(self._converters[name], na_action="ignore")
        added = [name for name in frame if self._is_wanted and self._is_subject(name) and not self._is_wanted(name)]
        return frame.drop(columns=added) if added else frame

    def _add_subjects(self, options: dict[str, Any], path: str | None) -> None:
        usecols, columns = options.get("usecols"), options.get("columns")
        # A position counts among the chosen columns, so one more column would change its meaning.
        references = [options.get("index_col"), options.get("parse_dates")]
        references = [one for entry in references for one in (entry if isinstance(entry, list) else [entry])]
        if options.get("names") is not None or int in map(type, references):
            return
        if (callable(usecols) or _are_names(usecols)) and options.get("engine") != "pyarrow":
            self._required = [] if callable(usecols) else list(usecols or ())
            is_wanted = self._is_wanted = usecols if callable(usecols) else self._required.__contains__

            def is_read(name: Any) -> bool:
                self.seen_names.add(name)
                return is_wanted(name) or self._is_subject(name)

            options["usecols"] = is_read
        elif path and _are_names(columns):
            chosen = list(columns or ())
            self._is_wanted = chosen.__contains__
            options["columns"] = chosen + [n for n in stored_columns(path) if self._is_subject(n) and n not in chosen]

    def _is_subject(self, name: Any) -> bool:
        return plain_name(str(name)) in self._subjects


def _are_names(columns: Any) -> bool:
    return isinstance(columns, list | tuple | set) and all(isinstance(name, str) for name in columns)
