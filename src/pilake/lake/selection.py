"""Which rows a table's name stands for. Bronze keeps every load, and shows only the rows that still count."""

from dataclasses import dataclass, field, replace
from datetime import date

import pyarrow as pa

from pilake.lake.catalog import Lake
from pilake.lake.dated_loads import DATE
from pilake.lake.names import original_name
from pilake.lake.snapshot import DataFile, Snapshot
from pilake.lake.state import State
from pilake.pipeline.steps import stored_name

SOURCE = "_source"
DELETED_AT = "_deleted_at"  # A row with a value here is a tombstone: it says that the source no longer has its key.
CDC_DELETED_AT = "_ab_cdc_deleted_at"  # Airbyte's name for the same.


@dataclass(frozen=True)
class Corrections:
    """The dates and files whose earlier rows an incremental reader must look at again."""

    dates: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    key: tuple[
        str, ...
    ] = ()  # If given, it reads every row of their keys and of deleted keys, and not only their rows.

    def __bool__(self) -> bool:
        return bool(self.dates or self.files or self.key)


@dataclass(frozen=True)
class Selection:
    snapshot: Snapshot
    files: list[DataFile]  # Those that may hold selected rows.
    main: Snapshot  # The table itself, or the parent of a side table: it counts the loads.
    first_load: int = 0
    replaced: dict[str, int] = field(default_factory=dict)  # For a file, the load that superseded its earlier rows.
    key: list[str] = field(default_factory=list)
    each_date: bool = False  # A key's newest row is chosen within each date, and not among them all.
    cursor: str | None = None  # It orders the rows of one key within a load.
    newest_by: str | None = None  # It orders them whatever their load.
    places: dict[str, list[int]] = field(default_factory=dict)  # The load and row at which a corrected file began.
    deleted_at: str | None = None  # The column that makes a row a tombstone.
    superseded: list[list[int]] = field(default_factory=list)  # The ranges of loads that later ones have replaced.
    after: int = 0  # Loads up to this one are left out, once they have had their say in which row of a key is newest.
    corrections: Corrections = Corrections()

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


def selection_of(
    name: str, snapshot: Snapshot, main: Snapshot, after: int = 0, corrections: Corrections | None = None
) -> Selection:
    """`after` keeps only the later loads, and what `corrections` asks for of the earlier ones."""
    names = snapshot.schema.names
    if not snapshot.name.startswith("bronze.") or "_load_id" not in names:
        return Selection(snapshot, snapshot.files, main)
    rules, corrections = State() if name.startswith("bronze_all.") else main.state, corrections or Corrections()
    key = rules.key if snapshot.name == main.name and set(rules.key) <= set(names) else []
    newest_by = rules.decided_by if key and rules.decided_by in names else None
    # Where the later load does not simply win, a new load may hold a row that an earlier one hides.
    reordered = DATE in names or newest_by or any(rules.replaced.get(file, 0) > after for file in rules.places)
    looks_back = bool(after and (corrections or (key and reordered)))
    first = max(rules.floor, 1 if looks_back else after + 1)
    hidden = [] if corrections.key else rules.superseded  # Their keys are found in the rows that were taken back.
    files = [file for file in snapshot.files if _may_show(file, first, hidden)]
    if corrections.dates and not (key or corrections.key):
        low, high = date.fromisoformat(min(corrections.dates)), date.fromisoformat(max(corrections.dates))
        files = [file for file in files if file.may_hold("_load_id", low=after + 1) or file.may_hold(DATE, low, high)]
    selection = Selection(
        snapshot,
        files,
        main,
        first,
        replaced={origin: load for origin, load in rules.replaced.items() if load > first},
        places=rules.places,
        superseded=[loads for loads in rules.superseded if any(file.may_hold("_load_id", *loads) for file in files)],
        after=after if looks_back else 0,
        corrections=corrections,
    )
    if not key:
        return selection
    cursor = rules.newest_by if rules.newest_by in names else None
    return replace(selection, key=key, cursor=cursor, newest_by=newest_by, deleted_at=tombstone_column(snapshot.schema))


def tombstone_column(schema: pa.Schema) -> str | None:
    return next((one.name for one in schema if one.name == DELETED_AT or original_name(one) == CDC_DELETED_AT), None)


def _may_show(file: DataFile, first: int, superseded: list[list[int]]) -> bool:
    if "_load_id" not in file.bounds:
        return True
    least, greatest = file.bounds["_load_id"]
    return greatest >= first and not any(low <= least and greatest <= high for low, high in superseded)
