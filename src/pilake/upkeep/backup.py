"""`pilake backup`: the lake, Airflow's database, code and settings, while pipelines run."""

import errno
import io
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pilake
from pilake.cluster.last_backup import BACKUP_FILE, BACKUP_KEY, LastBackup
from pilake.cluster.settings import MasterSettings, is_master
from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.lake.catalog import Lake
from pilake.lake.recovery_marker import require_whole
from pilake.lake.scratch import scratch_folder
from pilake.lake.store import open_store
from pilake.private_files import write_private
from pilake.upkeep import configuration, database
from pilake.upkeep.archive import Archive, Manifest, Saved
from pilake.upkeep.lake_copy import Pin, Saving, pin_tables
from pilake.upkeep.sealing import seal
from pilake.workspace import Workspace

SECRETS = "secrets"
EXECUTABLE = "executable"  # the stamp of a workspace file that may be run
ATTEMPTS = 5


@dataclass(frozen=True)
class Backup:
    manifest: Manifest
    copied_files: int
    copied_bytes: int
    damaged: int  # files that `verify` found damaged


def back_up(workspace: Workspace, folder: Path, *, passphrase: str | None = None, verify: bool = False) -> Backup:
    """Bring the backup in a folder up to date. `verify` also reads what earlier backups put there."""
    folder = folder.resolve()
    _check_place(workspace, folder)
    sealed = None if passphrase is None else seal(configuration.private_files(workspace), passphrase)
    archive = Archive(folder)
    try:
        with archive.locked():
            return _back_up(workspace, archive, sealed, verify)
    except OSError as error:
        advice = "Use a larger disk." if error.errno == errno.ENOSPC else "Check the disk and its permissions."
        raise PilakeError(
            f"The backup failed at {error.filename or folder}: {error.strerror}.", f"{advice} An earlier one is intact."
        ) from None


def _check_place(workspace: Workspace, folder: Path) -> None:
    copied = [workspace.root / name for name in configuration.FOLDERS] + [Path(workspace.lake_url)]
    if inside := next((path for path in copied if folder.is_relative_to(path)), None):
        raise ConfigError(f"{folder} is inside {inside}, which the backup copies.", "Name a folder on another disk.")


def _back_up(workspace: Workspace, archive: Archive, sealed: bytes | None, verify: bool) -> Backup:
    lake = Lake(workspace)
    require_whole(lake.store)
    earlier = archive.manifest()
    known = {**(earlier.files if earlier else {}), **archive.unfinished()}
    damaged = {name for name, saved in known.items() if verify and not archive.is_intact(saved)}
    known = {name: saved for name, saved in known.items() if name not in damaged}
    in_lake = {name.removeprefix("lake/"): saved for name, saved in known.items() if name.startswith("lake/")}
    saving = Saving(lake.store, archive, in_lake)
    for attempt in range(1, ATTEMPTS + 1):
        try:
            # The database goes first, so the lake holds the work of every task that it calls done.
            files = _save_database(workspace, archive)
            time, pins = datetime.now(UTC), pin_tables(lake)
            _require_same_lake(earlier, pins, archive)
            files |= {f"lake/{key}": saved for key, saved in saving.save(pins).items()}
            break
        except TransientError:
            if attempt == ATTEMPTS:
                raise
    for name, path in configuration.plain_files(workspace).items():
        with path.open("rb") as content:
            files[name] = archive.add(name, content, EXECUTABLE if os.access(path, os.X_OK) else "")
    if sealed:
        files[SECRETS] = archive.add(SECRETS, io.BytesIO(sealed))
    elif SECRETS in known:
        files[SECRETS] = known[SECRETS]
    manifest = Manifest(
        pilake=pilake.__version__,
        time=time.isoformat(timespec="seconds"),
        master=is_master(workspace.root),
        tables={table: (pin.id, pin.version) for table, pin in pins.items()},
        keys=configuration.key_digests(workspace),
        files=files,
    )
    archive.publish(manifest)
    record_backup(workspace, manifest, archive.folder)
    return Backup(manifest, saving.copied_files, saving.copied_bytes, len(damaged))


def record_backup(workspace: Workspace, manifest: Manifest, folder: Path) -> None:
    """Leave word of a backup for `doctor`, the Lake page and the master's notices. A full disk does not spoil it."""
    if workspace.settings.gateway_url:  # A backup that a laptop or a worker takes lacks the master's database.
        return
    record = LastBackup(datetime.fromisoformat(manifest.time), str(folder.resolve())).record()
    if is_master(workspace.root):
        with suppress(OSError):
            write_private(MasterSettings(workspace.root).shared / BACKUP_FILE, record)
    with suppress(OSError, PilakeError):
        open_store(workspace).put(BACKUP_KEY, record)


def _save_database(workspace: Workspace, archive: Archive) -> dict[str, Saved]:
    with scratch_folder(workspace) as scratch:
        name = database.dump(workspace, scratch / "database")
        if name is None:
            return {}
        with (scratch / "database").open("rb") as content:
            return {name: archive.add(name, content)}


def _require_same_lake(earlier: Manifest | None, pins: dict[str, Pin], archive: Archive) -> None:
    """A nightly job on a master that has lost its lake must not wipe the only copy."""
    ids = {table_id for table_id, _ in earlier.tables.values()} if earlier else set()
    if ids and ids.isdisjoint(pin.id for pin in pins.values()):
        raise ConfigError(
            f"{archive.folder} holds the backup of a lake with which this one shares no table.",
            "Run `pilake recover` to bring that one back, or name a new folder.",
        )
