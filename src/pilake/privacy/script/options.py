"""A reader's options that would mask the subject or leave it out wait until the gate has seen it whole."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from pilake.lake.names import plain_name
from pilake.privacy.script.recognition import stored_columns


class Deferred:
    """Changes `options` in place, and later does to a gated frame what they asked for."""

    def __init__(self, options: dict[str, Any], subjects: Sequence[str], path: str | None) -> None:
        self._subjects = subjects
        converters = options.get("converters") or {}
        self._converters = {name: f for name, f in converters.items() if self._is_subject(name)}
        if self._converters:
            options["converters"] = {**converters, **dict.fromkeys(self._converters, str)}
        self._wanted: Callable[[Any], bool] | None = None
        self._listed: list[str] = []
        self._widen(options, path)
        self.may_hide_subject = options.get("usecols") is not None and self._wanted is None

    def applied(self, frame: pd.DataFrame) -> pd.DataFrame:
        if missing := [name for name in self._listed if name not in (*frame.columns, *frame.index.names)]:
            raise ValueError(f"Usecols do not match columns, columns expected but not found: {missing}")
        for name in self._converters.keys() & set(frame.columns):
            frame[name] = frame[name].map(self._converters[name], na_action="ignore")
        added = [name for name in frame if self._wanted and self._is_subject(name) and not self._wanted(name)]
        return frame.drop(columns=added) if added else frame

    def _widen(self, options: dict[str, Any], path: str | None) -> None:
        usecols, columns = options.get("usecols"), options.get("columns")
        # A position counts among the chosen columns, so one more would change its meaning.
        places = [options.get("index_col"), options.get("parse_dates")]
        places = [one for place in places for one in (place if isinstance(place, list) else [place])]
        if options.get("names") is not None or int in map(type, places):
            return
        if callable(usecols) or _are_names(usecols):
            self._listed = [] if callable(usecols) else list(usecols or ())
            wanted = self._wanted = usecols if callable(usecols) else self._listed.__contains__
            options["usecols"] = lambda name: wanted(name) or self._is_subject(name)
        elif path and _are_names(columns):
            chosen = list(columns or ())
            self._wanted = chosen.__contains__
            options["columns"] = chosen + [n for n in stored_columns(path) if self._is_subject(n) and n not in chosen]

    def _is_subject(self, name: Any) -> bool:
        return plain_name(str(name)) in self._subjects


def _are_names(columns: Any) -> bool:
    return isinstance(columns, list | tuple | set) and all(isinstance(name, str) for name in columns)
