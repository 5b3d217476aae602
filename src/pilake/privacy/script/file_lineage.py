"""Proves the lineage of a frame that pandas reads from a file, by the file's own header."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import pandas as pd

from pilake.privacy.script.call_arguments import target_in
from pilake.privacy.script.recognition import stored_columns
from pilake.privacy.script.requirements import Lineage, index_levels, own_lineage, plain_names, unknown_lineage

_WORKBOOKS = ("read_excel", "parse")
# These readers take a header from a row of the file, and can stop after a few rows.
_TABULAR = ("read_csv", "read_table", "read_fwf", *_WORKBOOKS)
_RECORDS = ("read_json", "read_xml")
_CHOOSE_COLUMNS = ("names", "usecols", "index_col")
# These options would change the text of the header, or the kind of object that the reader returns.
_NOT_FOR_HEADERS = ("converters", "parse_dates", "chunksize", "iterator", "skipfooter", "dtype_backend")


class FileLineage:
    """The lineage of the frames that one call of a reader returns."""

    def __init__(
        self, reader: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any], path: str | None
    ) -> None:
        self._reader, self._args, self._options, self._path = reader, args, options, path
        self._relabels = options.get("names") is not None
        self._header: Any = None  # This will be an empty frame under the file's whole header.
        self._header_as_row: Any = None  # This will be the header's cells, under the labels that the script gives.

    def read_header(self, *, names_are_seen: bool) -> None:
        """Reads the header by itself if the script's call will replace it or leave some of it out.

        It must come before that call, while an open file is still at its start. With `names_are_seen`, a function
        in `usecols` will be shown every name, which spares a second look at a single table.
        """
        sheets = self._options.get("sheet_name", 0)
        narrows = self._options.get("usecols") is not None and not (names_are_seen and isinstance(sheets, int | str))
        if self._reader.__name__ not in _TABULAR or not (self._relabels or narrows):
            return
        options = {key: value for key, value in self._options.items() if key not in _NOT_FOR_HEADERS}
        options |= {"dtype": str, "nrows": 0}
        if self._relabels:
            options |= _header_position(self._reader.__name__, options)
        whole = {key: value for key, value in options.items() if key not in _CHOOSE_COLUMNS}
        if whole.get("engine") == "pyarrow":  # That engine cannot stop after a few rows.
            del whole["engine"]
        self._header = self._read_again(whole)
        if self._relabels and isinstance(options["header"], int):
            self._header_as_row = self._read_again({**options, "header": None, "nrows": options["header"] + 1})

    def of(self, frame: pd.DataFrame, sheet: Any, known: Collection[str], seen: Collection[Any]) -> Lineage:
        """`known` are the dataset's declared columns, and `seen` the names that `usecols` was asked about."""
        header, cells = (_of_sheet(read, sheet) for read in (self._header, self._header_as_row))
        names = [] if header is None else list(header.columns)
        if _combines_columns(self._options.get("parse_dates")):
            return unknown_lineage(frame)
        if not self._relabels:
            if self._path and self._options.get("columns") is not None:
                names = stored_columns(self._path)
            names = names or (list(seen) if sheet is None else [])
            return own_lineage(frame, names, per_record=self._reader.__name__ in _RECORDS)
        # A first row that names none of the dataset's columns is data, so the file has no header to go by.
        if cells is None or cells.empty or plain_names(names).isdisjoint(known):
            return unknown_lineage(frame)
        index = [cells.index.get_level_values(level)[-1] for level in index_levels(cells)]
        if len(index) != len(index_levels(frame)) or not cells.columns.equals(frame.columns):
            return unknown_lineage(frame)
        return Lineage([plain_names([cell]) for cell in (*index, *cells.iloc[-1])], plain_names(names))

    def _read_again(self, options: dict[str, Any]) -> Any:
        """Returns None for a URL, a pipe or anything else that cannot be read twice."""
        target = target_in(self._args, self._options)
        # Whatever goes wrong here only leaves the lineage unproven. The script's own call reports a real fault.
        with suppress(Exception):
            if not hasattr(target, "read"):
                is_local = isinstance(target, pd.ExcelFile) or (self._path and os.path.isfile(self._path))
                return self._reader(*self._args, **options) if is_local else None
            if target.seekable():
                start = target.tell()
                try:
                    return self._reader(*self._args, **options)
                finally:
                    target.seek(start)
        return None


def _of_sheet(read: Any, sheet: Any) -> pd.DataFrame | None:
    return read.get(sheet) if isinstance(read, dict) else read


def _header_position(reader: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options that find the header in a call with `names`, which drops it, skips it or reads it as a row."""
    header = options.get("header", 0 if reader in _WORKBOOKS else None)
    skipped = options.get("skiprows")
    if header not in (None, "infer"):
        return {"header": header}
    return {"header": 0, "skiprows": max(skipped - 1, 0) if isinstance(skipped, int) else None}


def _combines_columns(parse_dates: Any) -> bool:
    """Before version 3, pandas could join several columns into one date, under a label of the script's choice."""
    nested = isinstance(parse_dates, list) and any(isinstance(entry, list) for entry in parse_dates)
    return nested or isinstance(parse_dates, dict)
