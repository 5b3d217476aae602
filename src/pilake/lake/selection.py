"""Which rows a table's name stands for. Bronze keeps every load, and shows only the rows that still count."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

from pilake.lake.catalog import Lake
from pilake.lake.dated_loads import DATE
from pilake.lake.snapshot import DataFile, Snapshot
from pilake.lake.state import State
from pilake.pipeline.steps import stored_name


@dataclass(frozen=True)
class Selection:
    snapshot: Snapshot
    files: list[DataFile]  # those that may hold selected rows
    main: Snapshot  # the table itself, or the parent of a side table: it counts the loads
    first_load: int = 0
    replaced: dict[str, int] = field(default_factory=dict)
    key: list[str] = field(default_factory=list)
    newest_by: str | None = None
    superseded: list[list[int]] = field(default_factory=list)  # The ranges of loads that later ones have replaced.
    after: int = 0  # Loads up to this one are left out, once they have had their say in which row of a key is newest.
    dates: list[str] = field(default_factory=list)  # The rows of these dates stay, whatever their load.

    @property
    def whole_files(self) -> bool:
        """Whether the selection is exactly the rows of its files."""
        older = self.first_load > 1 and any(file.may_hold("_load_id", high=self.first_load - 1) for file in self.files)
        return not (older or self.replaced or self.key or self.superseded or self.after)


def select(lake: Lake, name: str, *, after: int = 0, version: int | None = None) -> Selection | None:
    """What `bronze.x`, `bronze_all.x`, `silver.x` or `gold.x` shows. `after` keeps only later bronze loads."""
    table = stored_name(name)
    snapshot = main = lake.stored(table, version)
    if snapshot and snapshot.state.parent:
        main = lake.stored(snapshot.state.parent)
        snapshot = lake.side(table, main) if main else None
    return selection_of(name, snapshot, main, after) if snapshot and main else None


def selection_of(name: str, snapshot: Snapshot, main: Snapshot, after: int = 0, dates: Sequence[str] = ()) -> Selection:
    """`after` keeps only the later loads, and the earlier ones of `dates`."""
    if not snapshot.name.startswith("bronze.") or "_load_id" not in snapshot.schema.names:
        return Selection(snapshot, snapshot.files, main)
    rules = State() if name.startswith("bronze_all.") else main.state
    key = rules.key if snapshot.name == main.name and set(rules.key) <= set(snapshot.schema.names) else []
    # Where a later date is newer than a later load, a new load may hold a row that an earlier one hides.
    looks_back = DATE in snapshot.schema.names and bool(key or dates)
    first = max(rules.floor, 1 if looks_back else after + 1)
    files = [file for file in snapshot.files if _may_show(file, first, rules.superseded)]
    if dates and not key:
        low, high = date.fromisoformat(min(dates)), date.fromisoformat(max(dates))
        files = [file for file in files if file.may_hold("_load_id", low=after + 1) or file.may_hold(DATE, low, high)]
    replaced = {origin: load for origin, load in rules.replaced.items() if load > first}
    superseded = [loads for loads in rules.superseded if any(file.may_hold("_load_id", *loads) for file in files)]
    return Selection(
        snapshot, files, main, first, replaced, key, rules.newest_by, superseded, after * looks_back, list(dates)
    )


def _may_show(file: DataFile, first: int, superseded: list[list[int]]) -> bool:
    if "_load_id" not in file.bounds:
        return True
    least, greatest = file.bounds["_load_id"]
    return greatest >= first and not any(low <= least and greatest <= high for low, high in superseded)
