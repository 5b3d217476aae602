"""From an Airbyte connector to a pipeline file that syncs its streams."""

import re
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

import yaml
from pydantic import ValidationError

from pilake.errors import ConfigError
from pilake.lake.scratch import scratch_folder
from pilake.pipeline.base import Mode
from pilake.pipeline.loading import load_plan
from pilake.pipeline.names import plain_name
from pilake.pipeline.problems import suggestion
from pilake.pipeline.sources.airbyte import MAX_STREAMS, AirbyteSource
from pilake.project.adding import checked_name, free_file, from_workspace, name_for, pipeline_text
from pilake.sources.airbyte.config import SECRET_KEY
from pilake.sources.airbyte.connector import Message
from pilake.sources.airbyte.opening import open_connector
from pilake.workspace import Workspace


@dataclass(frozen=True)
class Offered:
    """A stream as its connector describes it."""

    name: str
    namespace: str | None
    incremental: bool  # It can be read from a cursor of its own.
    cursor: list[str]
    key: list[str]

    @property
    def label(self) -> str:
        return f"{self.namespace}.{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class AddedStreams:
    name: str
    file: Path  # The pipeline file, relative to the workspace.
    offered: list[Offered]
    tables: dict[str, tuple[str, Mode]]  # For the label of each chosen stream, its table and its mode.
    warnings: list[str]


def add_streams(
    workspace: Workspace,
    given: dict[str, Any],
    *,
    settings: list[str],
    streams: str | None,
    name: str | None,
    mode: str | None,
    force: bool,
) -> AddedStreams:
    """Ask a connector for its streams, and write a pipeline with those that match `streams`, a list of globs."""
    block = {"source": "airbyte", **given, **({"config": _config(settings)} if settings else {})}
    if "manifest" in block:
        block["manifest"] = from_workspace(block["manifest"], workspace)
    spec = _validated(block | {"stream": "any", "mode": mode or "overwrite"})
    name = checked_name(name or _name_for(spec))
    target = free_file(workspace, name, force=force)
    with scratch_folder(workspace) as scratch:
        offered = sorted(map(_offered, open_connector(spec, workspace, scratch).discover()), key=lambda one: one.label)
    chosen = _chosen(offered, streams)
    entries = dict(zip(_table_names(chosen), chosen, strict=True))
    block["streams"] = {table: _entry(table, stream, offered, mode) for table, stream in entries.items()}
    parts = _validated(block).parts()
    owners = load_plan(workspace).owners
    for table in (f"bronze.{name}{suffix}" for suffix in parts):
        if table in owners and owners[table].pipeline != name:
            raise ConfigError(f"{table} belongs to the pipeline {owners[table].pipeline}.", "Choose another --name.")
    target.write_text(pipeline_text(workspace, name, block), encoding="utf-8")
    tables = {one.label: (f"bronze.{name}_{table}", parts[f"_{table}"].mode) for table, one in entries.items()}
    warnings = [
        f"`{key}` seems to be a secret, and is now in the pipeline file. Put it in a connection, as ${{password}}."
        for key, _, value in (setting.partition("=") for setting in settings)
        if SECRET_KEY.search(key.rpartition(".")[2]) and "${" not in value
    ]
    return AddedStreams(name, target.relative_to(workspace.root), offered, tables, warnings)


def _config(settings: list[str]) -> dict[str, Any]:
    """A value has the type that it would have in the file, and dots in a name nest it."""
    config: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        *parents, last = key.split(".")
        place: Any = config
        for parent in parents:
            place = place.setdefault(parent, {}) if isinstance(place, dict) else None
        if not (equals and last and isinstance(place, dict)):
            raise ConfigError("A --set cannot be used.", "Write each as NAME=VALUE or OUTER.INNER=VALUE.")
        # YAML would read 0123 as 83 and `no` as false, so only what JSON would also take for a value is converted.
        typed = re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?|true|false|\[.*\]|\".*\"", text)
        try:
            place[last] = yaml.safe_load(text) if typed else text
        except yaml.YAMLError:
            raise ConfigError(f"The value of --set {key} is not a list or a quoted text.", "Correct it.") from None
    return config


def _validated(block: dict[str, Any]) -> AirbyteSource:
    try:
        return AirbyteSource(**block)
    except ValidationError as error:
        first = error.errors()[0]
        which = f"--{first['loc'][0]} is" if first["loc"] else "The options are"
        raise ConfigError(f"{which} wrong: {first['msg'].removeprefix('Value error, ')}.") from None


def _name_for(spec: AirbyteSource) -> str:
    path = PurePosixPath(re.split("==|@", spec.manifest or spec.connector or spec.image or spec.command[0])[0])
    word = (path.parent.name if path.stem == "manifest" else path.name).partition(":")[0]
    return name_for(re.sub(r"^(airbyte-)?source-", "", word))


def _offered(stream: Message) -> Offered:
    cursor, paths = stream.get("default_cursor_field") or [], stream.get("source_defined_primary_key") or []
    has_cursor = bool(cursor or stream.get("source_defined_cursor"))
    incremental = has_cursor and "incremental" in (stream.get("supported_sync_modes") or [])
    # A key inside a nested object is no column, so it cannot be the table's.
    key = [path[0] for path in paths] if all(len(path) == 1 for path in paths) else []
    return Offered(stream["name"], stream.get("namespace"), incremental, cursor, key)


def _chosen(offered: list[Offered], streams: str | None) -> list[Offered]:
    names = [stream.label for stream in offered]
    listed = f"It has: {', '.join(names[:500]) or 'none'}."
    chosen: dict[str, Offered] = {}
    for glob in map(str.strip, (streams or "*").split(",")):
        found = {one.label: one for one in offered if fnmatchcase(one.name, glob) or fnmatchcase(one.label, glob)}
        if not found:
            raise ConfigError(f"No stream of the connector matches '{glob}'.", suggestion(glob, names, listed))
        chosen |= found
    if len(chosen) > MAX_STREAMS:
        raise ConfigError(f"A sync has at most {MAX_STREAMS} streams. Choose some with --streams.", listed)
    return list(chosen.values())


def _table_names(streams: list[Offered]) -> list[str]:
    """What follows the source's name in each table's. The namespace is added only where it is needed."""
    counts = Counter(plain_name(stream.name) for stream in streams)
    names: list[str] = []
    for stream in streams:
        stem = plain_name(stream.label if counts[plain_name(stream.name)] > 1 else stream.name)[:90].strip("_")
        name = stem = f"{stem}_rows" if f"_{stem}".endswith("_rejects") else stem or "stream"
        number = 1
        while name in names:
            name = f"{stem}_{(number := number + 1)}"
        names.append(name)
    return names


def _entry(table: str, stream: Offered, offered: list[Offered], mode: str | None) -> dict[str, Any]:
    """Airbyte may send a record twice, so a stream is incremental unasked only if a key will hide the repeats."""
    entry: dict[str, Any] = {} if table == stream.name else {"stream": stream.name}
    if sum(other.name == stream.name for other in offered) > 1:
        entry["namespace"] = stream.namespace
    if stream.incremental and (mode == "incremental" or (mode is None and stream.key)):
        return entry | {"mode": "incremental"} | ({"key": stream.key} if stream.key else {})
    return entry | {"mode": "overwrite" if mode in (None, "incremental") else mode}
