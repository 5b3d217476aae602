"""Keeps a worker whose Pilake differs from the master's from writing.

An idle worker stops taking tasks when it sees another version. This covers the task that it took just before.
"""

import os

from pilake import __version__
from pilake.errors import ConfigError
from pilake.workspace import Workspace


def stamp(workspace: Workspace) -> str:
    """The master's version of Pilake, or this one where there is no cluster."""
    if not (workspace.setting("PILAKE_WORKER") and workspace.setting("PILAKE_GATEWAY_URL")):
        return __version__
    from pilake.cluster.client import MasterClient

    return str(MasterClient(os.environ).ask("/status")["version"])


def check(workspace: Workspace, from_master: str) -> None:
    if from_master != __version__:
        raise ConfigError(
            f"The worker {workspace.setting('PILAKE_WORKER')} has Pilake {__version__}, and the master has "
            f"{from_master}. Nothing was written.",
            "On that PC, run `docker exec pilake-worker pilake worker upgrade`.",
        )
