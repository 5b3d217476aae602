"""What Pilake remembers about a table, beside its rows.

A state is an immutable file in the table's `_pilake` folder. Each commit names its state in a Delta transaction
identifier, which checkpoints keep. So rows and state change together, and log clean-up loses neither.
"""

import gzip
import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from pilake.errors import PilakeError, TransientError
from pilake.lake.layout import STATES, commit_key, table_folder
from pilake.lake.store import Store

APP_ID = "pilake"


@dataclass(frozen=True, kw_only=True)
class State:
    load_id: int = 0  # the newest load; in silver and gold, the newest write
    last_id: int = 0  # the highest id ever given: `restore` does not rewind it, so an id is never used twice
    run_id: str = ""  # the run that last finished a whole load

    parent: str | None = None  # set in a side table, such as NAME_rejects: the table whose commit makes its rows count
    sides: dict[str, int] = field(default_factory=dict)  # the load_id that each side table must have

    source: dict[str, Any] = field(default_factory=dict)  # the source's cursor
    floor: int = 0  # `bronze.NAME` shows the loads from this one on
    replaced: dict[str, int] = field(default_factory=dict)  # for a `_source`, the load that superseded its rows
    key: list[str] = field(default_factory=list)
    newest_by: str | None = None
    reset: bool = False  # the next load starts from nothing and replaces what `bronze.NAME` shows
    void: list[list[int]] = field(default_factory=list)  # ranges of loads that were undone or started over

    seen: dict[str, dict[str, Any]] = field(default_factory=dict)  # for each input: its table id and last load read
    logic: str = ""  # a digest of the SQL or job that built the rows
    last_sk: int = 0  # the highest surrogate key ever given
    history: dict[str, Any] = field(default_factory=dict)
    privacy: dict[str, Any] = field(default_factory=dict)


def state_key(table: str, pointer: int) -> str:
    return f"{table_folder(table)}/{STATES}/{pointer:016x}.json.gz"


def save_state(store: Store, table: str, state: State) -> int:
    pointer = secrets.randbits(62) + 1
    store.put(state_key(table, pointer), gzip.compress(json.dumps(vars(state)).encode(), compresslevel=3))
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
    return State(**json.loads(gzip.decompress(data)))
