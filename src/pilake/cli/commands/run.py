"""Running pipelines."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from pilake.cli.dag_run import run_in_airflow
from pilake.cli.output import print_summary, progress_bars, require_yes
from pilake.cli.params import parse_params
from pilake.cli.preview import print_previews
from pilake.errors import ConfigError
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.project.request import Request

app = typer.Typer()

DateOption = Annotated[str | None, typer.Option("--date", help="The run's date, as in 2026-11-01. Left out: now.")]
ParamOption = Annotated[list[str] | None, typer.Option("--param", metavar="NAME=VALUE", help="A parameter's value.")]


@app.command()
def run(
    name: Annotated[
        str,
        typer.Argument(
            help="The pipeline in dags/pipelines/NAME.yml, or a table. silver.orders+ adds what is made from it, "
            "and +gold.revenue what it is made from."
        ),
    ],
    date: DateOption = None,
    first: Annotated[
        str | None, typer.Option("--from", help="Backfill: a run for each tick of the schedule from this date.")
    ] = None,
    last: Annotated[str | None, typer.Option("--to", help="The backfill's last date. Left out: now.")] = None,
    param: ParamOption = None,
    force: Annotated[bool, typer.Option("--force", help="Also build the tables that would be skipped.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show how silver and gold would change. It reads no source.")
    ] = False,
    airflow: Annotated[bool, typer.Option("--airflow", help="Run it through embedded Airflow.")] = False,
    allow_deletes: Annotated[
        bool, typer.Option("--allow-deletes", help="Go on with deletions that a table has stopped to ask about.")
    ] = False,
) -> None:
    """Run a pipeline, or some of its tables, here and now."""
    from pilake.project.request import Request, parse_date
    from pilake.project.running import preview_pipeline, ticks_of

    workspace = Workspace.find()
    request = Request(date=parse_date(date), params=parse_params(param), force=force, allow_deletes=allow_deletes)
    run_once = run_in_airflow if airflow else _run_here
    if (date and first) or (last and not first):
        raise ConfigError("Give either --date, or --from with an optional --to.")
    if dry_run and (airflow or first):
        raise ConfigError("--dry-run shows one run in this process.", "Leave out --airflow and --from.")
    if dry_run:
        raise typer.Exit(print_previews(preview_pipeline(workspace, name, request)))
    if not (start := parse_date(first)):
        raise typer.Exit(run_once(workspace, name, request))
    for tick in ticks_of(workspace, name, start, parse_date(last)):
        shown = tick.replace(tzinfo=None).isoformat(timespec="minutes").removesuffix("T00:00")
        print(f"\n{shown}", flush=True)
        if status := run_once(workspace, name, replace(request, date=tick, catching_up=True)):
            print(f"The backfill stopped here. To go on with it, use --from {shown}.", file=sys.stderr)
            raise typer.Exit(status)


@app.command()
def rebuild(
    table: str,
    where: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="Build only the rows that match this SQL condition again.")
    ] = None,
    date: DateOption = None,
    param: ParamOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show how the table would change.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do it.")] = False,
) -> None:
    """Build a table again from nothing, with its present settings."""
    from pilake.pipeline.loading import load_plan
    from pilake.project.request import Request, parse_date
    from pilake.project.running import preview_pipeline, stored_rows
    from pilake.project.tables import matching_rows

    workspace = Workspace.find()
    step = load_plan(workspace).step(table)
    request = Request(date=parse_date(date), params=parse_params(param), tables=[step.table], rebuild=True)
    if where is not None:
        request = replace(request, rebuild=False, where=where)
    if dry_run and step.layer == "bronze":
        raise ConfigError("A dry run reads no source, so it cannot show the rebuild of a bronze table.")
    if dry_run:
        raise typer.Exit(print_previews(preview_pipeline(workspace, step.pipeline, request)))
    if where is not None:
        matching, total = matching_rows(workspace, step.table, where)
        first = " It would first read its new loads, as a run does." if getattr(step, "incremental", ()) else ""
        require_yes(
            yes,
            f"This would replace {matching:,} of the {total:,} row(s) of {step.table} with the matching rows that its "
            f"inputs give now.{first}",
        )
        raise typer.Exit(_run_here(workspace, step.pipeline, request))
    rows = stored_rows(workspace, step)
    now = "nothing"
    if rows is not None:
        now = f"its {rows:,} row(s), which `pilake restore` can bring back until upkeep removes them"
    source = "what its source holds now" if step.layer == "bronze" else "what its inputs show now"
    dated = f" for {date or 'today'} alone" if step.dated else ""
    loads = (
        " Every earlier load goes, with the rows that the source no longer has."
        if rows and step.layer == "bronze"
        else ""
    )
    require_yes(yes, f"This would build {step.table} from {source}{dated}, replacing {now}.{loads}")
    raise typer.Exit(_run_here(workspace, step.pipeline, request))


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 8080) -> None:
    """Start embedded Airflow with its scheduler and web UI, for this machine only."""
    from pilake.cli.embedded import EmbeddedAirflow

    print("Starting Airflow...", flush=True)
    EmbeddedAirflow(Workspace.find()).serve(port)


def _run_here(workspace: Workspace, name: str, request: "Request") -> int:
    """Gives the command's exit status."""
    from pilake.project.running import run_pipeline

    outcome = run_pipeline(workspace, name, request, watch=progress_bars)
    words = dict.fromkeys(outcome.errors, "failed") | dict.fromkeys(outcome.not_run, "not run")
    print_summary(list(outcome.reports.values()), words)
    for error in outcome.errors.values():
        print(f"Error: {error}", file=sys.stderr)
    return min((error.exit_code for error in outcome.errors.values()), default=0)
