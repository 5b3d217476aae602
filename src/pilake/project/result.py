"""A query's rows, for the data library of the caller's choice."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pilake.errors import ConfigError

if TYPE_CHECKING:
    import pyarrow as pa


class Result:
    """The rows are in memory, so they can be converted any number of times, whatever happens to the lake later."""

    def __init__(self, rows: "pa.Table") -> None:
        self._rows = rows

    def __repr__(self) -> str:
        columns = ", ".join(self._rows.column_names)
        return f"<{self._rows.num_rows:,} row(s) of ({columns}): call to_arrow(), to_pandas() or to_polars()>"

    def to_arrow(self) -> "pa.Table":
        """The rows as a `pyarrow.Table`."""
        return self._rows

    def to_pandas(self) -> Any:
        """The rows as a pandas frame. Integers and booleans get nullable types, so a null turns no id into a float."""
        from pilake.jobs.frames import to_pandas

        _library("pandas")
        return to_pandas(self._rows)

    def to_polars(self) -> Any:
        """The rows as a Polars frame."""
        return _library("polars").from_arrow(self._rows)


def _library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise ConfigError(f"to_{name}() needs {name}.", f"Run `pip install {name}`, or use to_arrow().") from None
