"""`pilake doctor`."""

import typer

from pilake.errors import PilakeError
from pilake.settings import environment
from pilake.workspace import Workspace

app = typer.Typer()


@app.command()
def doctor() -> None:
    """Check this machine, the cluster, the backup and the S3 server, and say what to do about each fault."""
    from pilake.cluster.doctor import Advice, checks

    # A worker that has never reached the master has no workspace yet.
    on_worker = environment.gateway_url
    workspace = Workspace(environment.workspace or ".") if on_worker else Workspace.find()
    faults: set[str] = set()
    for name, check in checks(workspace):
        try:
            typer.echo(f"ok    {name}: {check()}")
        except Advice as advice:
            typer.echo(f"note  {name}: {advice}")
        except PilakeError as error:
            typer.echo(f"FAIL  {name}: {'as above' if error.message in faults else error}")
            faults.add(error.message)
    if faults:
        raise typer.Exit(1)
