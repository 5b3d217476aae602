"""Querying the lake."""

from typing import Annotated, Literal

import typer

from pilake.errors import ConfigError
from pilake.workspace import Workspace

app = typer.Typer()


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL over tables (gold.NAME), views and local files ('a.csv').")],
    form: Annotated[Literal["table", "csv", "json"], typer.Option("--format")] = "table",
    at: Annotated[
        list[str] | None, typer.Option(metavar="TABLE@N", help="Read a table as it was at a version.")
    ] = None,
) -> None:
    """Query the lake. Only the result goes to standard output."""
    from pilake.cli.results import print_result
    from pilake.project.queries import streamed

    versions = {}
    for pinned in at or []:
        table, _, number = pinned.partition("@")
        if not number.isdecimal():
            raise ConfigError(f"--at {pinned} has no version.", "Write it as silver.orders@3.")
        versions[table] = int(number)
    with streamed(Workspace.find(), query, versions=versions) as rows:
        print_result(rows, form)
