"""Copies a lake that is being written into a backup, and back. It takes no lock, so no load waits for it."""

import io
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pilake.cluster.last_backup import BACKUP_KEY
from pilake.errors import PilakeError, TransientError
from pilake.lake.catalog import Lake
from pilake.lake.layout import FORMAT, LAYER_FOLDERS, LOCKS, LOG, SERVING, SUMMARIES, WORK, commit_key, table_folder
from pilake.lake.pruning import log_version, named_in
from pilake.lake.recovery_marker import RECOVERING
from pilake.lake.rename_marker import RENAMING
from pilake.lake.store import PART_BYTES, Entry, Store
from pilake.units import format_size
from pilake.upkeep.archive import Archive, Saved

REGISTRY = LAYER_FOLDERS["registry"]


@dataclass(frozen=True)
class Pin:
    id: str
    version: int
    needs: set[str]  # the keys without which that version cannot be read


def pin_tables(lake: Lake) -> dict[str, Pin]:
    """A version of each table, such that they could all have been current at once.

    A table is pinned before those that it reads, so it is never ahead of them, and before its side tables, which
    are committed first. The registry comes last, so it knows of every erasure that has begun.
    """
    pins = {}
    for layer in ("gold", "silver", "bronze", "registry"):
        for sides in (False, True):
            for name in lake.names((layer,)):
                snapshot = None if name in pins else lake.stored(name)
                if snapshot and (snapshot.state.parent is not None) == sides:
                    needs = named_in(snapshot) | {commit_key(name, snapshot.version)}
                    pins[name] = Pin(str(snapshot.id), snapshot.version, needs)
    return pins


class Saving:
    """`known` is what the backup holds already, by key, and grows as files are copied."""

    def __init__(self, store: Store, archive: Archive, known: dict[str, Saved]) -> None:
        self._store, self._archive, self._known = store, archive, known
        self.copied_files = self.copied_bytes = 0

    def save(self, pins: dict[str, Pin]) -> dict[str, Saved]:
        """Raises TransientError if upkeep or an erasure removes part of a pinned table meanwhile."""
        entries = list(self._wanted(pins))
        self._require_room(sum(entry.size for entry in entries if not self._is_saved(entry)))
        saved = {}
        for entry in entries:
            if self._is_saved(entry) or self._copy(entry):
                saved[entry.key] = self._known[entry.key]
            elif log_version(entry.key) is not None:
                raise TransientError(f"{entry.key} was removed while the lake was copied.", "Try again.")
        for table, pin in pins.items():
            if lost := pin.needs - saved.keys():
                raise TransientError(f"{table} lacks its file {min(lost)}.", "Try again, or rebuild the table.")
        return saved

    def _wanted(self, pins: dict[str, Pin]) -> Iterator[Entry]:
        versions = {table_folder(table): pin.version for table, pin in pins.items()}
        for folder in _own_folders(self._store):
            for entry in self._store.entries(folder):
                table, in_log, _ = entry.key.partition(f"/{LOG}/")
                if in_log and folder in LAYER_FOLDERS.values():
                    # Without `_last_checkpoint`, which may name a later version, readers list the log.
                    version = log_version(entry.key)
                    if version is not None and version <= versions.get(table, -1):
                        yield entry
                elif not entry.key.endswith(".partial") and entry.key != BACKUP_KEY:
                    yield entry

    def _is_saved(self, entry: Entry) -> bool:
        known = self._known.get(entry.key)
        return bool(known and (known.stamp, known.size) == (entry.etag, entry.size) and self._archive.has(known))

    def _copy(self, entry: Entry) -> bool:
        name = f"lake/{entry.key}"
        if entry.size <= PART_BYTES:
            content = self._store.get(entry.key)
            if content is None:
                return False
            saved = self._archive.add(name, io.BytesIO(content), entry.etag)
        else:
            try:
                with self._store.open(entry.key) as stream:
                    saved = self._archive.add(name, stream, entry.etag)
            except FileNotFoundError:
                return False
        self._known[entry.key] = saved if saved.size == entry.size else replace(saved, stamp="")
        self.copied_files += 1
        self.copied_bytes += saved.size
        return True

    def _require_room(self, needed: int) -> None:
        free = shutil.disk_usage(self._archive.folder).free
        if needed > free:
            raise PilakeError(
                f"The backup needs {format_size(needed)} more, and {self._archive.folder} has {format_size(free)}.",
                "Use a larger disk. The backup that is there is unchanged.",
            )


def _own_folders(store: Store) -> list[str]:
    """A bucket may hold other things beside the lake. Locks, staging and S3 keys mean nothing after a recovery."""
    found = [name for name in store.folders("") if name in LAYER_FOLDERS.values() or name.startswith("_")]
    return [name for name in found if name not in (LOCKS, WORK, SERVING)]


def fill_lake(store: Store, archive: Archive, files: dict[str, Saved]) -> bool:
    """Replace the lake's tables with the backup's, and leave it marked as being recovered.

    Input that waits in the lake, such as an upload, may be newer than the backup's, and stays.
    Gives whether the lake's own privacy registry was kept instead of the backup's, which knows less.
    """
    marker = store.get(RECOVERING)
    keeps_registry = json.loads(marker)["keeps_registry"] if marker else any(store.entries(REGISTRY))
    store.put(RECOVERING, json.dumps({"keeps_registry": keeps_registry}).encode())
    store.delete([FORMAT, RENAMING])
    for folder in (*LAYER_FOLDERS.values(), SUMMARIES, WORK):
        if not (keeps_registry and folder == REGISTRY):
            store.delete_folder(folder)
    present = {entry.key for folder in _own_folders(store) for entry in store.entries(folder)}
    # Logs go last, so that a reader never sees a table without its files.
    for key in sorted(files.keys() - present, key=lambda key: (f"/{LOG}/" in key, key)):
        if not (keeps_registry and key.startswith(f"{REGISTRY}/")):
            with archive.path(files[key]).open("rb") as content:
                store.put(key, content.read() if files[key].size <= PART_BYTES else content)
    return bool(keeps_registry)
