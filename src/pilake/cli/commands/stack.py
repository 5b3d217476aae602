"""`pilake stack`: the services that run only while somebody needs them."""

import logging

import typer

from pilake.cli.output import print_table
from pilake.errors import ConfigError
from pilake.project import stacks
from pilake.settings import environment
from pilake.workspace import Workspace

app = typer.Typer()
stack = typer.Typer(no_args_is_help=True, help="Start, stop and list this machine's stacks.")
app.add_typer(stack, name="stack")


def _workspace() -> Workspace:
    """A worker has stacks to stop even before it has received any pipeline."""
    if environment.worker and environment.workspace:
        return Workspace(environment.workspace)
    return Workspace.find()


def _show_progress() -> None:
    logging.getLogger("pilake").handlers = [logging.StreamHandler()]


@stack.command()
def up(name: str, limit: str = typer.Option("2h", "--for", help="Stop it after this long.")) -> None:
    """Start a stack, and hold it until `stack down` or the time limit. Run it again to set a new limit."""
    from pilake.units import parse_seconds

    try:
        seconds = parse_seconds(limit)
    except ValueError as error:
        raise ConfigError(f"--for: {error}.") from None
    _show_progress()
    addresses = stacks.hold(_workspace(), name, seconds)
    typer.echo(f"{name} is up for {limit}. Stop it sooner with `pilake stack down {name}`.")
    for label, text in addresses.items():
        typer.echo(f"  {label}: {text}")


@stack.command()
def down(name: str) -> None:
    """End the hold of `stack up`. The stack stops, unless a run is using it. Its volumes are kept."""
    if holders := stacks.let_go(_workspace(), name):
        typer.echo(f"{name} stays up for {', '.join(holders)}, and stops afterwards.")
    else:
        typer.echo(f"{name} is down.")


@stack.command("ls")
def list_stacks() -> None:
    """Show each stack's state, memory and holders."""
    from pilake.units import format_size

    machine = stacks.status(_workspace())
    rows = []
    for one in machine.stacks:
        used, limit = "" if one.used is None else format_size(one.used), format_size(one.limit) if one.limit else ""
        rows.append((one.name, one.worker, one.state, used, limit, "\n".join(one.holders)))
    print_table(("stack", "worker", "state", "used", "limit", "held by"), rows, right=("used", "limit"))
    typer.echo(f"{machine.worker}: {format_size(machine.held)} held of {format_size(machine.budget)}.")
    for waiting in machine.waiting:
        typer.echo(f"Waiting for {waiting}")
    for mistake in machine.mistakes:
        typer.echo(mistake, err=True)


@stack.command()
def build(
    names: list[str] = typer.Argument(None, help="Left out: what the pipelines use, and their scrapers."),
) -> None:
    """Build or pull the images of stacks now, so that no run has to."""
    _show_progress()
    made = stacks.provide_images(_workspace(), names or [])
    typer.echo(f"Built or pulled: {', '.join(made)}." if made else "The images are up to date.")


@stack.command()
def sweep(
    watch: bool = typer.Option(False, "--watch", help="Keep at it, as each worker does."),
    while_needed: bool = typer.Option(False, "--while-needed", hidden=True),
) -> None:
    """Stop the stacks that nobody holds."""
    _show_progress()
    stacks.sweep(_workspace(), forever=watch, while_needed=while_needed)
