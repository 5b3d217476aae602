"""One version of a Delta table."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable

from pilake.errors import PilakeError
from pilake.lake.layout import table_folder
from pilake.lake.state import APP_ID, State, load_state
from pilake.lake.store import Store
from pilake.lake.types import DOUBLE_DIGITS, python_values, widened

MILLISECOND = timedelta(milliseconds=1)


@dataclass(frozen=True)
class DataFile:
    path: str  # relative to the table's folder
    size: int
    rows: int
    bounds: dict[str, tuple[Any, Any]] = field(default_factory=dict, compare=False)  # least and greatest values
    nulls: dict[str, int] = field(default_factory=dict, compare=False)  # Known only of a file that was just written.

    def may_hold(self, column: str, low: Any = None, high: Any = None) -> bool:
        span = self.span(column)
        return span is None or ((low is None or span[1] >= low) and (high is None or span[0] <= high))

    def span(self, column: str) -> tuple[Any, Any] | None:
        """Two values between which all of a column's lie, whichever tool wrote the bounds.

        Others cut a timestamp to milliseconds, and write a decimal as a double.
        """
        if column not in self.bounds:
            return None
        least, greatest = self.bounds[column]
        if isinstance(greatest, datetime):
            return (least, greatest + MILLISECOND) if greatest.year < datetime.max.year else None
        if isinstance(greatest, Decimal):
            error = max(abs(least), abs(greatest)).scaleb(1 - DOUBLE_DIGITS)
            return least - error, greatest + error
        return least, greatest


class Snapshot:
    def __init__(self, store: Store, name: str, delta: DeltaTable) -> None:
        self.store = store
        self.name = name
        self.delta = delta
        self.version = delta.version()
        self.id = delta.metadata().id
        self.pointer = delta.transaction_version(APP_ID)
        self.schema = widened(None, pa.schema(delta.schema().to_arrow()))

    @cached_property
    def state(self) -> State:
        return load_state(self.store, self.name, self.pointer, self.version)

    @cached_property
    def files(self) -> list[DataFile]:
        if self.delta.protocol().min_reader_version > 1 or self.delta.metadata().partition_columns:
            raise PilakeError(
                f"Another tool gave {self.name} partitions or Delta reader features, which Pilake's tables do "
                "not have.",
                "Undo that change with the tool that made it, or use `pilake drop`.",
            )
        actions = pa.RecordBatchReader.from_stream(self.delta.get_add_actions(flatten=True)).read_all()
        if not actions.num_rows:
            return []
        listed = zip(*(actions[name].to_pylist() for name in ("path", "size_bytes", "num_records")), strict=True)
        files = [DataFile(unquote(path), size, rows or 0) for path, size, rows in listed]
        logged = set(actions.column_names)
        for name in (one.name for one in self.schema if has_bounds(one.type) and f"min.{one.name}" in logged):
            with suppress(OverflowError, ValueError):  # Python has no date outside the years 1 to 9999.
                ends = (python_values(actions[f"{end}.{name}"]) for end in ("min", "max"))
                for file, least, greatest in zip(files, *ends, strict=True):
                    if least is not None and greatest is not None:
                        file.bounds[name] = (least, greatest)
        return sorted(files, key=lambda file: file.path)

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def key(self, file: DataFile) -> str:
        """A data file's key in the store."""
        return f"{table_folder(self.name)}/{file.path}"


def has_bounds(kind: pa.DataType) -> bool:
    """Whether the log records a column's least and greatest value. Text stays out of the log."""
    tests = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_date, pa.types.is_timestamp)
    return any(test(kind) for test in tests)
