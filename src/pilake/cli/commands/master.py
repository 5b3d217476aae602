"""`pilake master`: the always-on machine that schedules runs and keeps the lake."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

import typer

from pilake.cli import master_users
from pilake.errors import ConfigError
from pilake.settings import Settings
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.cluster.master import Master

app = typer.Typer()
master = typer.Typer(no_args_is_help=True, help="Set up and run the master of a cluster.")
app.add_typer(master, name="master")
master.add_typer(master_users.app, name="user")


def _master() -> "Master":
    from pilake.cluster.master import Master

    workspace = Workspace.find()
    if workspace.settings.laptop:
        raise ConfigError(
            "This command is for the master's own workspace, and this one is a laptop's.", "Run it there."
        )
    return Master(workspace.root, typer.echo)


def _show_login(found: "Master") -> None:
    typer.echo(f"Airflow: {found.settings.url('UI')}  (user admin; `pilake master passwords` shows the password)")


@master.command()
def init(
    address: str = typer.Option("", help="The address at which workers reach this machine. Left out: found, or kept."),
    data: Path = typer.Option(None, help="The folder for the lake and the databases, such as one on a USB disk."),
    tls: bool = typer.Option(None, "--tls/--no-tls", help="Serve the UI, S3 and the gateway over TLS."),
    own_s3: bool = typer.Option(False, "--own-s3", help="Keep the lake on the S3 server that .env names, not MinIO."),
) -> None:
    """Write the master's settings and secrets to .env. Run it again to change an option; the secrets stay."""
    from pilake.cluster.settings import initialize, is_master
    from pilake.cluster.sizing import size_master

    if sys.platform != "linux":
        raise ConfigError("The master runs on Linux.", "Use this machine as a worker.")
    workspace = Workspace.find()
    lake, first = Path(workspace.lake_url), not is_master(workspace.root)
    initialize(workspace.root, address=address, data=data, tls=tls, own_s3=own_s3)
    found = _master()
    found.renew_certificate()
    typer.echo(f"The secrets are in {workspace.root / '.env'}: keep a copy. The data goes to {found.settings.data}.")
    typer.echo(size_master(workspace.root))
    if first and lake.is_dir():
        typer.echo(f"The lake is now {found.settings.typed.lake}. The one in {lake} stays as it is.")
    _show_login(found)
    typer.echo("Next: pilake master up")


@master.command()
def up() -> None:
    """Build the images, start the master and deploy the code. Run it again after a change to .env."""
    found = _master()
    found.up()
    _show_login(found)
    invite(24, laptop=False)


@master.command()
def down() -> None:
    """Stop the master. All data stays."""
    _master().down()


@master.command()
def deploy() -> None:
    """Send the pipelines, SQL, Spark jobs and stacks to the cluster. Runs under way keep the code they started with."""
    from pilake.cluster import laptop

    workspace = Workspace.find()
    version = laptop.deploy(workspace, typer.echo) if workspace.settings.laptop else _master().deploy()
    where = urlsplit(workspace.settings.gateway_url).hostname or workspace.settings.master_address
    typer.echo(f"Deployed version {version} to the master at {where}.")


@master.command()
def run(
    name: str = typer.Argument(help="A deployed pipeline, or any other DAG."),
    table: list[str] = typer.Option([], help="Only this table. A + after it adds what is made from it."),
    date: str = typer.Option(None, help="The run's date, as in 2026-11-01. Left out: now."),
    param: list[str] = typer.Option([], metavar="NAME=VALUE", help="A parameter's value."),
    force: bool = typer.Option(False, "--force", help="Also build the tables that would be skipped."),
    allow_deletes: bool = typer.Option(False, "--allow-deletes", help="Go on with deletions that a table asked about."),
    wait: bool = typer.Option(True, help="Show its log until it ends. Ctrl+C stops the showing, and not the run."),
) -> None:
    """Start a run on the cluster, with the deployed code. A paused DAG is unpaused."""
    from pilake.cli.cluster_run import follow, run_settings
    from pilake.cluster.client import MasterClient
    from pilake.cluster.settings import cluster_settings

    settings = cluster_settings()
    options = {"tables": table, "force": force, "allow_deletes": allow_deletes}
    gateway = MasterClient(settings, timeout=300)
    started = gateway.tell(f"/runs/{name}", run_settings(Workspace.find(), name, date, param, options))
    typer.echo(f"Started {name} on the cluster: {Settings(settings).api_url}/dags/{name}/runs/{quote(started['run'])}")
    if started["unpaused"]:
        typer.echo("The DAG was paused. It is not any more, so any schedule that it has now applies.")
    if wait:
        raise typer.Exit(follow(gateway, name, started["run"]))


@master.command()
def invite(
    hours: float = typer.Option(24, min=0.1, max=8760, help="How long the command works."),
    laptop: bool = typer.Option(False, "--laptop", help="Invite a workspace that deploys and starts runs instead."),
) -> None:
    """Print the command that makes a PC a worker. Whoever has it can read and write the lake."""
    found = _master()
    if laptop:
        typer.echo(
            f"Run this in a workspace on the laptop, within {hours:g} hours. It can then deploy any code here.\n"
        )
        typer.echo(found.connect_command(hours))
        return
    if found.settings.tls:
        typer.echo(f"Copy the folder {found.context} to the PC, and go to the folder that holds the copy.")
    typer.echo(f"To add a worker, run one of these on a PC with Docker, within {hours:g} hours.")
    for shell, command in found.join_commands(hours).items():
        typer.echo(f"\n{shell}:\n{command}")


@master.command()
def passwords() -> None:
    """Show Airflow's logins, and where to find those of Flower and Portainer."""
    from pilake.cli.commands.worker import PASSWORDS
    from pilake.cli.output import print_table
    from pilake.cluster.users import configured_passwords

    settings = _master().settings
    logins = configured_passwords(settings.values, settings.typed.master_admin_password)
    rows = [("Airflow", settings.url("UI"), name, password) for name, password in logins.items()]
    print_table(("service", "address", "user", "password"), rows)
    typer.echo(f"Each worker has its own for Flower and Portainer. On its PC: {PASSWORDS}")


@master.command()
def rotate(yes: bool = typer.Option(False, "--yes", help="Do it.")) -> None:
    """Replace the master's secrets, and end the old ones. Workers and laptops keep their own keys."""
    from pilake.cli.output import require_yes
    from pilake.cluster.roster import Roster

    found = _master()
    would = (
        "This would replace the master's secrets, Airflow's admin password among them, and restart its services. "
        "Running tasks would be retried, and open invitations would end."
    )
    members = {member.name for member in found.members().all()}
    if behind := [w.name for w in Roster(found.settings.shared / "workers.json").workers() if w.name not in members]:
        would += (
            f"\nThese workers have no keys of their own yet, and would need a new join command: {', '.join(behind)}."
        )
    require_yes(yes, would)
    found.rotate()
    typer.echo(f"The old secrets are refused. The new ones are in {found.root / '.env'}: keep a copy, and back up.")
    if not found.settings.has_minio:
        typer.echo("The key of your own S3 server is unchanged. Only that server can replace it.")
    _show_login(found)


@master.command()
def upgrade() -> None:
    """Move the master to the installed version of Pilake. All data stays."""
    from pilake.cli.template import template_files, template_root

    shipped = [
        path
        for path in template_files(examples=False)
        if str(path).startswith(("docker", "constraints.txt")) and path != Path("docker/requirements.txt")
    ]
    _master().upgrade({path: template_root() / path for path in shipped})
    typer.echo("Now, on each worker: docker exec pilake-worker pilake worker upgrade")
    if _master().settings.typed.master_shared_key:
        typer.echo("That gives each one keys of its own. After the last, `pilake master rotate` ends the shared ones.")
        typer.echo("The master's .env has a new key: keep a new copy of it.")
