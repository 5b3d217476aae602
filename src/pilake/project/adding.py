"""From a data file to a pipeline file."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import yaml
from pydantic import TypeAdapter, ValidationError

from pilake.errors import ConfigError, DataError
from pilake.lake.names import column_names
from pilake.lake.report import Report
from pilake.lake.scratch import scratch_folder
from pilake.lake.types import describe, storable
from pilake.pipeline.base import Name
from pilake.pipeline.loading import load_plan
from pilake.pipeline.model import SCHEMA_FILE
from pilake.pipeline.names import plain_name
from pilake.pipeline.sources.file import FileSource
from pilake.sources.base import SourceContext
from pilake.sources.download import public_url
from pilake.sources.file.formats import KEEP_RAW
from pilake.sources.file.preview import Preview, preview
from pilake.sources.locate import is_web, workspace_path
from pilake.workspace import Workspace


@dataclass(frozen=True)
class Column:
    name: str
    original: str  # The name as the data file has it.
    type: str
    examples: list[Any]


@dataclass(frozen=True)
class Added:
    name: str
    file: Path  # The pipeline file, relative to the workspace.
    preview: Preview
    columns: list[Column]
    warnings: list[str]


def add_pipeline(workspace: Workspace, path: str, name: str | None, given: dict[str, Any], *, force: bool) -> Added:
    """Look into the data at a path or address, and write a pipeline that loads it with the `given` settings."""
    block = {"source": "file", "path": from_workspace(path, workspace), **given}
    report = Report(name or "add")
    with scratch_folder(workspace) as scratch:
        context = SourceContext(workspace=workspace, name=report.table, scratch=scratch, report=report)
        try:
            seen = preview(_validated(block), context)
        except DataError as error:
            if error.hint != KEEP_RAW or "format" in given:
                raise
            report.warn(f"{error.message} It will be kept byte for byte.")
            block["format"] = "raw"
            seen = preview(_validated(block), context)
    first = seen.files[0]
    many = not is_web(path) and [file.name for file in seen.files] != [block["path"]]
    name = checked_name(name or name_for(block["path"] if many else first.filename or first.name))
    target = free_file(workspace, name, force=force)
    block.setdefault("mode", "incremental" if many else "overwrite")
    if "sheet" in seen.found and not many and block["path"].lower().endswith((".xlsx", ".xls", ".xlsb", ".ods")):
        block.setdefault("sheet", seen.found["sheet"])
    target.write_text(pipeline_text(workspace, name, block), encoding="utf-8")
    if is_web(path) and public_url(path) != path.partition("#")[0]:
        report.warn("The address seems to hold a secret, and is now in the pipeline file. Keep that out of git.")
    return Added(name, target.relative_to(workspace.root), seen, _columns(seen), report.warnings)


def _columns(seen: Preview) -> list[Column]:
    if seen.rows is None:
        return []
    originals = seen.rows.column_names
    return [
        Column(name, original, describe(storable(values.type)), values.drop_null()[:3].to_pylist())
        for name, original, values in zip(column_names(originals), originals, seen.rows.columns, strict=True)
    ]


def from_workspace(path: str, workspace: Workspace) -> str:
    """People type a path from where they are, and a pipeline's starts at the workspace."""
    if "://" in path:
        return path
    start = Path.cwd() if Path.cwd().is_relative_to(workspace.root) or os.path.exists(path) else workspace.root
    return workspace_path(str(start / os.path.expanduser(path)), workspace)


def _validated(block: dict[str, Any]) -> FileSource:
    try:
        return FileSource(**block)
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(f"--{first['loc'][0]} is wrong: {first['msg'].removeprefix('Value error, ')}.") from None


def name_for(path: str) -> str:
    parts = [part for part in unquote(path).partition("?")[0].split("/") if not re.search(r"[*[]", part)]
    stem = re.sub(r"(\.[A-Za-z]\w{0,7}){1,2}$", "", next(filter(None, reversed(parts)), ""))
    name = plain_name(stem)[:60].strip("_") or "data"
    return name if name[0].isalpha() and not name.endswith("_rejects") else f"data_{name.removesuffix('_rejects')}"


def checked_name(name: str) -> str:
    try:
        return TypeAdapter(Name).validate_python(name)
    except ValidationError as error:
        raise ConfigError(f"--name is wrong: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None


def free_file(workspace: Workspace, name: str, *, force: bool) -> Path:
    existing = [path for suffix in ("yml", "yaml") if (path := workspace.pipelines_dir / f"{name}.{suffix}").exists()]
    if existing and not force:
        raise ConfigError(
            f"dags/pipelines/{existing[0].name} exists.", "Choose another name with --name, or replace it with --force."
        )
    owner = load_plan(workspace).steps.get(f"bronze.{name}")
    if owner and owner.pipeline != name:
        raise ConfigError(f"bronze.{name} belongs to the pipeline {owner.pipeline}.", "Choose another with --name.")
    return existing[0] if existing else workspace.pipelines_dir / f"{name}.yml"


def file_heading(workspace: Workspace) -> str:
    """The comments that start a new pipeline file: its schema, for editors, and an example of a schedule."""
    schema = f"# yaml-language-server: $schema={Path(SCHEMA_FILE).name}\n"
    return (schema if (workspace.root / SCHEMA_FILE).exists() else "") + '# schedule: "0 6 * * *"\n'


def pipeline_text(workspace: Workspace, name: str, block: dict[str, Any]) -> str:
    """What was detected is not written down, so that a later file may be saved in another way."""
    body = yaml.safe_dump({"bronze": {name: block}}, sort_keys=False, allow_unicode=True, width=10_000)
    return f"{file_heading(workspace)}\n{body}"
