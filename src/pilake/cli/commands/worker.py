"""`pilake worker`: the PCs that run the tasks."""

import re
from typing import TYPE_CHECKING

import typer

from pilake.errors import ConfigError, PilakeError
from pilake.settings import Settings, environment

if TYPE_CHECKING:
    from pilake.cluster.client import MasterClient

app = typer.Typer()
worker = typer.Typer(no_args_is_help=True, help="Join, list and drain the workers of a cluster.")
app.add_typer(worker, name="worker")

NAME = typer.Argument("", help="Left out: this worker.")
SET = typer.Option([], "--set", metavar="NAME=VALUE", help="A setting for this PC alone. It is remembered.")


def _master() -> "MasterClient":
    from pilake.cluster.client import MasterClient
    from pilake.cluster.settings import cluster_settings

    return MasterClient(cluster_settings())


def _named(name: str) -> str:
    from pilake.cluster.worker import checked_name

    if name := name or environment.worker:
        return checked_name(name)
    raise ConfigError("Name a worker, or run this on its PC after `docker exec pilake-worker`.")


def _this_worker() -> str:
    if not environment.gateway_url:
        raise ConfigError("This command is for a worker.", "On its PC, put `docker exec pilake-worker` before it.")
    return _named("")


def _settings(pairs: list[str]) -> dict[str, str]:
    if not all(re.match(r"[A-Z][A-Z0-9_]*=", pair) for pair in pairs):
        raise ConfigError("--set takes NAME=VALUE, with the name in capitals.")
    return dict(pair.partition("=")[::2] for pair in pairs)


@worker.command()
def join(
    invitation: str = typer.Argument(help="The address in the command that `pilake master invite` prints."),
    name: str = typer.Option("", help="Its name, and that of its own queue. Left out: the PC's name."),
    slots: int = typer.Option(None, min=1, max=64, help="How many tasks it runs at once. At first, 2."),
    mac: str = typer.Option(None, help="The PC's MAC address, for Wake-on-LAN; 'none' turns that off."),
    stack: list[str] = typer.Option([], help="Build this stack's images. Left out: those that the pipelines use."),
    build: bool = typer.Option(True, help="Build the stacks' images now, and not at their first use."),
    settings: list[str] = SET,
) -> None:
    """Make this PC a worker. Run it again to change an option; the PC's data stays."""
    from pilake.cluster.waiting import parse_mac
    from pilake.cluster.worker import build_stacks, checked_name, join

    chosen = _settings(settings)
    if name:
        chosen["PILAKE_WORKER"] = checked_name(name)
    if slots:
        chosen["PILAKE_WORKER_SLOTS"] = str(slots)
    if mac is not None:
        chosen["PILAKE_WORKER_MAC"] = "" if mac == "none" else parse_mac(mac)
    joined = Settings(join(invitation, chosen, typer.echo))
    typer.echo(f"This PC is the worker {joined.worker}.")
    typer.echo(f"Flower: http://localhost:{joined.flower_port}  (see `pilake master passwords`)")
    if build:
        try:
            build_stacks(stack)
        except PilakeError:
            raise PilakeError(
                "The worker is up, but the stacks' images could not be built.",
                "Mend what is shown above, then run `docker exec pilake-worker pilake stack build`.",
            ) from None


@worker.command("ls")
def list_workers() -> None:
    """Show each worker's state."""
    from pilake.cli.output import print_table

    workers = _master().workers()
    rows = [
        (w.name, w.state, f"{w.running if w.online else 0}/{w.slots}", w.version, w.address, w.mac) for w in workers
    ]
    print_table(("worker", "state", "tasks", "version", "address", "wake-on-lan"), rows)
    if not workers:
        typer.echo("No worker has joined. `pilake master invite` prints the command for that.")


@worker.command()
def drain(name: str = NAME) -> None:
    """Let a worker finish its tasks and take no more, until `worker resume`. It is not woken either."""
    from pilake.cluster.worker import drain

    drain(_master(), name := _named(name), typer.echo)
    typer.echo(f"{name} runs nothing now, and takes nothing until `pilake worker resume`.")


@worker.command()
def resume(name: str = NAME) -> None:
    """Let a drained worker take tasks again."""
    _master().set_drained(name := _named(name), False)
    typer.echo(f"{name} takes tasks again.")


@worker.command()
def forget(name: str) -> None:
    """Take a worker that is gone off the list, so that it is no longer woken."""
    _master().call("DELETE", f"/workers/{_named(name)}")
    typer.echo(f"{name} is off the list. It comes back if its containers start again.")


@worker.command()
def upgrade(
    master: str = typer.Option("", help="The master's new address, if it has changed."),
    settings: list[str] = SET,
) -> None:
    """Take the master's present version and settings, after the running tasks. The PC's data stays."""
    from pilake.cluster.worker import upgrade

    _this_worker()
    upgrade(master, [f"--set={name}={value}" for name, value in _settings(settings).items()])


@worker.command("wait-idle")
def wait_idle(minutes: float = typer.Option(15, min=0, help="How long it must have had nothing to do.")) -> None:
    """Return when this worker has been idle for a while. Put the PC's own sleep command after it."""
    from pilake.cluster.worker import wait_until_idle

    name = _this_worker()
    wait_until_idle(_master(), name, minutes * 60)
    typer.echo(f"{name} is idle.")
