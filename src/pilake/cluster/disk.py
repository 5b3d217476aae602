"""The free space on the disk that holds the lake, wherever that is."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from pilake.cluster.client import MasterClient
from pilake.cluster.settings import MasterSettings, is_master
from pilake.errors import PilakeError
from pilake.workspace import Workspace


def free_bytes(workspace: Workspace) -> int | None:
    """None for an S3 server other than the master's, since S3 has no way to ask."""
    if not workspace.lake_url.startswith("s3://"):
        return _free_at(Path(workspace.lake_url))
    if is_master(workspace.root):
        master = MasterSettings(workspace.root)
        return _free_at(master.data / "minio") if master.has_minio else None
    if workspace.settings.lake_on_master:  # on a worker or a laptop
        with suppress(PilakeError):  # A load goes on while the master's Airflow restarts.
            return int(MasterClient({**workspace.dotenv, **os.environ}, timeout=5).ask("/status")["free"])
    return None


def _free_at(folder: Path) -> int:
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
