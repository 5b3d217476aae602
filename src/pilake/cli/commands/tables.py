"""The catalogue, versions, and the ways back from a mistake."""

import json
import re
from typing import Annotated

import typer

from pilake.cli.output import print_table, require_yes
from pilake.units import format_size
from pilake.workspace import Workspace

app = typer.Typer()
Yes = Annotated[bool, typer.Option("--yes", help="Do it.")]


@app.command()
def tables() -> None:
    """List the lake's tables. A bronze table's rows are those of all its loads."""
    from pilake.project.tables import list_tables

    workspace = Workspace.find()
    found = list_tables(workspace)
    if not found:
        print(f"The lake at {workspace.lake_url} has no tables yet.")
        return
    headers = ["table", "rows", "size", "version", "changed (UTC)"]
    rows = [[t.name, f"{t.rows:,}", format_size(t.size), t.version, f"{t.changed:%Y-%m-%d %H:%M}"] for t in found]
    if unowned := any(table.unowned for table in found):
        headers.append("")
        rows = [[*row, "no pipeline" if table.unowned else ""] for row, table in zip(rows, found, strict=True)]
    print_table(headers, rows, right=("rows", "size", "version"))
    if unowned:
        print("A table with no pipeline is never updated. See `pilake rename` and `pilake drop`.")


@app.command()
def history(table: str) -> None:
    """List a table's versions, newest first."""
    from pilake.project.tables import list_versions

    versions = list_versions(Workspace.find(), table)
    rows = [(v.number, f"{v.time:%Y-%m-%d %H:%M:%S}", v.operation, v.load_id, v.run) for v in versions]
    print_table(("version", "time (UTC)", "operation", "load", "run"), rows, right=("version", "load"))


@app.command()
def restore(table: str, version: Annotated[int, typer.Option(help="From `pilake history`.")]) -> None:
    """Bring back a version's rows and progress, as a new version."""
    from pilake.project.tables import restore_version

    newest, rows = restore_version(Workspace.find(), table, version)
    if newest == version:
        print(f"{table} is at version {version} already.")
    else:
        print(f"{table} holds the {rows:,} row(s) of version {version} again, as version {newest}.")


@app.command()
def drop(table: str, yes: Yes = False) -> None:
    """Remove a table with all its versions and its progress."""
    from pilake.project.tables import drop_table, dropped_with

    workspace = Workspace.find()
    listed = ", ".join(f"{name} ({rows:,} rows)" for name, rows in dropped_with(workspace, table).items())
    require_yes(yes, f"This would remove {listed}, with every earlier version. It cannot be undone.")
    drop_table(workspace, table)
    print(f"Removed {listed}.")


@app.command()
def rename(old: str, new: str, yes: Yes = False) -> None:
    """Keep a table's rows, versions and progress under a new name. If it is cut short, repeat it."""
    from pilake.project.renaming import rename_table

    done = rename_table(Workspace.find(), old, new, dry_run=not yes)
    listed = ", ".join(f"{source} to {target}" for source, target in done.moves.items())
    if done.moves:
        require_yes(yes, f"This would rename {listed}, with every version and the progress of those that read it.")
    print(f"Renamed {listed}." if done.moves else f"{old} has been renamed to {new} already.")
    if done.files:
        print(f"Before the next run, change the name in {', '.join(done.files)}. Otherwise {old} starts again.")
    if done.registered:
        print("The privacy registry has the new name. Change it in your files of purposes and contracts too.")


@app.command()
def state(
    table: str,
    reset: Annotated[bool, typer.Option("--reset", help="Make the next load read the source from its start.")] = False,
    yes: Yes = False,
) -> None:
    """Show how far a table has read its source or inputs."""
    from pilake.project.tables import progress, require_resettable, reset_progress

    workspace = Workspace.find()
    if not reset:
        text = json.dumps(progress(workspace, table), indent=2, ensure_ascii=False)
        print(re.sub(r'"([\w+/=-]{60})[\w+/=-]{200,}"', r'"\1..."', text))  # A source may store megabytes of digests.
        return
    require_resettable(workspace, table)
    all_loads = table.replace("bronze", "bronze_all", 1)
    require_yes(
        yes, f"The next run would read the whole source and replace what {table} shows. {all_loads} keeps every load."
    )
    reset_progress(workspace, table)
    print(f"The state of {table} is reset.")
