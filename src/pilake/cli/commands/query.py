"""Querying the lake."""

from typing import Annotated, Literal

import typer

from pilake.errors import ConfigError
from pilake.startup import keep_pandas_out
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
    from pilake.cli.local_files import attach_files
    from pilake.cli.results import print_result
    from pilake.lake.catalog import Lake
    from pilake.lake.management import at_version
    from pilake.lake.query import define_tables
    from pilake.lake.scratch import scratch_folder
    from pilake.lake.session import Session
    from pilake.privacy.calls import add_functions

    keep_pandas_out()
    workspace = Workspace.find()
    lake = Lake(workspace)
    versions = {}
    for pinned in at or []:
        table, _, number = pinned.partition("@")
        if not number.isdecimal():
            raise ConfigError(f"--at {pinned} has no version.", "Write it as silver.orders@3.")
        versions[table] = at_version(lake, table, int(number)).version
    with (
        scratch_folder(workspace) as scratch,
        Session(lake, scratch) as session,
        session.explained("The query", show_values=True),
    ):
        define_tables(session, query, versions)
        add_functions(session, query)
        if not session.connection.extract_statements(query):
            raise ConfigError("The query is empty.")
        print_result(session.stream(attach_files(session, query)), form)
