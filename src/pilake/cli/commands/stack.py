"""`pilake stack`: the services that run only while somebody needs them."""

import logging
import os
import time
from typing import TYPE_CHECKING

import typer

from pilake.cli.output import print_table
from pilake.errors import ConfigError
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.stacks.ledger import Lease

app = typer.Typer()
stack = typer.Typer(no_args_is_help=True, help="Start, stop and list this machine's stacks.")
app.add_typer(stack, name="stack")
PERSON = "by hand"


def _workspace() -> Workspace:
    """A worker has stacks to stop even before it has received any pipeline."""
    if os.environ.get("PILAKE_WORKER") and os.environ.get("PILAKE_WORKSPACE"):
        return Workspace(os.environ["PILAKE_WORKSPACE"])
    return Workspace.find()


def _show_progress() -> None:
    logging.getLogger("pilake").handlers = [logging.StreamHandler()]


@stack.command()
def up(name: str, limit: str = typer.Option("2h", "--for", help="Stop it after this long.")) -> None:
    """Start a stack, and hold it until `stack down` or the time limit. Run it again to set a new limit."""
    from pilake.runner.stack_hooks import open_stacks
    from pilake.units import parse_seconds

    try:
        seconds = parse_seconds(limit)
    except ValueError as error:
        raise ConfigError(f"--for: {error}.") from None
    _show_progress()
    stacks = open_stacks(_workspace())
    stacks.hold(name, PERSON, seconds)
    typer.echo(f"{name} is up for {limit}. Stop it sooner with `pilake stack down {name}`.")
    for label, text in stacks.machine.describe(stacks.machine.stack(name)).items():
        typer.echo(f"  {label}: {text}")


@stack.command()
def down(name: str) -> None:
    """End the hold of `stack up`. The stack stops, unless a run is using it. Its volumes are kept."""
    from pilake.stacks.manager import Stacks

    stacks = Stacks(_workspace())
    if name not in stacks.leases.read().up and name not in stacks.machine.present():
        stacks.machine.stack(name)  # a mistyped name is an error
    stacks.let_go(name)
    if holders := sorted({lease.holder for lease in stacks.leases.read().leases if lease.stack == name}):
        typer.echo(f"{name} stays up for {', '.join(holders)}, and stops afterwards.")
    else:
        typer.echo(f"{name} is down.")


@stack.command("ls")
def list_stacks() -> None:
    """Show each stack's state, memory and holders."""
    from pilake.stacks.definition import stack_names
    from pilake.stacks.manager import Stacks
    from pilake.units import format_size

    stacks = Stacks(_workspace())
    machine, ledger = stacks.machine, stacks.leases.read()
    rows, problems = [], []

    def add(*cells: str, leases: "list[Lease]") -> None:
        rows.append((*cells, _holders([lease for lease in leases if lease.stack == cells[0]])))

    for name in sorted({*stack_names(machine.workspace), *ledger.up, *machine.present()}):
        try:
            found = machine.stack(name)
        except ConfigError as error:
            found = machine.outline(name)
            problems.append(str(error))
        running = any(container["State"] == "running" for container in machine.engine.containers(found))
        state = "down" if not running else "up" if machine.engine.is_ready(found) else "not ready"
        used = format_size(machine.engine.memory_used(found)) if running else ""
        add(name, stacks.worker, state, used, format_size(found.memory) if found.memory else "", leases=ledger.leases)
    for worker, other in stacks.leases.others().items():
        for name, memory in other.held().items():
            add(name, worker, "held", "", format_size(memory), leases=other.leases)
    print_table(("stack", "worker", "state", "used", "limit", "held by"), rows, right=("used", "limit"))
    typer.echo(f"{stacks.worker}: {format_size(sum(ledger.held().values()))} held of {format_size(machine.budget)}.")
    for ticket in ledger.queue:
        typer.echo(f"Waiting for {' and '.join(ticket.needs)}: {ticket.holder} ({ticket.task})")
    for problem in problems:
        typer.echo(problem, err=True)


def _holders(leases: "list[Lease]") -> str:
    lines = []
    for lease in leases:
        tasks = [other.task for other in leases if (other.kind, other.holder) == ("task", lease.holder)]
        minutes = max(0, round((lease.until - time.time()) / 60))
        lines.append(f"{lease.holder} ({', '.join(tasks)})" if tasks else f"{lease.holder} ({minutes} min left)")
    return "\n".join(dict.fromkeys(lines))


@stack.command()
def build(
    names: list[str] = typer.Argument(None, help="Left out: what the pipelines use, and their scrapers."),
) -> None:
    """Build or pull the images of stacks now, so that no run has to."""
    from pilake.runner.stacks import provide_images

    _show_progress()
    made = provide_images(_workspace(), names or [])
    typer.echo(f"Built or pulled: {', '.join(made)}." if made else "The images are up to date.")


@stack.command()
def sweep(
    watch: bool = typer.Option(False, "--watch", help="Keep at it, as each worker does."),
    while_needed: bool = typer.Option(False, "--while-needed", hidden=True),
) -> None:
    """Stop the stacks that nobody holds."""
    from pilake.stacks.manager import Stacks
    from pilake.stacks.sweeper import Sweeper

    _show_progress()
    stacks = Stacks(_workspace())
    if watch:
        Sweeper(stacks).run_forever()
    elif while_needed:
        Sweeper(stacks).run_while_needed()
    else:
        stacks.adopt()
        stacks.sweep()
