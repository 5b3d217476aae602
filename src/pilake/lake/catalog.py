"""The tables of a lake, for reading."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, TableNotFoundError

from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.lake.layout import FORMAT, LAYER_FOLDERS, LOG, table_folder
from pilake.lake.rename_marker import Rename, unfinished_rename
from pilake.lake.snapshot import Snapshot
from pilake.lake.store import BucketStore, Store, open_store
from pilake.pipeline.problems import suggestion
from pilake.workspace import Workspace

FORMAT_VERSION = 2
REOPENINGS = 3


class Lake:
    def __init__(self, workspace: Workspace, store: Store | None = None) -> None:
        self.workspace = workspace
        self.store = store or open_store(workspace)
        marker = self.store.get(FORMAT)
        found = json.loads(marker)["format"] if marker else 0
        self._marked = found == FORMAT_VERSION
        if found > FORMAT_VERSION:
            raise ConfigError(
                f"The lake at {self.store.url} has format {found}, and this Pilake reads up to {FORMAT_VERSION}.",
                "Upgrade Pilake on this machine.",
            )

    @cached_property
    def rename(self) -> Rename | None:
        """The rename that is under way, whose tables are half in one folder and half in another."""
        return unfinished_rename(self.store)

    def mark(self) -> None:
        """Record the format before the first write, so that an older release refuses the lake from then on."""
        if not self._marked:
            self.store.put(FORMAT, json.dumps({"format": FORMAT_VERSION}).encode())
            self._marked = True

    def names(self, layers: tuple[str, ...] = ("bronze", "silver", "gold")) -> list[str]:
        """The folders that may hold a table. One whose first load never finished has no snapshot."""
        found = [f"{layer}.{name}" for layer in layers for name in self.store.folders(LAYER_FOLDERS[layer])]
        return [name for name in found if is_table_name(name)]

    def uri(self, table: str) -> str:
        return self.store.uri(table_folder(table))

    def stored(self, table: str, version: int | None = None) -> Snapshot | None:
        """A table exactly as its Delta log has it."""
        if not is_table_name(table):
            raise ConfigError(f"'{table}' is not a table's name.", "Write it as LAYER.NAME, such as gold.revenue.")
        if self.rename and table in (*self.rename.moves, *self.rename.moves.values()):
            raise self.rename.refusal
        if not isinstance(self.store, BucketStore) and not self.store.path(f"{table_folder(table)}/{LOG}").is_dir():
            return None
        # Upkeep may replace a checkpoint, or remove a commit, between the listing of the log and its reading.
        for _ in range(REOPENINGS if version is None else 0):
            try:
                return self._open(table, version)
            except PilakeError as error:
                if error.retryable:
                    raise
        return self._open(table, version)

    def _open(self, table: str, version: int | None) -> Snapshot | None:
        with self.explained(table):
            try:
                delta = DeltaTable(self.uri(table), version=version, storage_options=self.store.delta_options())
            except TableNotFoundError:
                return None
            return Snapshot(self.store, table, delta)

    def snapshot(self, table: str) -> Snapshot | None:
        """A table as readers should see it: a side table without what an unfinished load left in it."""
        found = self.stored(table)
        if found is None or found.state.parent is None:
            return found
        parent = self.stored(found.state.parent)
        return self.side(table, parent) if parent else None

    def side(self, table: str, parent: Snapshot) -> Snapshot | None:
        """The version of a side table that belongs to this version of its parent."""
        wanted = parent.state.sides.get(table)
        found = self.stored(table) if wanted else None
        while found and found.state.load_id != wanted:
            found = self.stored(table, found.version - 1) if found.version else None
        return found

    def require(self, table: str) -> Snapshot:
        if found := self.snapshot(table):
            return found
        others = set(self.names()) - {table}
        # A source with several tables has none under its bare name, so its main table may be what was meant.
        family = (self.stored(name) for name in sorted(others) if name.startswith(f"{table}_"))
        meant = next((found.name for found in family if found and not found.state.parent), table)
        advice = suggestion(meant, others, "Run the pipeline that writes it.")
        raise ConfigError(f"The lake has no table {table}.", advice)

    @contextmanager
    def explained(self, table: str) -> Iterator[None]:
        """Turn delta-rs's errors into ones that name the table or the server."""
        try:
            yield
        except (DeltaError, OSError) as error:
            remote = isinstance(error, OSError) or re.search(r"S3 error|request|HTTP", str(error))
            if isinstance(self.store, BucketStore) and remote:
                raise self.store.explain(error) from None
            if "No space left" in str(error):
                raise TransientError(f"The disk filled up while {table} was written.", "Free some space.") from None
            raise PilakeError(f"The Delta log of {table} could not be used: {str(error).splitlines()[0]}") from None


def is_table_name(table: str) -> bool:
    return bool(re.fullmatch(rf"({'|'.join(LAYER_FOLDERS)})\.[a-z][a-z0-9_]*", table))
