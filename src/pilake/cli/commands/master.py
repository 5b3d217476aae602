"""`pilake master`: the always-on machine that schedules runs and keeps the lake."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from pilake.cli import master_users
from pilake.errors import ConfigError
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.cluster.master import Master

app = typer.Typer()
master = typer.Typer(no_args_is_help=True, help="Set up and run the master of a cluster.")
app.add_typer(master, name="master")
master.add_typer(master_users.app, name="user")


def _master() -> "Master":
    from pilake.cluster.master import Master

    return Master(Workspace.find().root, typer.echo)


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
    invite(24)


@master.command()
def down() -> None:
    """Stop the master. All data stays."""
    _master().down()


@master.command()
def deploy() -> None:
    """Send the pipelines, SQL, Spark jobs and stacks to the cluster. Runs under way keep the code they started with."""
    typer.echo(f"Deployed version {_master().deploy()}.")


@master.command()
def invite(hours: float = typer.Option(24, min=0.1, max=8760, help="How long the command works.")) -> None:
    """Print the command that makes a PC a worker. Whoever has it can read and write the lake."""
    found = _master()
    if found.settings.tls:
        typer.echo(f"Copy the folder {found.context} to the PC, and go to the folder that holds the copy.")
    typer.echo(f"To add a worker, run this on a PC with Docker, in a shell or PowerShell, within {hours:g} hours:\n")
    typer.echo(found.join_command(hours))


@master.command()
def passwords() -> None:
    """Show the logins of Airflow, Flower and Portainer."""
    from pilake.cli.output import print_table
    from pilake.cluster.users import configured_passwords

    settings = _master().settings
    logins = [
        ("Airflow", settings.url("UI"), settings.typed.master_admin_password),
        ("Flower", "http://localhost:5555 on a worker", settings.typed.flower_password),
        ("Portainer", "http://localhost:9090 on a worker", settings.typed.portainer_password),
    ]
    rows = [(name, where, "admin", password) for name, where, password in logins]
    others = configured_passwords(settings.values, settings.typed.master_admin_password)
    rows += [("Airflow", settings.url("UI"), name, password) for name, password in others.items() if name != "admin"]
    print_table(("service", "address", "user", "password"), rows)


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
