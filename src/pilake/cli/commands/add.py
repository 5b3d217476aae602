"""pilake add"""

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def add(
    path: Annotated[str, typer.Argument(metavar="PATH_OR_URL", help="A file, a folder, a quoted glob or an address.")],
    name: Annotated[str | None, typer.Option(help="Of the pipeline and its table. The file's by default.")] = None,
    mode: Annotated[str | None, typer.Option(help="overwrite, append or incremental.")] = None,
    form: Annotated[str | None, typer.Option("--format", help="csv, json, jsonl, parquet, xlsx or raw.")] = None,
    sheet: Annotated[str | None, typer.Option(help="A sheet's name or position.")] = None,
    header: Annotated[str | None, typer.Option(help="The line with the column names, or false.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Such as utf-8 or latin-1.")] = None,
    delimiter: Annotated[str | None, typer.Option(help="One character, or tab.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: a comma or a point.")] = None,
    dates: Annotated[str | None, typer.Option(help="day-first or month-first.")] = None,
    member: Annotated[str | None, typer.Option(help="The files to read in a zip archive.")] = None,
    records: Annotated[str | None, typer.Option(help="Where the records are in a JSON object.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the pipeline file if it exists.")] = False,
) -> None:
    """Show what a data file holds, and write a pipeline that loads it."""
    from pilake.cli.adding import print_added
    from pilake.project.adding import add_pipeline
    from pilake.workspace import Workspace

    settings = {
        "mode": mode,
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
    given = {key: value for key, value in settings.items() if value is not None}
    print_added(add_pipeline(Workspace.find(), path, name, given, force=force))
