"""What the pipeline files declare now. Only a few keys are read, so the master's web server stays small."""

import io
import tarfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from pilake.cluster.code import Shelf
from pilake.pipeline.names import plain_name
from pilake.text import EncodingError, to_text
from pilake.workspace import Workspace

_SUFFIXES = (".yml", ".yaml")
_TRUE, _UNSET = ("true", "yes", "on", "1", "t", "y"), ("", "null", "~")


@dataclass(frozen=True, slots=True)
class Block:
    """The keys of a table that decide whether its rows may be shown."""

    personal: bool  # It has `personal` or `purpose`.
    served: bool
    previewed: bool


Declared = dict[str, Block]  # By the name of each step, and of each stream of one.


def declared(workspace: Workspace) -> Declared | None:
    """On a master, what is deployed. None means that a file cannot be read, so that anything may be declared."""
    try:
        shelf = Shelf(workspace.local_dir)
        deployed = shelf.folder.is_dir()
        return _deployed(workspace.local_dir, shelf.current()) if deployed else _local(workspace.pipelines_dir)
    except (OSError, yaml.YAMLError, EncodingError, ValueError, TypeError, AttributeError, RecursionError):
        return None


def is_private(blocks: Declared | None, step: str, lineage: list[str]) -> bool:
    """Whether a table is personal or unserved by now, or may be."""
    if blocks is None or not {step, *lineage} <= blocks.keys():
        return True
    return not blocks[step].served or any(blocks[name].personal for name in (step, *lineage))


def _local(folder: Path) -> Declared:
    files = (path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES and path.name[0] != ".")
    return {name: block for path in files for name, block in _blocks(path.read_bytes()).items()}


@lru_cache(1)
def _deployed(shared: Path, version: str) -> Declared:
    found: Declared = {}
    with tarfile.open(fileobj=io.BytesIO(Shelf(shared).get(version))) as archive:
        for member in archive:
            path = PurePosixPath(member.name)
            if str(path.parent) == "dags/pipelines" and path.suffix.lower() in _SUFFIXES:
                found |= _blocks(content.read()) if (content := archive.extractfile(member)) else {}
    return found


@lru_cache(256)
def _blocks(content: bytes) -> Declared:
    data, found = _merged(yaml.load(to_text(content), yaml.BaseLoader)), {}
    for layer in ("bronze", "silver", "gold", "exports"):
        for name, given in _merged(data.get(layer)).items():
            keys = _merged(given)
            found[f"{layer}.{name}"] = _block(layer, keys)
            streams = keys.get("streams") or {}
            if not isinstance(streams, dict):
                streams = dict.fromkeys([streams] if isinstance(streams, str) else streams)
            for stream, own in _merged(streams).items():
                found[f"{layer}.{name}_{plain_name(stream)}"] = _block(layer, keys | _merged(own))
    return found


def _merged(keys: Any) -> dict[str, Any]:
    """A block with the keys that YAML's `<<` brings in, which the plain loader leaves apart."""
    if not isinstance(keys, dict):
        return {}
    others = keys.get("<<", [])
    inherited = [_merged(other) for other in (others if isinstance(others, list) else [others])]
    return {name: value for block in (*reversed(inherited), keys) for name, value in block.items() if name != "<<"}


def _block(layer: str, keys: dict[str, Any]) -> Block:
    given = {name: str(keys.get(name, "")).lower() for name in ("personal", "purpose", "serve", "preview")}
    return Block(
        personal=given["personal"] not in _UNSET or given["purpose"] not in _UNSET,
        served=given["serve"] in (*_TRUE, *_UNSET),
        previewed=given["preview"] in _TRUE or (given["preview"] in _UNSET and layer != "bronze"),
    )
