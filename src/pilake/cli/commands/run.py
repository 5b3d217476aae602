"""Running pipelines."""

import sys
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from pilake.cli.output import print_summary, progress_bars, require_yes
from pilake.project import Report
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.project.running import Outcome

app = typer.Typer()


@app.command()
def run(
    name: Annotated[str, typer.Argument(help="The pipeline in dags/pipelines/NAME.yml.")],
    airflow: Annotated[bool, typer.Option("--airflow", help="Run it through embedded Airflow.")] = False,
    allow_deletes: Annotated[
        bool, typer.Option("--allow-deletes", help="Go on with deletions that a table has stopped to ask about.")
    ] = False,
) -> None:
    """Run a pipeline here and now."""
    workspace = Workspace.find()
    if airflow:
        _run_in_airflow(workspace, name, allow_deletes)
        return
    from pilake.project.request import Request
    from pilake.project.running import run_pipeline

    _finish(run_pipeline(workspace, name, Request(allow_deletes=allow_deletes), watch=progress_bars))


@app.command()
def rebuild(table: str, yes: Annotated[bool, typer.Option("--yes", help="Do it.")] = False) -> None:
    """Build a table again from nothing, with its present settings."""
    from pilake.pipeline.loading import load_plan
    from pilake.project.request import Request
    from pilake.project.running import run_pipeline, stored_rows

    workspace = Workspace.find()
    step = load_plan(workspace).step(table)
    rows = stored_rows(workspace, step)
    now = "nothing"
    if rows is not None:
        now = f"its {rows:,} row(s), which `pilake restore` can bring back until upkeep removes them"
    source = "what its source holds now" if step.layer == "bronze" else "what its inputs show now"
    require_yes(yes, f"This would build {step.table} from {source}, replacing {now}.")
    _finish(run_pipeline(workspace, step.pipeline, Request(tables=[step.table], rebuild=True), watch=progress_bars))


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 8080) -> None:
    """Start embedded Airflow with its scheduler and web UI, for this machine only."""
    from pilake.cli.embedded import EmbeddedAirflow

    print("Starting Airflow...", flush=True)
    EmbeddedAirflow(Workspace.find()).serve(port)


def _finish(outcome: "Outcome") -> NoReturn:
    words = dict.fromkeys(outcome.errors, "failed") | dict.fromkeys(outcome.not_run, "not run")
    print_summary(list(outcome.reports.values()), words)
    for error in outcome.errors.values():
        print(f"Error: {error}", file=sys.stderr)
    raise typer.Exit(min((error.exit_code for error in outcome.errors.values()), default=0))


def _run_in_airflow(workspace: Workspace, name: str, allow_deletes: bool) -> None:
    from pilake.cli.embedded import EmbeddedAirflow
    from pilake.pipeline.loading import load_plan
    from pilake.project.summaries import LastRuns

    steps = load_plan(workspace).ordered(name)
    last_runs, embedded = LastRuns(workspace), EmbeddedAirflow(workspace)
    print(f"Running the DAG {name} in embedded Airflow...", file=sys.stderr)
    states = embedded.run(name, {"allow_deletes": True} if allow_deletes else {})
    reports, errors = [], []
    for step in steps:
        ran = states[step.table] in ("success", "failed")
        report, error = last_runs.of(step) if ran else (Report(step.table), None)
        reports.append(report)
        errors.append(error)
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
