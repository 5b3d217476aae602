"""Making a workspace and checking its pipelines."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from pilake.errors import ConfigError
from pilake.workspace import Workspace

app = typer.Typer()
spark = typer.Typer(no_args_is_help=True, help="What Spark jobs need on this machine.")
app.add_typer(spark, name="spark")


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    empty: Annotated[bool, typer.Option("--empty", help="Leave out the examples.")] = False,
) -> None:
    """Make a new workspace. Files that exist are left as they are."""
    from pilake.cli.template import write_workspace

    try:
        kept = write_workspace(folder, examples=not empty)
    except OSError as error:
        raise ConfigError(
            f"A workspace cannot be made in {folder}: {error.strerror}.", "Choose another folder."
        ) from None
    print(
        f"The workspace is in {folder}." + (f" {len(kept)} file(s) were there already, and were kept." if kept else "")
    )
    print(f"Next:\n  cd {shlex.quote(str(folder))}\n  {'pilake add YOUR_FILE.csv' if empty else 'pilake run shop'}")


@app.command()
def check() -> None:
    """Validate every pipeline, and its SQL against the columns that are known, without moving data."""
    from pilake.project.checking import check_workspace

    found = check_workspace(Workspace.find())
    for problem in (*found.mistakes, *found.warnings):
        print(problem)
    if found.mistakes:
        print(f"{len(found.mistakes)} mistake(s).")
        raise typer.Exit(2)
    print(f"{found.pipelines} pipeline(s) and {found.tables} table(s): no mistakes.")


@app.command()
def schema() -> None:
    """Print the JSON Schema of a pipeline file, for editors."""
    from pilake.cli.template import schema_text

    print(schema_text(), end="")


@spark.command()
def install() -> None:
    """Fetch the Delta and S3 jars that match the installed Spark (about 700 MB)."""
    from pilake.project.spark import install_jars

    workspace = Workspace.find()
    print(f"{install_jars(workspace)} jars are in {workspace.spark_jars_dir}.")
