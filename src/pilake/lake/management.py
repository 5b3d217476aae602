"""Looking at a table's past, and the ways back from a mistake."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from pilake.errors import ConfigError, PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.commits import Change
from pilake.lake.layout import LOG, WORK, table_folder
from pilake.lake.locks import hold_lock
from pilake.lake.scratch import scratch_folder
from pilake.lake.snapshot import Snapshot
from pilake.lake.state import State
from pilake.lake.summaries import summary_key, table_facts, update_summary
from pilake.lake.writing import writing


@dataclass(frozen=True)
class Version:
    number: int
    time: datetime
    operation: str
    load_id: int | None
    run: str


def versions(lake: Lake, snapshot: Snapshot, limit: int | None = None) -> list[Version]:
    """Newest first."""
    found = []
    with lake.explained(snapshot.name):
        for entry in snapshot.delta.history(limit):
            note = entry.get("pilake") or {}
            time = datetime.fromtimestamp(entry["timestamp"] / 1000, UTC)
            operation = note.get("operation") or entry.get("operation", "").lower()
            found.append(Version(entry["version"], time, operation, note.get("load_id"), note.get("run", "")))
    return found


def main_table(lake: Lake, table: str) -> Snapshot:
    snapshot = lake.require(table)
    refuse_side_table(snapshot)
    return snapshot


def refuse_side_table(snapshot: Snapshot) -> None:
    if parent := snapshot.state.parent:
        raise ConfigError(f"{snapshot.name} is written with {parent}, and follows it.", f"Name {parent} instead.")


def at_version(lake: Lake, table: str, version: int) -> Snapshot:
    newest = lake.require(table).version
    if not 0 <= version <= newest:
        raise ConfigError(f"{table} has no version {version}.", f"`pilake history {table}` lists them, up to {newest}.")
    gone = PilakeError(f"Version {version} of {table} has been removed by upkeep or erasure.", "Choose a later one.")
    try:
        earlier = lake.stored(table, version)
        present = {entry.key for entry in lake.store.entries(table_folder(table))}
        # Reading its state raises if that file is gone.
        if earlier is None or any(earlier.key(file) not in present for file in earlier.files) or not earlier.state:
            raise gone
    except PilakeError as error:
        raise (error if error.retryable else gone) from None
    return earlier


def restore_table(lake: Lake, table: str, version: int) -> Snapshot:
    """Bring back a version's rows and progress. Later versions stay in the history, so this too can be undone."""
    main_table(lake, table)
    undone: dict[str, Any] = {}  # The last run's checks and warnings are about rows that are no longer there.
    with scratch_folder(lake.workspace) as scratch, writing(lake, table, scratch) as writer:
        if writer.base is None or writer.base.version != version:
            earlier = at_version(lake, table, version)
            earlier.state = replace(earlier.state, seen=_under_present_names(lake, earlier.state, writer.state))
            writer.restore(earlier)
            now = datetime.now(UTC).isoformat(timespec="seconds")
            undone = {
                "checks": [],
                "stored_checks": [],
                "run": {"table": table, "restored": version},
                "changed_at": now,
            }
    restored = lake.require(table)
    for side in family(lake, table)[1:]:
        if lake.store.get(summary_key(side.name)):
            update_summary(lake.store, side.name, **table_facts(side), **undone)
    update_summary(lake.store, table, **table_facts(restored), **undone)
    return restored


def _under_present_names(lake: Lake, earlier: State, now: State) -> dict[str, dict[str, Any]]:
    """The watermarks of an earlier version. An input that has been renamed since is known by its Delta id."""
    if now.seen.keys() <= earlier.seen.keys():
        return earlier.seen
    inputs = {name: lake.stored(name) for name in earlier.seen}
    moved = {mark["table"]: mark for name, mark in earlier.seen.items() if not _belongs_to(lake, inputs[name], mark)}
    return {**{name: moved[mark["table"]] for name, mark in now.seen.items() if mark["table"] in moved}, **earlier.seen}


def _belongs_to(lake: Lake, table: Snapshot | None, watermark: dict[str, Any]) -> bool:
    main = lake.stored(table.state.parent) if table and table.state.parent else table
    return bool(main and main.id == watermark["table"])


def stem_of(table: str) -> str:
    """How the names of a table's side tables start."""
    return table.rpartition("_")[0] or table


def family(lake: Lake, table: str, among: Iterable[str] | None = None) -> list[Snapshot]:
    """A table and its side tables, those of an unfinished first load included.

    Every table with a similar name is opened to find them, unless `among` has the names that they can have.
    """
    layer, stem = table.partition(".")[0], stem_of(table)
    names = (name for name in lake.names((layer,)) if name.startswith(stem)) if among is None else sorted(set(among))
    related = [lake.stored(name) for name in names if name != table]
    return [*filter(None, [lake.stored(table)]), *(side for side in related if side and side.state.parent == table)]


def drop_table(lake: Lake, table: str) -> None:
    with hold_lock(lake.store, table):
        for member in reversed(family(lake, table)):
            folder = table_folder(member.name)
            # Newest entries first: if this is interrupted, what is left is still a readable table.
            for key in sorted((entry.key for entry in lake.store.entries(f"{folder}/{LOG}")), reverse=True):
                lake.store.delete([key])
            lake.store.delete_folder(folder)
            lake.store.delete([summary_key(member.name)])
        lake.store.delete_folder(f"{WORK}/{table}")
        lake.store.delete([summary_key(table)])  # A table whose only run failed has nothing else.


def reset_state(lake: Lake, table: str) -> None:
    """Make the next load start from nothing. Until it commits, the table shows what it showed."""
    with scratch_folder(lake.workspace) as scratch, writing(lake, table, scratch) as writer:
        change = Change(schema=lake.require(table).schema, note={"operation": "reset state"})
        writer.amend(table, change, replace(writer.state, source={}, reset=True, run_id=""))
