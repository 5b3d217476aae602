"""Which tables the pipeline files declare. It reads only their names, so the master's web server stays small."""

import io
import tarfile
from functools import lru_cache
from pathlib import Path, PurePosixPath

import yaml

from pilake.cluster.code import Shelf
from pilake.serving.overview import Table
from pilake.text import EncodingError, to_text
from pilake.workspace import Workspace

_SUFFIXES = (".yml", ".yaml")
Names = frozenset[str]  # One that ends with an underscore stands for all the streams of a source.


def unowned(workspace: Workspace, tables: list[Table]) -> set[str]:
    """The tables that no pipeline writes. While a file cannot be read, any table may be one of its own."""
    try:
        shelf = Shelf(workspace.local_dir)
        deployed = shelf.folder.is_dir()
        declared = _deployed(workspace.local_dir, shelf.current()) if deployed else _local(workspace.pipelines_dir)
    except (OSError, yaml.YAMLError, EncodingError, ValueError, AttributeError, RecursionError):
        return set()
    sources = tuple(name for name in declared if name.endswith("_"))
    return {table.name for table in tables if table.step not in declared and not table.name.startswith(sources)}


def _local(folder: Path) -> Names:
    files = (path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES and path.name[0] != ".")
    return frozenset(name for path in files for name in _names(path.read_bytes()))


@lru_cache(1)
def _deployed(shared: Path, version: str) -> Names:
    found: set[str] = set()
    with tarfile.open(fileobj=io.BytesIO(Shelf(shared).get(version))) as archive:
        for member in archive:
            path = PurePosixPath(member.name)
            if str(path.parent) == "dags/pipelines" and path.suffix.lower() in _SUFFIXES:
                found |= _names(content.read()) if (content := archive.extractfile(member)) else set()
    return frozenset(found)


@lru_cache(256)
def _names(content: bytes) -> Names:
    data = yaml.load(to_text(content), yaml.BaseLoader)
    return frozenset(
        f"{layer}.{name}{'_' if 'streams' in keys else ''}"
        for layer in ("bronze", "silver", "gold")
        for name, keys in (data.get(layer) or {}).items()
    )
