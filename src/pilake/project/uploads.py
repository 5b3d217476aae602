"""Data files that are copied to the lake, so that every worker finds them."""

from pathlib import Path

from pilake.cluster import uploads
from pilake.errors import ConfigError
from pilake.lake.store import open_store
from pilake.workspace import Workspace


def upload(workspace: Workspace, paths: list[Path], to: str = "") -> dict[str, int]:
    """Gives the size of each file that was sent, by the path that a pipeline names it with."""
    store, files = open_store(workspace), uploads.find(workspace, paths, to)
    for name, file in files.items():
        uploads.send(store, name, file)
    return {name: file.stat().st_size for name, file in files.items()}


def sizes(workspace: Workspace) -> dict[str, int]:
    return uploads.stored(open_store(workspace))


def below(workspace: Workspace, paths: list[Path]) -> list[str]:
    """The uploaded files at or below these paths. There must be one."""
    store = open_store(workspace)
    names = [name for path in paths for name in uploads.stored(store, uploads.checked_name(path.as_posix()))]
    if not names:
        raise ConfigError("No upload has that path.", "`pilake upload` lists them.")
    return names


def remove(workspace: Workspace, names: list[str]) -> None:
    uploads.remove(open_store(workspace), names)
