"""Publishing to Superset and Dremio, and mailing reports."""

import json
import os
from typing import Annotated

import typer

from pilake.workspace import Workspace

app = typer.Typer()


@app.command()
def publish(
    policy: Annotated[bool, typer.Option("--policy", help="Only print the S3 policy of a read-only key.")] = False,
) -> None:
    """Bring Superset and Dremio up to date, if they are up."""
    from pilake.pipeline.loading import load_plan
    from pilake.project import serving

    workspace = Workspace.find()
    plan = load_plan(workspace)
    if policy:
        print(json.dumps(serving.reader_policy(workspace, plan), indent=2))
        return
    for name in filter(plan.errors, plan.files):
        typer.echo(f"Warning: {name} has mistakes, so nothing of it is served. Run `pilake check`.", err=True)
    if products := serving.publish(workspace, plan):
        print(f"Published in {' and '.join(products)}.")
    else:
        print("Neither Superset nor Dremio is up here. `pilake stack up analytics` starts Superset, and publishes.")


@app.command()
def report(name: Annotated[str, typer.Argument(help="One of the `reports` in a pipeline file.")]) -> None:
    """Mail a report now."""
    from pilake.pipeline.loading import load_plan
    from pilake.project.serving import mail_report

    workspace = Workspace.find()
    recipients = mail_report(workspace, load_plan(workspace), name, f"report {name} (process {os.getpid()})", wait=True)
    print(f"Sent {name} to {', '.join(recipients)}.")
