"""Querying the lake."""

import sys
from typing import Annotated, Literal

import typer

from pilake.cli.output import require_yes
from pilake.errors import ConfigError
from pilake.workspace import Workspace

app = typer.Typer()


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL over tables (gold.NAME), views and local files ('a.csv').")],
    form: Annotated[Literal["table", "csv", "json"] | None, typer.Option("--format", help="Left out: table.")] = None,
    at: Annotated[
        list[str] | None, typer.Option(metavar="TABLE@N", help="Read a table as it was at a version.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write to an .xlsx, .csv or .parquet file.")
    ] = None,
    delimiter: Annotated[str | None, typer.Option(help="In a .csv file: , ; | or tab.")] = None,
    decimal: Annotated[Literal[",", "."] | None, typer.Option(help="The decimal mark in a .csv file.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="A .csv file for a program, and not for a spreadsheet.")] = False,
    timezone: Annotated[str | None, typer.Option(help="Write a file's times as they are in this zone.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Replace a file that this command did not write.")] = False,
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
    given = {"delimiter": delimiter, "decimal": decimal, "raw": raw, "timezone": timezone}
    options = {name: value for name, value in given.items() if value}
    if output is None:
        if options:
            raise ConfigError(f"--{next(iter(options))} is for a file.", "Add --output FILE.")
        with streamed(Workspace.find(), query, versions=versions) as rows:
            print_result(rows, form or "table")
    elif form and not output.lower().endswith(f".{form}"):
        raise ConfigError("The ending of the file's name chooses its format.", "Leave out --format.")
    else:
        _save(query, {"path": output, **options}, versions, yes)


def _save(query: str, options: dict[str, object], versions: dict[str, int], yes: bool) -> None:
    from pilake.project.exporting import save_result

    report = save_result(Workspace.find(), query, options, versions=versions, overwrite=yes)
    if report is None:
        require_yes(False, f"This would replace {options['path']}, which something else made or has changed.")
        return
    for warning in report.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(f"{report.written:,} row(s) are in {options['path']}.", file=sys.stderr)
