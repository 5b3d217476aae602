"""pilake add"""

import shlex
from typing import Annotated, Any

import typer

from pilake.errors import ConfigError

app = typer.Typer()


@app.command()
def add(
    path: Annotated[
        str | None, typer.Argument(metavar="PATH_OR_URL", help="A file, a folder, a quoted glob or an address.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Of the pipeline and its table. The file's by default.")] = None,
    mode: Annotated[str | None, typer.Option(help="overwrite, append or incremental.")] = None,
    form: Annotated[str | None, typer.Option("--format", help="csv, json, jsonl, parquet, xlsx, ods or raw.")] = None,
    sheet: Annotated[str | None, typer.Option(help="A sheet's name or position.")] = None,
    header: Annotated[str | None, typer.Option(help="The line with the column names, or false.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Such as utf-8 or latin-1.")] = None,
    delimiter: Annotated[str | None, typer.Option(help="One character, or tab.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: a comma or a point.")] = None,
    dates: Annotated[str | None, typer.Option(help="day-first or month-first.")] = None,
    member: Annotated[str | None, typer.Option(help="The files to read in a zip archive.")] = None,
    records: Annotated[str | None, typer.Option(help="Where the records are in a JSON object.")] = None,
    connector: Annotated[str | None, typer.Option(help="In place of a file: an Airbyte connector on PyPI.")] = None,
    manifest: Annotated[str | None, typer.Option(help="Or a declarative connector's file.")] = None,
    image: Annotated[str | None, typer.Option(help="Or a connector's image.")] = None,
    command: Annotated[str | None, typer.Option(help="Or a connector's program, with its arguments.")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", help="A connector's setting, as NAME=VALUE.")] = None,
    connection: Annotated[str | None, typer.Option(help="Alone: a database to add. Or a connector's secrets.")] = None,
    tables: Annotated[str | None, typer.Option(help="A database's tables: names or globs, with commas.")] = None,
    streams: Annotated[str | None, typer.Option(help="Names or globs, with commas between. Default: all.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the pipeline file if it exists.")] = False,
) -> None:
    """Show what a data file, a database or an Airbyte connector holds, and write a pipeline that loads it."""
    from pilake.cli.adding import print_added, print_streams
    from pilake.project.adding import add_pipeline
    from pilake.workspace import Workspace

    of_file = {
        "format": form,
        "sheet": int(sheet) if sheet and sheet.isdecimal() and str(int(sheet)) == sheet else sheet,
        "header": int(header) if header and header.isdecimal() else False if header == "false" else header,
        "encoding": encoding,
        "delimiter": delimiter,
        "decimal": decimal,
        "dates": dates,
        "member": member,
        "records": records,
    }
    given = _given(of_file)
    how = _given({"connector": connector, "manifest": manifest, "image": image, "command": command and _words(command)})
    if (path and how) or not (path or how or connection):
        raise ConfigError(
            "Name one thing to add.", "Give a path, or --connection, --connector, --manifest, --image or --command."
        )
    what = "a file" if path else "a connector" if how else "a database"
    own = {
        "a file": given,
        "a connector": _given({"set": settings or None, "connection": connection, "streams": streams}),
        "a database": _given({"connection": connection, "tables": tables}),
    }
    if stray := [option for options in own.values() for option in options if option not in own[what]]:
        raise ConfigError(f"--{stray[0]} does not apply to {what}.", "Leave it out.")
    if path:
        print_added(add_pipeline(Workspace.find(), path, name, _given({"mode": mode}) | given, force=force))
        return
    if connection and not how:
        from pilake.cli.adding_database import print_database
        from pilake.project.adding_database import add_database

        print_database(add_database(Workspace.find(), connection, tables=tables, name=name, mode=mode, force=force))
        return
    from pilake.project.adding_streams import add_streams

    how |= _given({"connection": connection})
    print_streams(
        add_streams(Workspace.find(), how, settings=settings or [], streams=streams, name=name, mode=mode, force=force)
    )


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        raise ConfigError("--command has a quote that is not closed.", "Correct it.") from None
