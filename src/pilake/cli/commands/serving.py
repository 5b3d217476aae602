"""Publishing to Superset and Dremio, and mailing reports."""

import json
import os
from typing import Annotated

import typer

from pilake.errors import ConfigError
from pilake.workspace import Workspace

app = typer.Typer()


@app.command()
def publish(
    policy: Annotated[bool, typer.Option("--policy", help="Only print the S3 policy of a read-only key.")] = False,
) -> None:
    """Bring Superset and Dremio up to date, if they are up."""
    from pilake.pipeline.plan import load_plan
    from pilake.serving import publish as publishing

    workspace = Workspace.find()
    plan = load_plan(workspace)
    if policy:
        from pilake.lake import readers
        from pilake.lake.store import BucketStore, open_store
        from pilake.pipeline.served import served

        if not isinstance(store := open_store(workspace), BucketStore):
            raise ConfigError("This lake is a folder, so it has no S3 policy.")
        print(json.dumps(readers.policy(store, served(plan).tables), indent=2))
        return
    for name in filter(plan.errors, plan.files):
        typer.echo(f"Warning: {name} has mistakes, so nothing of it is served. Run `pilake check`.", err=True)
    if products := publishing.publish(workspace, plan):
        print(f"Published in {' and '.join(products)}.")
    else:
        print("Neither Superset nor Dremio is up here. `pilake stack up analytics` starts Superset, and publishes.")


@app.command()
def report(name: Annotated[str, typer.Argument(help="One of the `reports` in a pipeline file.")]) -> None:
    """Mail a report now."""
    from pilake.pipeline.plan import load_plan
    from pilake.serving.mailing import send_report

    workspace = Workspace.find()
    recipients = send_report(workspace, load_plan(workspace), name, f"report {name} (process {os.getpid()})", wait=True)
    print(f"Sent {name} to {', '.join(recipients)}.")
