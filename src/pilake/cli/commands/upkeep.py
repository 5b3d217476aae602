"""Upkeep, backup and recovery."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pilake.cli.output import print_table, require_yes
from pilake.errors import ConfigError
from pilake.units import format_size
from pilake.workspace import Workspace

app = typer.Typer()
PassphraseFile = Annotated[Path | None, typer.Option(help="A file that holds the passphrase of the backup's secrets.")]


class Part(StrEnum):
    lake = "lake"
    config = "config"


@app.command()
def maintain(
    tables: Annotated[list[str] | None, typer.Argument(help="Left out: every table.")] = None,
    retention: Annotated[str | None, typer.Option(help="How long earlier versions stay. The default is 7d.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be done.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Accept a retention of under a day.")] = False,
) -> None:
    """Trim, compact and prune the lake's tables. It is safe while pipelines run."""
    from pilake.project import upkeep

    workspace = Workspace.find()
    kept = upkeep.retention_of(workspace, retention)
    if kept < upkeep.SAFE_RETENTION and not dry_run:
        require_yes(yes, "This would remove recent versions for good. A query or task that is reading one would fail.")
    results = list(upkeep.maintain(workspace, kept, tables=tables or (), dry_run=dry_run))
    figures = ("rows trimmed", "files merged", "files removed", "freed")
    rows = [
        (r.table, f"{r.trimmed_rows:,}", f"{r.merged_files:,}", f"{r.removed_files:,}", format_size(r.freed_bytes))
        for r in results
        if r.trimmed_rows or r.merged_files or r.removed_files
    ]
    if rows:
        print_table(("table", *figures), rows, right=figures)
    print("This was a dry run: nothing was changed." if dry_run else "Done." if rows else "Nothing needed doing.")
    for result in results:
        for warning in result.warnings:
            print(f"Warning: {result.table}: {warning}", file=sys.stderr)
        if result.error:
            print(f"Error: {result.table}: {result.error}", file=sys.stderr)
    if not (tables or dry_run) and (workspace.local_dir / "airflow" / "airflow.db").exists():
        from pilake.cli.embedded import EmbeddedAirflow

        EmbeddedAirflow(workspace).clean()
    raise typer.Exit(int(any(result.error for result in results)))


@app.command()
def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    passphrase_file: PassphraseFile = None,
    verify: Annotated[bool, typer.Option("--verify", help="Read all of DIR, and copy damaged files again.")] = False,
) -> None:
    """Copy the lake, Airflow's database, code and settings to DIR. Only what has changed is copied."""
    from pilake.project.backups import SECRETS, back_up

    workspace = Workspace.find()
    done = back_up(workspace, folder, passphrase=_read(passphrase_file), verify=verify)
    size = sum(saved.size for saved in done.manifest.files.values())
    print(
        f"{folder} holds {len(done.manifest.tables)} table(s) as of {done.manifest.time}, in {format_size(size)}. "
        f"Copied and read back: {done.copied_files:,} file(s) of the lake, {format_size(done.copied_bytes)}."
    )
    if done.damaged:
        print(f"Warning: {done.damaged} file(s) of the earlier backup were damaged. Check its disk.", file=sys.stderr)
    if passphrase_file:
        print("Secrets are in it, encrypted. Keep the passphrase somewhere other than this machine.")
    elif SECRETS in done.manifest.files:
        print("Its secrets are those of an earlier backup. Add --passphrase-file to bring them up to date.")
    elif workspace.dotenv:
        print(f"Secrets are left out. Keep a copy of {workspace.root / '.env'} elsewhere, or add --passphrase-file.")


@app.command()
def recover(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    passphrase_file: PassphraseFile = None,
    only: Annotated[Part | None, typer.Option(help="Only the tables, or only code and settings.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Replace the tables that the lake has.")] = False,
) -> None:
    """Bring back the backup in DIR. For a master's backup, this also starts the master."""
    from pilake.project.backups import SECRETS, Recovery

    recovery = Recovery(Workspace.find().root, folder, typer.echo)
    passphrase = _read(passphrase_file)
    if only != Part.lake and SECRETS in recovery.manifest.files and passphrase is None and sys.stdin.isatty():
        passphrase = typer.prompt("Passphrase (none: leave the secrets out)", "", hide_input=True, show_default=False)

    def confirm(tables: list[str]) -> None:
        require_yes(yes, f"This would replace the lake's tables ({', '.join(tables)}) with the backup.")

    if only == Part.config:
        recovery.config(passphrase)
    elif only == Part.lake:
        recovery.lake(confirm)
    else:
        recovery.everything(passphrase, confirm)


def _read(path: Path | None) -> str | None:
    try:
        return None if path is None else path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError):
        raise ConfigError(f"The passphrase file {path} cannot be read as text.") from None
