"""Makes room on a disk that takes no write at all. Upkeep must write a lock and a commit before it removes anything."""

import errno
import json
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

from pilake.errors import PilakeError, TransientError
from pilake.lake.catalog import Lake
from pilake.lake.layout import LOCKS, table_folder
from pilake.lake.pruning import log_version, named_in, named_in_commit
from pilake.lake.recovery_marker import require_whole
from pilake.lake.store import BucketStore, Entry, Store
from pilake.units import format_size
from pilake.upkeep.maintain import Upkeep
from pilake.workspace import Workspace

NEEDED_BYTES = 1 << 20  # for one table's lock, commit and checkpoint
SETTLE_SECONDS = 30  # MinIO counts the space of a removed file as free a little later.
_PROBE = f"{LOCKS}/.room"


def make_room(workspace: Workspace, retention: timedelta, tables: list[str]) -> Upkeep | None:
    """If the disk is full, remove the data files of expired versions, which needs no write. No names means all."""
    lake = Lake(workspace)
    if not lake.names() or _takes_a_write(lake.store):
        return None
    require_whole(lake.store)
    done = Upkeep("earlier versions, to make room")
    for table in tables or lake.names():
        with suppress(PilakeError):  # A table that cannot be opened fails in upkeep's own pass.
            files = _expired_files(lake, table, datetime.now(UTC) - retention)
            lake.store.delete([entry.key for entry in files])
            done.removed_files += len(files)
            done.freed_bytes += sum(entry.size for entry in files)
    deadline = time.monotonic() + (SETTLE_SECONDS if done.removed_files and isinstance(lake.store, BucketStore) else 0)
    while not _takes_a_write(lake.store):
        if time.monotonic() >= deadline:
            more = "Add --retention 0 --yes, or remove" if retention else "Remove"
            raise TransientError(
                f"The lake's disk is still full after {format_size(done.freed_bytes)} of earlier versions went.",
                f"{more} something else from it, as `docker image prune` and `pilake upload --remove` do, and run this "
                "again. MinIO takes no write until 1% of its disk is free.",
            )
        time.sleep(1)
    return done


def _takes_a_write(store: Store) -> bool:
    try:
        store.put(_PROBE, bytes(NEEDED_BYTES))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    except TransientError as error:
        if "no free disk" not in error.message:
            raise
        return False
    store.delete([_PROBE])
    return True


def _expired_files(lake: Lake, table: str, before: datetime) -> list[Entry]:
    """The files that a commit had removed by that time, and that no later commit brings back.

    No lock is needed, since a file that a writer has yet to commit is never among them.
    """
    shown = lake.snapshot(table)  # A side table may have later commits, which its next writer undoes.
    if shown is None:
        return []
    entries = sorted(lake.store.entries(table_folder(table)), key=lambda entry: entry.key)
    expired: set[str] = set()
    for entry in entries:
        if entry.key.endswith(".json") and (version := log_version(entry.key)) is not None:
            commit = lake.store.get(entry.key) or b""
            if version <= shown.version and entry.modified <= before:
                actions = map(json.loads, filter(bytes.strip, commit.splitlines()))
                paths = [unquote(action["remove"]["path"]) for action in actions if "remove" in action]
                expired |= {f"{table_folder(table)}/{path}" for path in paths}
            expired -= named_in_commit(table, commit)
    expired -= named_in(shown)
    return [entry for entry in entries if entry.key in expired]
