"""From a database's connection to a pipeline file that loads its tables."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain, count
from pathlib import Path
from typing import Any

import yaml

from pilake.errors import ConfigError, DataError
from pilake.pipeline.loading import load_plan
from pilake.pipeline.names import plain_name
from pilake.project.adding import checked_name, file_heading, free_file
from pilake.sources.catalog import Catalog, Description, Table
from pilake.workspace import Workspace

# Longer than most transactions, and than the hour by which a local clock is set back.
LOOKBACK = "2h"


@dataclass(frozen=True)
class AddedTable:
    name: str
    label: str  # The name at the source.
    block: dict[str, Any]
    comment: str


@dataclass(frozen=True)
class AddedDatabase:
    name: str
    file: Path  # The pipeline file, relative to the workspace.
    tables: list[AddedTable]
    left_out: dict[str, str]  # The reason, by the name at the source.
    warnings: list[str]


def add_database(
    workspace: Workspace, connection: str, *, tables: str | None, name: str | None, mode: str | None, force: bool
) -> AddedDatabase:
    """`tables` is names or globs with commas between. With `mode` as overwrite or append, no cursor is chosen."""
    if mode not in (None, "overwrite", "append", "incremental"):
        raise ConfigError(f"--mode is wrong: {mode}.", "Write overwrite, append or incremental.")
    name = checked_name(name or _table_name(connection))
    target = free_file(workspace, name, force=force)
    described: dict[Table, Description] = {}
    with _open_catalog(workspace, connection) as catalog:
        chosen, left_out = _choose(catalog.tables(), tables)
        for table in chosen:
            try:
                described[table] = catalog.describe(table)
            except (ConfigError, DataError) as error:
                left_out[table.label] = error.message.rstrip(".")
    if not described:
        reasons = "".join(f" {label}: {reason}." for label, reason in list(left_out.items())[:5])
        raise ConfigError(
            f"Connection '{connection}' has no table to load.{reasons}", "Check its database and its login's rights."
        )
    names, added, guessed, warnings = _names(workspace, name, described), [], [], []
    for table, description in described.items():
        settings, comment = _settings(description, mode)
        block = {"source": description.source["source"], "connection": connection, **description.source, **settings}
        added.append(AddedTable(names[table], table.label, block, f"{comment} {description.warning}"))
        guessed += [names[table]] if "cursor" in settings and not description.stamped else []
        warnings += [f"{table.label}: {description.warning}"] if description.warning else []
    if guessed:
        warnings.append(
            f"The cursor was chosen by its name in: {', '.join(guessed)}. An update that does not set it is missed. "
            "If your programs make such updates, remove `mode`, `cursor`, `lookback` and `deletes` there, "
            "or add again with --mode overwrite."
        )
    target.write_text(_text(workspace, added, left_out), encoding="utf-8")
    return AddedDatabase(name, target.relative_to(workspace.root), added, left_out, warnings)


@contextmanager
def _open_catalog(workspace: Workspace, connection_id: str) -> Iterator[Catalog]:
    connection = workspace.connection(connection_id)
    if connection.type.startswith("mongo"):
        from pilake.sources.mongodb import open_client
        from pilake.sources.mongodb_catalog import MongodbCatalog

        if not connection.schema:
            raise ConfigError(f"Connection '{connection.id}' names no database.", "End its address with /DATABASE.")
        with open_client(connection) as client:
            yield MongodbCatalog(client[connection.schema])
    else:
        from pilake.sources.sql import catalog_of, open_database

        with open_database(connection, workspace.root) as database:
            yield catalog_of(database)


def _choose(tables: list[Table], globs: str | None) -> tuple[list[Table], dict[str, str]]:
    """Views and partitions repeat the rows of other tables, so they are loaded only on request."""
    wanted = [] if globs else tables
    for glob in filter(None, map(str.strip, (globs or "").split(","))):
        if not (found := [table for table in tables if _matches(table, glob)]):
            names = ", ".join(table.label for table in tables[:30]) or "none"
            raise ConfigError(f"No table matches '{glob}'.", f"The tables are: {names}.")
        wanted = [*wanted, *found]
    labels = {table.label for table in wanted if not table.unreadable}
    chosen, left_out = [], {}
    for table in filter(set(wanted).__contains__, tables):
        if table.parent in labels:
            left_out[table.label] = f"a partition of {table.parent}, which has its rows"
        elif table.kind == "view" and not globs:
            left_out[table.label] = "a view, which is added only if --tables matches it"
        elif table.unreadable:
            left_out[table.label] = table.unreadable
        elif "{{" in table.label:
            left_out[table.label] = "its name would be taken for a template"
        else:
            chosen.append(table)
    return chosen, left_out


def _matches(table: Table, glob: str) -> bool:
    return any(name == glob or fnmatchcase(name.lower(), glob.lower()) for name in (table.name, table.label))


def _table_name(text: str) -> str:
    name = plain_name(text)[:90].strip("_") or "table"
    name = name if name[0].isalpha() else f"t_{name}"
    return f"{name}_table" if name.endswith("_rejects") else name


def _names(workspace: Workspace, pipeline: str, tables: dict[Table, Description]) -> dict[Table, str]:
    """A free name in bronze for each table. One that the replaced file loads keeps its name, and so its rows."""
    plan = load_plan(workspace)
    others = [table for table, step in (plan.steps | plan.owners).items() if step.pipeline != pipeline]
    others += [table for file in plan.files.values() if file.name != pipeline for table in file.invalid]
    taken = {table.removeprefix("bronze.") for table in others}
    earlier = {
        getattr(step.spec, "table", None) or getattr(step.spec, "collection", None): step.name
        for step in plan.sources
        if step.pipeline == pipeline
    }
    places = {table: found.source.get("table", table.name) for table, found in tables.items()}
    names = {table: earlier[place] for table, place in places.items() if place in earlier}
    taken |= {*earlier.values()}
    # A table whose own name is fit for bronze has the first claim to it.
    for table in sorted(tables, key=lambda table: _table_name(table.name) != table.name):
        if table not in names:
            own = _table_name(table.name if table.at_home else table.label)
            second = _table_name(f"{pipeline}_{own}")
            candidates = chain([own, second], (f"{second}_{number}" for number in count(2)))
            names[table] = next(name for name in candidates if name not in taken)
            taken.add(names[table])
    return names


def _settings(table: Description, mode: str | None) -> tuple[dict[str, Any], str]:
    """How to load a table, and a comment on what that misses."""
    key, time = {"key": list(table.key)} if table.key else {}, table.change_time
    if mode == "append":
        return {"mode": mode}, "Each run adds a copy of every row."
    if mode == "overwrite":
        reason = "--mode asked for that"
    elif not key:
        reason = "no key tells its rows apart"
    elif not time:
        reason = "no column says when a row last changed"
    elif table.gaps:
        reason = f"some rows have no {time}"
    else:
        misses = (
            f"The database sets {time}. This misses a change that bypasses that, as a restore or a cascade may,"
            if table.stamped
            else f"CHECK: {time} was chosen by its name. This misses any update that does not set it,"
        )
        cursor = {"mode": "incremental", "cursor": time, "lookback": LOOKBACK, **key, "deletes": "detect"}
        return cursor, f"{misses} and an update that takes over {LOOKBACK} to commit."
    return key, f"Read whole at each run, because {reason}. This misses nothing."


def _text(workspace: Workspace, tables: list[AddedTable], left_out: dict[str, str]) -> str:
    lines = [file_heading(workspace), "bronze:"]
    for table in tables:
        block = yaml.dump({table.name: table.block}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)
        lines += [*_comment(table.comment, "  # "), textwrap.indent(block, "  ")]
    if left_out:
        lines.append("# Left out:")
        lines += [line for label, reason in left_out.items() for line in _comment(f"{label}: {reason}.", "#   ")]
    return "\n".join(lines).rstrip() + "\n"


def _comment(text: str, start: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.wrap(printable, 118, initial_indent=start, subsequent_indent=start)


class _Dumper(yaml.SafeDumper):
    """Writes a key's columns on one line."""


_Dumper.add_representer(list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True))
