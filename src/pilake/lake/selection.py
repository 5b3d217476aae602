"""Which rows a table's name stands for. Bronze keeps every load, and shows only the rows that still count."""

from dataclasses import dataclass, field

from pilake.lake.catalog import Lake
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

    @property
    def whole_files(self) -> bool:
        """Whether the selection is exactly the rows of its files."""
        older = self.first_load > 1 and any(file.may_hold("_load_id", high=self.first_load - 1) for file in self.files)
        return not (older or self.replaced or self.key)


def select(lake: Lake, name: str, *, after: int = 0, version: int | None = None) -> Selection | None:
    """What `bronze.x`, `bronze_all.x`, `silver.x` or `gold.x` shows. `after` keeps only later bronze loads."""
    table = stored_name(name)
    snapshot = main = lake.stored(table, version)
    if snapshot and snapshot.state.parent:
        main = lake.stored(snapshot.state.parent)
        snapshot = lake.side(table, main) if main else None
    return selection_of(name, snapshot, main, after) if snapshot and main else None


def selection_of(name: str, snapshot: Snapshot, main: Snapshot, after: int = 0) -> Selection:
    if not snapshot.name.startswith("bronze.") or "_load_id" not in snapshot.schema.names:
        return Selection(snapshot, snapshot.files, main)
    rules = State() if name.startswith("bronze_all.") else main.state
    first = max(rules.floor, after + 1)
    files = [file for file in snapshot.files if file.may_hold("_load_id", low=first)]
    replaced = {origin: load for origin, load in rules.replaced.items() if load > first}
    key = rules.key if snapshot.name == main.name and set(rules.key) <= set(snapshot.schema.names) else []
    return Selection(snapshot, files, main, first, replaced, key, rules.newest_by)
