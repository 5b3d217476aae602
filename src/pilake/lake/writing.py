"""Writing a table and its side tables as one unit.

Side tables (NAME_rejects, an invoice's items) are committed first, and the main table last. The main table's state
says which load each side table must show, so a crash in between leaves nothing visible and the next writer undoes it.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from pilake.errors import PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.commits import Change, commit, restore
from pilake.lake.descriptions import Descriptions
from pilake.lake.layout import table_folder
from pilake.lake.locks import Confirm, hold_lock
from pilake.lake.parquet import ParquetFiles
from pilake.lake.snapshot import DataFile, Snapshot
from pilake.lake.state import State
from pilake.lake.statistics import without_values
from pilake.lake.traits import UNKNOWN, Traits
from pilake.lake.types import conform


class TableWriter:
    """The holder of a table's lock."""

    def __init__(self, lake: Lake, table: str, scratch: Path, confirm: Confirm, traits: Traits = UNKNOWN) -> None:
        self.lake = lake
        self.table = table
        self.scratch = scratch
        self.confirm = confirm
        self.traits = traits
        self.descriptions = Descriptions()  # The main table's.
        self._streams: list[ParquetFiles] = []
        self._sides: dict[str, Snapshot | None] = {}
        self.base = lake.stored(table)

    @property
    def state(self) -> State:
        return self.base.state if self.base else State()

    @property
    def next_id(self) -> int:
        return self.state.last_id + 1

    def snapshot(self, table: str) -> Snapshot | None:
        """The main table, or a side table after undoing what an unfinished write left in it."""
        if table == self.table:
            return self.base
        if table not in self._sides:
            self._sides[table] = self._settle(table)
        return self._sides[table]

    def stream(self, table: str) -> ParquetFiles:
        self._streams.append(
            ParquetFiles(self.lake.store, table_folder(table), self.scratch, patched=self.traits.patched)
        )
        return self._streams[-1]

    def write(self, table: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch | pa.Table]) -> list[DataFile]:
        stream = self.stream(table)
        for batch in batches:
            stream.write(conform(batch, schema, table))
        return stream.finish()

    def delete_uncommitted(self, table: str, files: Iterable[DataFile]) -> None:
        """Remove data files that were written for a commit that will not name them."""
        self.lake.store.delete([f"{table_folder(table)}/{file.path}" for file in files])

    def commit(self, change: Change, state: State, sides: Mapping[str, Change] | None = None) -> None:
        """Commit the next load: `next_id` becomes the state's load id."""
        load_id = self.next_id
        written = dict(state.sides)
        for table, side_change in (sides or {}).items():
            side_state = State(load_id=load_id, parent=self.table)
            self._sides[table] = self._commit(table, self.snapshot(table), side_change, side_state)
            written[table] = load_id
        self.base = self._commit(
            self.table, self.base, change, replace(state, load_id=load_id, last_id=load_id, sides=written)
        )

    def amend(self, table: str, change: Change, state: State | None = None) -> None:
        """Commit a change that is not a load, such as compaction, to the main table or a side table."""
        base = self.snapshot(table)
        assert base is not None
        after = self._commit(table, base, change, state or base.state)
        if table == self.table:
            self.base = after
        else:
            self._sides[table] = after

    def restore(self, earlier: Snapshot) -> None:
        assert self.base is not None
        now = self.state
        undone = [[earlier.state.load_id + 1, now.last_id]] if earlier.state.load_id < now.last_id else []
        state = replace(
            earlier.state, last_id=now.last_id, last_sk=now.last_sk, run_id="", void=earlier.state.void + undone
        )
        self.confirm()
        self.base = restore(self.lake, self.base, earlier.version, state)
        self._sides.clear()
        for table in {*now.sides, *state.sides}:
            self.snapshot(table)

    def _commit(self, table: str, base: Snapshot | None, change: Change, state: State) -> Snapshot:
        if self.traits.personal or self.state.privacy:  # Personal rows outlast a change of the table's code.
            change = replace(change, add=[without_values(file) for file in change.add])
        self.confirm()
        if table == self.table:
            change = replace(change, descriptions=self.descriptions)
        return commit(self.lake, table, base, change, state)

    def _settle(self, table: str) -> Snapshot | None:
        stored = self.lake.stored(table)
        if stored is None or stored.state.load_id == self.state.sides.get(table, 0):
            return stored
        if right := self.lake.side(table, self.base) if self.base else None:
            self.confirm()
            return restore(self.lake, stored, right.version, right.state)
        emptied = Change(schema=stored.schema, overwrite=True, note={"operation": "undo an unfinished load"})
        return self._commit(table, stored, emptied, State(parent=self.table))

    def discard(self) -> None:
        for stream in self._streams:
            with suppress(PilakeError, OSError):  # upkeep removes what is left
                stream.discard()


@contextmanager
def writing(lake: Lake, table: str, scratch: Path, traits: Traits = UNKNOWN) -> Iterator[TableWriter]:
    """Lock a main table, and with it its side tables."""
    with hold_lock(lake.store, table) as confirm:
        writer = TableWriter(lake, table, scratch, confirm, traits)
        try:
            yield writer
        finally:
            writer.discard()
