"""What Pilake remembers about a table, beside its rows.

A state is an immutable file in the table's `_pilake` folder. Each commit names its state in a Delta transaction
identifier, which checkpoints keep. So rows and state change together, and log clean-up loses neither.
"""

import gzip
import json
import secrets
from dataclasses import dataclass, field, replace
from typing import Any

from pilake.errors import PilakeError, TransientError
from pilake.lake.layout import STATES, commit_key, table_folder
from pilake.lake.store import Store
from pilake.stored import from_stored

APP_ID = "pilake"


@dataclass(frozen=True, kw_only=True)
class State:
    """The fields' names are stored, so they are part of the lake's format."""

    load_id: int = 0  # The newest load. In silver and gold it is the newest write.
    last_id: int = 0  # The highest id ever given. `restore` does not rewind it, so an id is never used twice.
    run_id: str = ""  # The run that last finished a whole load.
    runs: dict[str, Any] = field(default_factory=dict)  # The earlier runs whose repeat would add their rows twice.

    parent: str | None = None  # In a side table, such as NAME_rejects, the table whose commit makes its rows count.
    sides: dict[str, int] = field(default_factory=dict)  # The load_id that each side table must have.
    compacted: dict[str, str] = field(default_factory=dict)  # The numbers of merged files, as `lake.contents` has them.

    source: dict[str, Any] = field(default_factory=dict)  # The source's cursor.
    cursor_params: dict[str, str] = field(default_factory=dict)  # A digest of each value that it was reached with.
    loaded_with: str = ""  # A digest of the date and parameters that the newest full load was made with.
    streams: dict[str, dict[str, Any]] = field(default_factory=dict)  # The streams committed with it, as they stood.
    floor: int = 0  # The first load that `bronze.NAME` shows.
    replaced: dict[str, int] = field(default_factory=dict)  # For a `_source`, the load that superseded its rows.
    dated_loads: list[dict[str, Any]] = field(default_factory=list)  # With `mode: replace`, the loads that count.
    superseded: list[list[int]] = field(default_factory=list)  # The ranges of loads that those have replaced.
    key: list[str] = field(default_factory=list)
    newest_by: str | None = None  # The cursor, which orders the rows of one key within a load.
    decided_by: str | None = None  # The pipeline's `newest_by`, which orders them whatever their load.
    places: dict[str, list[int]] = field(default_factory=dict)  # The load and row at which a corrected file began.
    reset: bool = False  # The next load starts from nothing, and replaces what `bronze.NAME` shows.
    void: list[list[int]] = field(default_factory=list)  # The ranges of loads that were undone or started over.
    headers: dict[str, list[list[str]]] = field(default_factory=dict)  # For each table, as `headers_of` gives them.
    header: list[str] = field(default_factory=list)  # The source's own names for the columns of its last load.
    lacking: dict[str, int] = field(default_factory=dict)  # For a column, the last load that has come without it.
    refilled: list[list[Any]] = field(default_factory=list)  # A merged column, its first mended load, and the merge's.
    drifted: bool = False  # The last run changed a type, so its cursor may not know the rows that it reads again.

    seen: dict[str, dict[str, Any]] = field(default_factory=dict)  # For each bronze input, its id and watermark.
    logic: str = ""  # A digest of the SQL or job that built the rows.
    carriers: dict[str, list[str]] | None = None  # The columns that provably hold some of an input's columns.
    referenced: str = ""  # A digest of the tables that its `references` checks last read.
    built_from: str = ""  # A digest of all that the last build depended on.
    warnings: list[str] = field(default_factory=list)  # Those of that build, which still hold while it is skipped.
    last_sk: int = 0  # The highest surrogate key ever given.
    history: dict[str, Any] = field(default_factory=dict)
    privacy: dict[str, Any] = field(default_factory=dict)  # It belongs to the policy.

    unknown: dict[str, Any] = field(default_factory=dict)  # Fields of a later version, which are saved as they came.


def state_key(table: str, pointer: int) -> str:
    return f"{table_folder(table)}/{STATES}/{pointer:016x}.json.gz"


def save_state(store: Store, table: str, state: State) -> int:
    pointer = secrets.randbits(62) + 1
    fields = dict(vars(state))
    fields = {**fields.pop("unknown"), **fields}
    store.put(state_key(table, pointer), gzip.compress(json.dumps(fields).encode(), compresslevel=3))
    return pointer


def load_state(store: Store, table: str, pointer: int | None, version: int) -> State:
    if pointer is None:
        return State()
    data = store.get(state_key(table, pointer))
    if data is None and store.get(commit_key(table, version)) is None:
        raise TransientError(f"Version {version} of {table} was pruned while it was being read.", "Try again.")
    if data is None:
        raise PilakeError(
            f"{table} has lost its state file {state_key(table, pointer)}.",
            "Put it back from a backup, or start the table again with `pilake drop`.",
        )
    fields = json.loads(gzip.decompress(data).decode())
    state = from_stored(State, fields)
    return replace(state, unknown={name: value for name, value in fields.items() if name not in vars(state)})
