"""`pilake worker`: the PCs that run the tasks."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING

import typer

from pilake.errors import ConfigError, PilakeError
from pilake.settings import Settings, environment
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.cluster.client import MasterClient

app = typer.Typer()
worker = typer.Typer(no_args_is_help=True, help="Join, list, drain and forget the workers of a cluster.")
app.add_typer(worker, name="worker")

PASSWORDS = "docker exec pilake-worker pilake worker passwords"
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
    folder: list[str] = typer.Option(
        [], metavar="PATH", help="A folder of this PC that tasks may use. PATH:ro is read-only; 'none' removes all."
    ),
    settings: list[str] = SET,
    restart: bool = typer.Option(False, "--restart", hidden=True),  # the second half of `worker upgrade`
) -> None:
    """Make this PC a worker. Run it again to change an option; the PC's data stays."""
    from pilake.cluster.folders import parse_folder
    from pilake.cluster.waiting import parse_mac
    from pilake.cluster.worker import UPGRADER, checked_name, hand_over, prepare, start

    chosen = _settings(settings)
    if name:
        chosen["PILAKE_WORKER"] = checked_name(name)
    if slots:
        chosen["PILAKE_WORKER_SLOTS"] = str(slots)
    if mac is not None:
        chosen["PILAKE_WORKER_MAC"] = "" if mac == "none" else parse_mac(mac)
    folders = [path for path in folder if path != "none"] if folder else None
    for path in folders or []:
        parse_folder(path)  # This raises for a path that cannot be used.
    prepared = prepare(invitation, chosen, folders, typer.echo)
    if "/join/" not in invitation and not restart:  # `worker upgrade`, of any release, calls this with no invitation
        hand_over(prepared, [invitation, "--restart", *(f"--set={key}={value}" for key, value in chosen.items())])
        typer.echo(f"The worker restarts now. If `pilake worker ls` does not show it up, see `docker logs {UPGRADER}`.")
        return
    start(prepared)
    _show_joined(Settings(prepared))
    if build:
        _build_stacks(stack)


def _show_joined(joined: Settings) -> None:
    typer.echo(f"This PC is the worker {joined.worker}.")
    if joined.worker_folders:
        typer.echo(f"Pipelines with `worker: {joined.worker}` can use paths in {', '.join(joined.worker_folders)}.")
    typer.echo(f"Flower: http://localhost:{joined.flower_port}  (see `{PASSWORDS}`)")


def _build_stacks(names: list[str]) -> None:
    from pilake.cluster.worker import build_stacks

    try:
        build_stacks(names)
    except PilakeError:
        raise PilakeError(
            "The worker is up, but the stacks' images could not be built.",
            "Mend what is shown above, then run `docker exec pilake-worker pilake stack build`.",
        ) from None


@worker.command()
def passwords() -> None:
    """Show the logins of this PC's Flower and Portainer."""
    from pilake.cli.output import print_table

    _this_worker()
    rows = [
        ("Flower", f"http://localhost:{environment.flower_port}", "admin", environment.flower_password),
        ("Portainer", f"http://localhost:{environment.portainer_port}", "admin", environment.portainer_password),
    ]
    print_table(("service", "address", "user", "password"), rows)


@worker.command("ls")
def list_workers() -> None:
    """Show each worker's state, and the laptops that are connected."""
    from pilake.cli.output import print_table

    master = _master()
    workers = master.workers()
    rows = [
        (w.name, w.state, f"{w.running if w.online else 0}/{w.slots}", w.version, w.address, w.mac) for w in workers
    ]
    print_table(("worker", "state", "tasks", "version", "address", "wake-on-lan"), rows)
    if not workers:
        typer.echo("No worker has joined. `pilake master invite` prints the command for that.")
    if laptops := master.ask("/laptops"):
        typer.echo(f"Laptops: {', '.join(laptops)}")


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
    """End the access of a worker or a laptop, at once. Its running tasks are retried on the other workers."""
    from pilake.cluster.client import MasterClient
    from pilake.cluster.master import Master
    from pilake.cluster.settings import cluster_settings
    from pilake.cluster.worker import remove_summary

    settings = cluster_settings()
    master = MasterClient(settings, timeout=300)
    forgotten = master.forget(name := _named(name))
    typer.echo(f"{name}'s own keys are ended, and so is every invitation so far.")
    if forgotten["kind"] == "worker" and name != environment.worker:
        with suppress(PilakeError):  # The Lake page leaves it out anyway.
            remove_summary(Workspace.find(), name)
    if forgotten["shared"]:
        typer.echo("It may also hold the keys that all workers shared before the upgrade. Replacing them now.")
        if behind := [one.name for one in master.workers() if one.outdated]:
            typer.echo(f"Not upgraded yet, and so in need of a new join command: {', '.join(behind)}.")
        Master(Workspace.find().root, typer.echo).rotate(only_shared=True)
        with suppress(ConfigError):  # With the shared key, it may have put itself back on the list meanwhile.
            MasterClient(cluster_settings()).forget(name)
    if not Settings(settings).lake_on_master:
        typer.echo(
            f"Warning: {name} can still read and write the lake, with the key of your own S3 server. Replace that key "
            "there and in the master's .env, then run `pilake master up`, and `pilake worker upgrade` on each worker.",
            err=True,
        )
    if forgotten["kind"] == "worker":
        typer.echo(
            "It may have kept the passwords of connections that its tasks used. If you distrust it, change them."
        )
        typer.echo("To remove it from its PC: docker compose -p pilake-worker down -v")
    else:
        typer.echo("Code that it deployed has run on the master. If you distrust it, run `pilake master rotate` too.")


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
