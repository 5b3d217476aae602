"""Data files in the lake, where every worker finds them under their path in the workspace."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from pilake.errors import ConfigError
from pilake.lake import layout
from pilake.lake.store import Store
from pilake.workspace import Workspace


def find(workspace: Workspace, paths: list[Path], to: str = "") -> dict[str, Path]:
    """The files to send, by the path that a pipeline gives them. With `to`, they go into that folder."""
    found: dict[str, Path] = {}
    for given in paths:
        path = Path(os.path.abspath(given.expanduser()))
        if not path.exists():
            raise ConfigError(f"There is no {given}.", "Name a file or a folder.")
        if not to and not path.is_relative_to(workspace.root):
            raise ConfigError(
                f"{given} is outside the workspace, so no `path:` can name it.", "Add --to, as in --to data/orders."
            )
        for file in _files(path) if path.is_dir() else [path]:
            below = file.relative_to((path if path.is_dir() else path.parent) if to else workspace.root)
            name = checked_name(f"{to}/{below.as_posix()}" if to else below.as_posix())
            if found.setdefault(name, file) != file:
                raise ConfigError(f"{found[name]} and {file} would both become {name}.", "Send them to two folders.")
    if not found:
        raise ConfigError(f"There is no file in {', '.join(map(str, paths))}.")
    return found


def checked_name(name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ConfigError(f"{name} is not a path inside a workspace.", "Give one such as data/orders.")
    if path.name.startswith(".env"):
        raise ConfigError(f"{name} holds secrets, which do not belong in the lake.")
    return str(path)


def send(store: Store, name: str, file: Path) -> None:
    """A worker sees the whole file or none of it."""
    try:
        content = file.open("rb")
    except OSError as error:
        raise ConfigError(f"{file} cannot be read: {error.strerror}.") from None
    with content:
        store.put(f"{layout.UPLOADS}/{name}", content if file.stat().st_size else b"")


def stored(store: Store, name: str = "") -> dict[str, int]:
    """The sizes of the uploaded files at or below a path."""
    sizes = {entry.key.removeprefix(f"{layout.UPLOADS}/"): entry.size for entry in store.entries(layout.UPLOADS)}
    return {key: sizes[key] for key in sorted(sizes) if not name or PurePosixPath(key).is_relative_to(name)}


def remove(store: Store, names: list[str]) -> None:
    store.delete([f"{layout.UPLOADS}/{name}" for name in names])


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))
