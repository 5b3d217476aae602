"""Keeps a worker whose code differs from the master's from writing."""

from pilake import __version__
from pilake.errors import ConfigError
from pilake.workspace import Workspace


def stamp(workspace: Workspace) -> str:
    return __version__


def check(workspace: Workspace, from_master: str) -> None:
    if from_master != stamp(workspace):
        raise ConfigError(f"This worker has Pilake {__version__}, and the master has {from_master}.")
