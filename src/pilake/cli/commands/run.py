"""Running pipelines."""

import json
import sys
import uuid
from typing import TYPE_CHECKING, Annotated

import typer

from pilake.cli.output import print_summary, progress_bars, require_yes
from pilake.lake.summary import CheckResult, Report
from pilake.privacy.policy import ConsentPolicy
from pilake.startup import keep_pandas_out
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.pipeline.steps import Step
    from pilake.runner.context import Run

app = typer.Typer()


@app.command()
def run(
    name: Annotated[str, typer.Argument(help="The pipeline in dags/pipelines/NAME.yml.")],
    airflow: Annotated[bool, typer.Option("--airflow", help="Run it through embedded Airflow.")] = False,
    allow_deletes: Annotated[
        bool, typer.Option("--allow-deletes", help="Let history tables delete past max_deletes.")
    ] = False,
) -> None:
    """Run a pipeline here and now."""
    from pilake.pipeline.plan import load_plan

    workspace = Workspace.find()
    plan = load_plan(workspace)
    steps = plan.ordered(name)
    if airflow:
        _run_in_airflow(workspace, name, steps, allow_deletes)
        return
    from pilake.runner.context import Run
    from pilake.runner.local import run_identity

    with run_identity(workspace, name) as run_id:
        status = _run_here(
            Run(policy=ConsentPolicy(), workspace=workspace, plan=plan, id=run_id, allow_deletes=allow_deletes), steps
        )
    raise typer.Exit(status)


@app.command()
def rebuild(table: str, yes: Annotated[bool, typer.Option("--yes", help="Do it.")] = False) -> None:
    """Build a table again from nothing, with its present settings."""
    from pilake.lake.catalog import Lake
    from pilake.pipeline.plan import load_plan
    from pilake.runner.context import Run

    workspace = Workspace.find()
    plan = load_plan(workspace)
    step = plan.step(table)
    stored = Lake(workspace).stored(step.outputs[0])
    now = (
        f"its {stored.rows:,} row(s), which `pilake restore` can bring back until upkeep removes them"
        if stored
        else "nothing"
    )
    source = "what its source holds now" if step.layer == "bronze" else "what its inputs show now"
    require_yes(yes, f"This would build {step.table} from {source}, replacing {now}.")
    raise typer.Exit(
        _run_here(
            Run(
                policy=ConsentPolicy(),
                workspace=workspace,
                plan=plan,
                id=f"rebuild_{uuid.uuid4().hex[:8]}",
                rebuild=True,
            ),
            [step],
        )
    )


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 8080) -> None:
    """Start embedded Airflow with its scheduler and web UI, for this machine only."""
    from pilake.cli.embedded import EmbeddedAirflow

    print("Starting Airflow...", flush=True)
    EmbeddedAirflow(Workspace.find()).serve(port)


def _run_here(run: "Run", steps: "list[Step]") -> int:
    from pilake.runner.local import run_steps
    from pilake.serving.publish import publish_after_run

    keep_pandas_out()
    reports = {step.table: Report(step.table) for step in steps}
    with progress_bars(reports.values()):
        failed = run_steps(run, steps, reports)
    print_summary(list(reports.values()), {table: "failed" if error else "not run" for table, error in failed.items()})
    errors = [error for error in failed.values() if error]
    for error in errors:
        print(f"Error: {error}", file=sys.stderr)
    publish_after_run(run.workspace, run.plan, steps[0].pipeline if steps else None)
    return min((error.exit_code for error in errors), default=0)


def _run_in_airflow(workspace: Workspace, name: str, steps: "list[Step]", allow_deletes: bool) -> None:
    from pilake.cli.embedded import EmbeddedAirflow
    from pilake.lake.store import open_store
    from pilake.lake.summaries import summary_key

    store = open_store(workspace)
    embedded = EmbeddedAirflow(workspace)
    print(f"Running the DAG {name} in embedded Airflow...", file=sys.stderr)
    states = embedded.run(name, {"allow_deletes": True} if allow_deletes else {})
    reports, errors = [], []
    for step in steps:
        ran = states[step.table] in ("success", "failed")
        summary = json.loads((ran and store.get(summary_key(step.outputs[0]))) or b"{}")
        figures = summary.get("run", {"table": step.table})
        reports.append(Report(**{**figures, "checks": [CheckResult(**check) for check in figures.get("checks", [])]}))
        errors.append(summary.get("error"))
    print_summary(
        reports,
        {task: "failed" if state == "failed" else "not run" for task, state in states.items() if state != "success"},
    )
    if states.pop("publish", "") == "failed":
        print(f"Warning: publishing failed. `pilake publish` tries again. See {embedded.log}.", file=sys.stderr)
    if any(state != "success" for state in states.values()):
        for error in filter(None, errors):
            print(f"Error: {error}", file=sys.stderr)
        print(f"Airflow's log is {embedded.log}.", file=sys.stderr)
        raise typer.Exit(1)
