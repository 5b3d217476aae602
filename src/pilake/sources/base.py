"""What a source is given, and what it yields."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from pilake.lake.names import original_name
from pilake.lake.report import Report
from pilake.workspace import Workspace

# The report's count of the files that look like a failed export: they are empty, or have only a header or rejects.
BLANK_FILES = "files with no rows"


@dataclass(frozen=True)
class Rows:
    """Rows under the source's own column names, in batches of a few megabytes.

    Columns may come and go between batches. Values are cast to their column's stored type, and the column is widened
    if that would change one. A batch with no rows still creates its table and columns.
    """

    data: pa.Table | pa.RecordBatch
    origin: str | pa.Array | None = None  # becomes _source
    rescued: pa.Array | None = None  # becomes _rescued: for each row, NULL or a JSON object of what did not fit
    table: str | None = None  # one of the spec's suffixes; the main table by default
    sparse: bool = False  # The columns are those that these records happen to have, and no header fixes them.


@dataclass(frozen=True)
class Reject:
    """Something that could not be read as a row. The reason must not quote it."""

    origin: str
    line: int | None
    reason: str
    raw: bytes


@dataclass(frozen=True)
class Replaces:
    """This load supersedes the earlier rows and rejects whose `_source` is `origin`."""

    origin: str


@dataclass(frozen=True)
class Present:
    """Some of the keys that the source holds now, for `deletes: detect`. A load lists them all, after its rows.

    The columns are those of `key`, under the source's names and in the types of its rows. An empty source yields one
    event with no rows, since no event at all means that the keys were not listed.
    """

    keys: pa.Table | pa.RecordBatch


@dataclass(frozen=True)
class Lacking:
    """Follows the last `Present`, and asks which of those keys bronze does not show, so that their rows can follow.

    Before the source goes on, `answer` is given the keys that bronze holds as deleted, and those that it never had.
    """

    answer: Callable[[pa.Table, pa.Table], None]


@dataclass(frozen=True)
class Blob:
    """A file to keep byte for byte, at `_files/<name>` in the table's folder."""

    name: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class Checkpoint:
    """Everything yielded so far is covered by `state`, which must be JSON.

    `state` may be a function, which is called only if the runner commits here. The runner commits at the last
    checkpoint and, in incremental mode, at earlier ones once enough rows or time have gone by, or `now` is set.
    `committed` is called once the rows before it are durable.
    """

    state: dict[str, Any] | Callable[[], dict[str, Any]]
    committed: Callable[[], None] | None = None
    now: bool = False
    shared: bool = False  # Other tables have this state too, so the table is committed only together with them.

    def resolved_state(self) -> dict[str, Any]:
        return self.state() if callable(self.state) else self.state


@dataclass(frozen=True)
class Unchanged:
    """In overwrite mode: the newest load is still right, so keep showing it. Otherwise no rows means an empty load."""


@dataclass(frozen=True)
class Restart:
    """The source is being read from its start, so this load replaces what the table shows."""


Event = Rows | Reject | Replaces | Present | Lacking | Blob | Checkpoint | Unchanged | Restart


@dataclass(frozen=True)
class SharedCheckpoint:
    """Everything yielded so far for these parts is covered by their states, which are valid only together."""

    states: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Finished:
    """This part is whole and is committed now, although the source goes on to fail."""

    part: str


# What `read_parts` of a source with several parts yields. A part goes by the name in its context.
PartEvent = tuple[str, Event] | SharedCheckpoint | Finished


@dataclass(frozen=True, kw_only=True)
class SourceContext:
    workspace: Workspace
    name: str  # the source's name in the pipeline file
    run_id: str = ""  # the same when a run is tried again
    scratch: Path  # an empty local folder, removed afterwards
    report: Report
    state: dict[str, Any] = field(default_factory=dict)  # from the last committed checkpoint
    schema: pa.Schema | None = None  # the main table as stored, if it exists
    repeated: bool = False  # this run has already committed a whole load, and is being tried again
    restarting: bool = False  # This is a rebuild, or follows a reset, so its first commit replaces the table's rows.
    facts: dict[str, Any] = field(default_factory=dict)  # The run's dates and parameters, as JSON.
    timeout: timedelta | None = None

    def stored_types(self) -> dict[str, pa.DataType]:
        """The type that each column has in the lake, by its name in the source."""
        return {original_name(column): column.type for column in self.schema or [] if not column.name.startswith("_")}
