"""`pilake upload`."""

from pathlib import Path

import typer

from pilake.cli.output import print_table, require_yes
from pilake.errors import ConfigError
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
    from pilake.cluster import uploads
    from pilake.lake.store import open_store

    workspace = Workspace.find()
    store = open_store(workspace)
    if not paths:
        sizes = uploads.stored(store)
        print_table(("path", "size"), [(name, format_size(size)) for name, size in sizes.items()], right=["size"])
    elif remove:
        names = [name for path in paths for name in uploads.stored(store, uploads.checked_name(path.as_posix()))]
        if not names:
            raise ConfigError("No upload has that path.", "`pilake upload` lists them.")
        require_yes(yes, f"This would remove {len(names)} uploaded files, starting with {names[0]}.")
        uploads.remove(store, names)
        typer.echo(f"Files removed: {len(names)}. Rows that were loaded from them stay.")
    else:
        files = uploads.find(workspace, paths, to)
        for name, file in files.items():
            uploads.send(store, name, file)
        total = format_size(sum(file.stat().st_size for file in files.values()))
        first = next(iter(files))
        typer.echo(f"Uploaded {first}{f' and {len(files) - 1} more' * (len(files) > 1)} ({total}).")
