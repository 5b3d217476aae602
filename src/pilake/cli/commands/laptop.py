"""`pilake connect` and `pilake disconnect`: a workspace that works with a master from another machine."""

import os

import typer

from pilake.errors import ConfigError, PilakeError
from pilake.settings import Settings
from pilake.workspace import Workspace

app = typer.Typer()

LAKE_SETTINGS = ("PILAKE_LAKE", "AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


@app.command()
def connect(
    invitation: str = typer.Argument(help="The address that `pilake master invite --laptop` prints."),
    name: str = typer.Option(
        "", help="What the master calls this workspace. Left out: the machine's name and -laptop."
    ),
) -> None:
    """Link this workspace to a master: its commands then use the cluster's lake, and it can deploy and start runs."""
    from pilake.cluster import laptop

    root = Workspace.find().root
    linked = laptop.connect(root, invitation, name)
    typer.echo(f"Connected to {linked.gateway_url} as {linked.laptop}. Its keys are in {root / '.env'}.")
    typer.echo(f"Commands here now act on the cluster's lake, {linked.lake}, until `pilake disconnect`.")
    values = Workspace(root).dotenv
    if hiding := [key for key in LAKE_SETTINGS if os.environ.get(key) not in (None, "", values.get(key))]:
        typer.echo(f"Warning: this shell sets {', '.join(hiding)}, which wins over .env. Unset it here.", err=True)
    typer.echo("Next: pilake master deploy")


@app.command()
def disconnect() -> None:
    """End this workspace's access to the master, and go back to its own lake."""
    from pilake.cluster import laptop
    from pilake.cluster.client import MasterClient, RefusedError

    workspace = Workspace.find()
    if not (name := Settings(workspace.dotenv).laptop):
        raise ConfigError("This workspace is not connected to a master.")
    try:
        MasterClient(workspace.dotenv).forget(name)
    except RefusedError:
        typer.echo("The master had ended its access already.")
    except PilakeError as error:
        typer.echo(f"Warning: {error.message} To end its keys, run `pilake worker forget {name}` there.", err=True)
    laptop.disconnect(workspace.root)
    typer.echo(f"Disconnected. The lake is now {Workspace(workspace.root).lake_url}.")
