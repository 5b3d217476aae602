"""Keeps a worker whose Pilake differs from the master's from writing.

An idle worker stops taking tasks when it sees another version. This covers the task that it took just before.
"""

import os

from pilake import __version__
from pilake.errors import ConfigError
from pilake.workspace import Workspace


def require_masters_version(workspace: Workspace) -> None:
    worker = workspace.settings.worker
    if not (worker and workspace.settings.gateway_url):
        return
    from pilake.cluster.client import MasterClient

    if (theirs := MasterClient(os.environ).ask("/status")["version"]) != __version__:
        raise ConfigError(
            f"The worker {worker} has Pilake {__version__}, and the master has {theirs}. Nothing was written.",
            "On that PC, run `docker exec pilake-worker pilake worker upgrade`.",
        )
