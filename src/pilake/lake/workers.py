"""The small file that each worker leaves about itself, for the Lake page."""

import json
import os
import re
import shutil
import socket
from contextlib import suppress
from datetime import UTC, datetime

import psutil

from pilake.errors import PilakeError
from pilake.lake.layout import SUMMARIES
from pilake.lake.store import open_store
from pilake.workspace import Workspace

WORKERS = f"{SUMMARIES}/workers"


def leave_worker_summary(workspace: Workspace, stacks: dict[str, int] | None = None, budget: int | None = None) -> None:
    """`stacks` maps those that are up to their memory limits. What is not given stays as it was. It never fails."""
    name = workspace.settings.worker or socket.gethostname()
    key = f"{WORKERS}/{re.sub(r'[^A-Za-z0-9_.-]', '_', name)}.json"
    with suppress(PilakeError, OSError, ValueError):
        store, memory = open_store(workspace), psutil.virtual_memory()
        disk = shutil.disk_usage(workspace.local_dir if workspace.local_dir.is_dir() else workspace.root)
        facts = {
            "name": name,
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
            "cores": os.cpu_count(),
            "memory": memory.total,
            "memory_free": memory.available,
            "disk": disk.total,
            "disk_free": disk.free,
        }
        given = {field: value for field, value in (("stacks", stacks), ("budget", budget)) if value is not None}
        store.put(key, json.dumps({**json.loads(store.get(key) or b"{}"), **facts, **given}).encode())
