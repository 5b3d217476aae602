"""`pilake run --airflow`: one run of a pipeline's DAG in embedded Airflow, and its summary."""

import sys
from typing import TYPE_CHECKING

from pilake.cli.output import print_summary
from pilake.errors import ConfigError
from pilake.project import Report
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.pipeline.steps import ExportStep, Step
    from pilake.project.request import Request


def run_in_airflow(workspace: Workspace, name: str, request: "Request") -> int:
    """Gives the command's exit status."""
    from pilake.cli.embedded import EmbeddedAirflow
    from pilake.pipeline.loading import load_plan
    from pilake.pipeline.params import values_of
    from pilake.project.choosing import chosen_exports, chosen_steps
    from pilake.project.summaries import LastRuns

    if request.catching_up:
        raise ConfigError("--airflow makes one run.", "Leave it out, or use Backfill in `pilake ui`.")
    plan = load_plan(workspace)
    steps: list[Step | ExportStep] = [*chosen_steps(plan, name), *chosen_exports(plan, name)]
    dag, *others = dict.fromkeys([step.pipeline for step in steps] or [name])
    if others:
        raise ConfigError(f"{name} is in the DAGs {dag} and {others[0]}, and --airflow runs one.", "Leave it out.")
    pipeline = plan.pipeline(dag)
    values = values_of(pipeline.params, request.params)
    conf: dict[str, object] = {key: values[key] for key in request.params}
    options = {"tables": name != dag and [name], "force": request.force, "allow_deletes": request.allow_deletes}
    conf |= {key: value for key, value in options.items() if value}
    last_runs, embedded = LastRuns(workspace), EmbeddedAirflow(workspace)
    print(f"Running the DAG {dag} in embedded Airflow...", file=sys.stderr)
    states = embedded.run(dag, conf, pipeline.timetable.logical_date(request.date) if request.date else None)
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
    if all(state == "success" for state in states.values()):
        return 0
    for error in filter(None, errors):
        print(f"Error: {error}", file=sys.stderr)
    print(f"Airflow's log is {embedded.log}.", file=sys.stderr)
    return 1
