"""Removes what no version within a retention needs: data files, states, log entries, and what killed loads left."""

import io
import json
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import pyarrow.parquet as pq

from pilake.errors import PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.commits import Change
from pilake.lake.layout import BLOBS, LOG, table_folder
from pilake.lake.management import family
from pilake.lake.snapshot import Snapshot
from pilake.lake.state import APP_ID, state_key
from pilake.lake.store import Entry
from pilake.lake.writing import TableWriter

UNCOMMITTED_GRACE = timedelta(hours=1)
# Only the holder of a table's lock writes these names. Another tool's files are given the whole retention to commit.
_OURS = re.compile(r"/(part-[0-9a-f]{16}-[^/]+\.parquet|[0-9a-f]{16}\.json\.gz|\.[0-9a-f]{32}\.partial)$")


@dataclass
class Pruned:
    files: int = 0
    bytes: int = 0


def prune(
    writer: TableWriter, retention: timedelta, *, sides: Iterable[str] = (), search: bool = True, dry_run: bool = False
) -> Pruned:
    """Prune a table and its side tables. Every version that was current within `retention` can still be read.

    With no retention, nothing of an earlier version remains, and a query that is reading one fails.
    `sides` names side tables that may have no commit yet, and so cannot be found by their parent.
    Without `search` it names them all, and the lake is not searched for more.
    Kept source files (`_files`) are not touched.
    """
    pruned = Pruned()
    members = {*sides, *(member.name for member in (family(writer.lake, writer.table) if search else ()))}
    main = _Pruning(writer, writer.table, retention, dry_run)
    oldest = main.oldest()
    # The parent goes first: a version of it must never outlive the side versions that it names.
    removed = main.run(oldest)
    for table in sorted(members - {writer.table}):
        side = _Pruning(writer, table, retention, dry_run)
        removed += side.run(side.oldest(oldest.state.sides.get(table) if oldest else None))
    for entry in removed:
        pruned.files += 1
        pruned.bytes += entry.size
    return pruned


def log_version(key: str) -> int | None:
    """The version that a commit, checkpoint or checksum in a Delta log belongs to."""
    found = re.search(rf"/{LOG}/(\d{{20}})\.[^/#]+$", key)
    return int(found[1]) if found else None


def named_in_commit(table: str, text: bytes) -> set[str]:
    """The keys of the data files that a commit adds, and of its state."""
    keys = set()
    for action in map(json.loads, filter(bytes.strip, text.splitlines())):
        if "add" in action:
            keys.add(f"{table_folder(table)}/{unquote(action['add']['path'])}")
        elif action.get("txn", {}).get("appId") == APP_ID:
            keys.add(state_key(table, action["txn"]["version"]))
    return keys


def named_in(snapshot: Snapshot) -> set[str]:
    """The keys of a version's data files and of its state."""
    keys = {snapshot.key(file) for file in snapshot.files}
    return keys | {state_key(snapshot.name, snapshot.pointer)} if snapshot.pointer else keys


class _Pruning:
    """One table's turn."""

    def __init__(self, writer: TableWriter, table: str, retention: timedelta, dry_run: bool) -> None:
        self._writer, self._table, self._retention, self._dry_run = writer, table, retention, dry_run
        self._lake = writer.lake
        self._folder = table_folder(table)
        self._now = datetime.now(UTC)
        self._newest = self._lake.stored(table) if dry_run else writer.snapshot(table)
        if self._newest and self._newest.version and not (retention or dry_run):
            # The newest commit stays, and names the files that it removed. This one names nothing.
            self._fence()
        found = self._lake.store.entries(self._folder)
        self._entries = [entry for entry in found if not entry.key.startswith(f"{self._folder}/{BLOBS}/")]
        self._commits = {
            version: entry
            for entry in self._entries
            if entry.key.endswith(".json") and (version := log_version(entry.key)) is not None
        }

    def oldest(self, load_id: int | None = None) -> Snapshot | None:
        """The oldest version to keep. A side table goes back to the load that its parent's oldest version names."""
        if self._newest is None or not self._retention:
            return self._newest
        young = [v for v, entry in self._commits.items() if entry.modified > self._now - self._retention]
        first = min(self._commits, default=self._newest.version)
        version = max(min(young, default=self._newest.version + 1) - 1, first)
        # A pruning that was interrupted may have left commits from before its checkpoint.
        kept = next(filter(None, map(self._open, range(version, self._newest.version + 1))), self._newest)
        earlier: Snapshot | None = kept
        while load_id and earlier and earlier.state.load_id != load_id:
            earlier = self._open(earlier.version - 1) if earlier.version > first else None
        return earlier or kept

    def run(self, oldest: Snapshot | None) -> list[Entry]:
        log = [entry for entry in self._entries if f"/{LOG}/" in entry.key]
        rest = [entry for entry in self._entries if f"/{LOG}/" not in entry.key]
        if oldest is None:
            # There is no log to commit a fence to, so a writer that has only just lost its lock is given time.
            unneeded = [] if self._commits else [entry for entry in rest if self._older(entry, UNCOMMITTED_GRACE)]
            expired = []
        else:
            needed = self._needed(oldest)
            unneeded = [e for e in rest if e.key not in needed and (_OURS.search(e.key) or self._older(e))]
            expired = sorted((entry for entry in log if self._expired(entry, oldest)), key=lambda entry: entry.key)
        if not self._dry_run and (expired or unneeded):
            if oldest and expired:
                checkpoint(self._lake, oldest, tombstones=bool(self._retention))
            if self._newest and self._retention and self._may_be_pending(unneeded):
                self._fence()
            self._writer.confirm()
            self._lake.store.delete([entry.key for entry in expired])
            self._lake.store.delete([entry.key for entry in unneeded])
        return expired + unneeded

    def _open(self, version: int) -> Snapshot | None:
        try:
            return self._lake.stored(self._table, version)
        except PilakeError as error:
            if error.retryable:
                raise
            return None

    def _older(self, entry: Entry, most: timedelta = timedelta.max) -> bool:
        """Whether a file is older than the retention, or than `most` if that is shorter."""
        return not self._retention or entry.modified < self._now - min(self._retention, most)

    def _expired(self, entry: Entry, oldest: Snapshot) -> bool:
        version = log_version(entry.key)
        if version is None:  # half a commit
            return not entry.key.endswith("/_last_checkpoint") and self._older(entry)
        return version < oldest.version

    def _needed(self, oldest: Snapshot) -> set[str]:
        assert self._newest is not None
        needed = named_in(oldest) | named_in(self._newest)
        later = [entry.key for version, entry in self._commits.items() if version > oldest.version]
        with ThreadPoolExecutor(4) as pool:
            for text in pool.map(self._lake.store.get, later):
                needed |= named_in_commit(self._table, text or b"")
        return needed

    def _may_be_pending(self, unneeded: list[Entry]) -> bool:
        """Whether a writer that lost its lock, and has not noticed, could still commit one of these files."""
        assert self._newest is not None
        state = state_key(self._table, self._newest.pointer or 0)
        since = next((entry.modified for entry in self._entries if entry.key == state), None)
        return any(since is None or entry.modified >= since for entry in unneeded)

    def _fence(self) -> None:
        """An empty commit, which any commit that was prepared before it loses to."""
        assert self._newest is not None
        self._writer.amend(self._table, Change(schema=self._newest.schema, note={"operation": "prune"}))
        self._newest = self._writer.snapshot(self._table)


def checkpoint(lake: Lake, snapshot: Snapshot, *, tombstones: bool = True) -> None:
    """Make a version readable without the commits before it."""
    log = f"{table_folder(snapshot.name)}/{LOG}"
    key = f"{log}/{snapshot.version:020}.checkpoint.parquet"
    hint = lake.store.get(f"{log}/_last_checkpoint")
    with lake.explained(snapshot.name):
        snapshot.delta.create_checkpoint()
    with suppress(ValueError):
        if hint and json.loads(hint)["version"] > snapshot.version:  # readers should still start from the newest
            lake.store.put(f"{log}/_last_checkpoint", hint)
    content = lake.store.get(key)
    if content is None:
        raise PilakeError(f"No checkpoint could be written for {snapshot.name}.", "Its log has been left as it was.")
    if tombstones:
        return
    actions = pq.read_table(io.BytesIO(content))
    live = actions.filter(actions["remove"].is_null())
    if live.num_rows < actions.num_rows:
        pq.write_table(live, rewritten := io.BytesIO())
        lake.store.put(key, rewritten.getvalue())
        hint = json.dumps({"version": snapshot.version, "size": live.num_rows}).encode()
        lake.store.put(f"{log}/_last_checkpoint", hint)
