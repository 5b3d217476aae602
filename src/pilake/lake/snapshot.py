"""One version of a Delta table."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable

from pilake.errors import PilakeError
from pilake.lake.layout import table_folder
from pilake.lake.state import APP_ID, State, load_state
from pilake.lake.store import Store
from pilake.lake.types import widened


@dataclass(frozen=True)
class DataFile:
    path: str  # relative to the table's folder
    size: int
    rows: int
    bounds: dict[str, tuple[Any, Any]] = field(default_factory=dict, compare=False)  # least and greatest values

    def may_hold(self, column: str, low: Any = None, high: Any = None) -> bool:
        if column not in self.bounds:
            return True
        least, greatest = self.bounds[column]
        return (low is None or greatest >= low) and (high is None or least <= high)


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
        bounded = [f.name for f in self.schema if has_bounds(f.type) and f"min.{f.name}" in actions.column_names]
        wanted = ["path", "size_bytes", "num_records", *(f"{end}.{name}" for name in bounded for end in ("min", "max"))]
        files = []
        for action in actions.select(wanted).to_pylist() if actions.num_rows else []:
            bounds = {name: (action[f"min.{name}"], action[f"max.{name}"]) for name in bounded}
            known = {name: pair for name, pair in bounds.items() if None not in pair}
            files.append(DataFile(unquote(action["path"]), action["size_bytes"], action["num_records"] or 0, known))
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
    return bool(pa.types.is_integer(kind) or pa.types.is_date(kind))
