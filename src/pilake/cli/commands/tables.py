"""The catalogue, versions, and the ways back from a mistake."""

import json
import re
from typing import TYPE_CHECKING, Annotated

import typer

from pilake.cli.output import print_table, require_yes
from pilake.errors import ConfigError
from pilake.units import format_size
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.lake.catalog import Lake

app = typer.Typer()
Yes = Annotated[bool, typer.Option("--yes", help="Do it.")]


def _lake() -> "Lake":
    from pilake.lake.catalog import Lake

    return Lake(Workspace.find())


@app.command()
def tables() -> None:
    """List the lake's tables. A bronze table's rows are those of all its loads."""
    from pilake.lake.management import versions

    lake = _lake()
    rows = []
    for snapshot in filter(None, (lake.snapshot(name) for name in lake.names() if "__" not in name)):
        if snapshot.rows or not snapshot.name.endswith("_rejects"):
            changed = f"{versions(lake, snapshot, 1)[0].time:%Y-%m-%d %H:%M}"
            rows.append((snapshot.name, f"{snapshot.rows:,}", format_size(snapshot.size), snapshot.version, changed))
    if rows:
        print_table(("table", "rows", "size", "version", "changed (UTC)"), rows, right=("rows", "size", "version"))
    else:
        print(f"The lake at {lake.store.url} has no tables yet.")


@app.command()
def history(table: str) -> None:
    """List a table's versions, newest first."""
    from pilake.lake.management import versions

    lake = _lake()
    rows = [
        (v.number, f"{v.time:%Y-%m-%d %H:%M:%S}", v.operation, v.load_id, v.run)
        for v in versions(lake, lake.require(table))
    ]
    print_table(("version", "time (UTC)", "operation", "load", "run"), rows, right=("version", "load"))


@app.command()
def restore(table: str, version: Annotated[int, typer.Option(help="From `pilake history`.")]) -> None:
    """Bring back a version's rows and progress, as a new version."""
    from pilake.lake.management import restore_table

    restored = restore_table(_lake(), table, version)
    if restored.version == version:
        print(f"{table} is at version {version} already.")
    else:
        print(f"{table} holds the {restored.rows:,} row(s) of version {version} again, as version {restored.version}.")


@app.command()
def drop(table: str, yes: Yes = False) -> None:
    """Remove a table with all its versions and its progress."""
    from pilake.lake.management import drop_table, family, refuse_side_table

    lake = _lake()
    members = family(lake, table)
    if not members:
        lake.require(table)
    if members[0].name == table:
        refuse_side_table(members[0])
    listed = ", ".join(f"{member.name} ({member.rows:,} rows)" for member in members)
    require_yes(yes, f"This would remove {listed}, with every earlier version. It cannot be undone.")
    drop_table(lake, table)
    print(f"Removed {listed}.")


@app.command()
def state(
    table: str,
    reset: Annotated[bool, typer.Option("--reset", help="Make the next load read the source from its start.")] = False,
    yes: Yes = False,
) -> None:
    """Show how far a table has read its source or inputs."""
    from pilake.lake.management import main_table, reset_state

    lake = _lake()
    stored = main_table(lake, table).state
    if not reset:
        progress = (
            stored.source if table.startswith("bronze.") else {name: seen["load"] for name, seen in stored.seen.items()}
        )
        text = json.dumps({"load_id": stored.load_id, "state": progress}, indent=2, ensure_ascii=False)
        print(re.sub(r'"([\w+/=-]{60})[\w+/=-]{200,}"', r'"\1..."', text))  # a source may remember megabytes of digests
        return
    if not table.startswith("bronze."):
        raise ConfigError("Only a bronze table's state can be reset.", f"Use `pilake rebuild {table}`.")
    all_loads = table.replace("bronze", "bronze_all", 1)
    require_yes(
        yes, f"The next run would read the whole source and replace what {table} shows. {all_loads} keeps every load."
    )
    reset_state(lake, table)
    print(f"The state of {table} is reset.")
