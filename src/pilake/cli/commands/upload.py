"""`pilake upload`."""

from pathlib import Path

import typer

from pilake.cli.output import print_table, require_yes
from pilake.units import format_size
from pilake.workspace import Workspace

app = typer.Typer()


@app.command()
def upload(
    paths: list[Path] = typer.Argument(None, help="Files or folders. Left out: list what has been uploaded."),
    to: str = typer.Option("", help="The folder that pipelines will name. Left out: the path in the workspace."),
    remove: bool = typer.Option(False, "--remove", help="Remove these paths from the uploads instead."),
    yes: bool = typer.Option(False, "--yes", help="Really remove."),
) -> None:
    """Copy data files to the lake, where every worker finds them under the same `path:`."""
    from pilake.project import uploads

    workspace = Workspace.find()
    if not paths:
        sizes = uploads.sizes(workspace)
        print_table(("path", "size"), [(name, format_size(size)) for name, size in sizes.items()], right=["size"])
    elif remove:
        names = uploads.below(workspace, paths)
        require_yes(yes, f"This would remove {len(names)} uploaded files, starting with {names[0]}.")
        uploads.remove(workspace, names)
        typer.echo(f"Files removed: {len(names)}. Rows that were loaded from them stay.")
    else:
        sent = uploads.upload(workspace, paths, to)
        others = f" and {len(sent) - 1} more" if len(sent) > 1 else ""
        typer.echo(f"Uploaded {next(iter(sent))}{others} ({format_size(sum(sent.values()))}).")
