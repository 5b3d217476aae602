"""Runs tables in this process: a whole pipeline for a command or a script, or one table for an Airflow task."""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING

from filelock import FileLock

from pilake.engines.spark.engine import SparkRunner
from pilake.engines.spark.submit import Submission
from pilake.errors import ConfigError, PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.report import Report
from pilake.pipeline.context import short_digest
from pilake.pipeline.loading import load_plan
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import ExportStep, Step
from pilake.project.choosing import chosen_exports, chosen_steps
from pilake.project.request import Date, Request
from pilake.project.serving import publish_or_warn
from pilake.project.stacks import open_stacks
from pilake.project.table_run import run_table
from pilake.project.warning_notices import notify_of_warnings
from pilake.runner.context import Run
from pilake.stacks.needs import stacks_of
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.project.dry_run import Preview

RESUME_SECONDS = 3600
MAX_TICKS = 20_000

# Is given the reports before any is filled in, and stays entered while the tables are written.
Watch = Callable[[Iterable[Report]], AbstractContextManager[object]]


@dataclass
class Outcome:
    """How a run went. `reports` has every table, in the order of running."""

    reports: dict[str, Report]
    errors: dict[str, PilakeError] = field(default_factory=dict)
    not_run: list[str] = field(default_factory=list)  # These are made from a table that failed.

    def holds_back(self, step: Step | ExportStep) -> bool:
        return any(table in self.errors or table in self.not_run for table in step.upstream)

    def raise_failure(self) -> None:
        """Raise the first error, if there is one, with all that the run found."""
        if not self.errors:
            return
        first, *others = self.errors.values()
        first.reports = {table: report for table, report in self.reports.items() if table not in self.not_run}
        first.failures = {table: str(error) for table, error in self.errors.items()}
        for error in others:
            first.add_note(f"Also failed: {error}")
        if self.not_run:
            first.add_note(f"Not run: {', '.join(self.not_run)}.")
        raise first


def run_pipeline(
    workspace: Workspace,
    name: str,
    request: Request,
    *,
    run_id: str | None = None,
    spark: SparkRunner | None = None,
    watch: Watch = nullcontext,
) -> Outcome:
    """Write the tables that `name` stands for in order, run their exports, and then publish them."""
    if run_id is not None and not (isinstance(run_id, str) and run_id):
        raise ConfigError(f"The run id {run_id!r} cannot be used.", "Give some text, or leave it out.")
    plan = load_plan(workspace)
    tables = request.tables if request.tables is None or isinstance(request.tables, str) else list(request.tables)
    steps, exports = chosen_steps(plan, name, tables), chosen_exports(plan, name, tables)
    tasks: list[Step | ExportStep] = [*steps, *exports]
    requests = request.for_each(plan, [task.pipeline for task in tasks] or [name])
    outcome = Outcome({task.table: Report(task.table) for task in tasks})
    run_id = run_id or (f"rebuild_{uuid.uuid4().hex[:8]}" if request.rebuild or request.where else None)
    with nullcontext(run_id) if run_id else _resumable_id(workspace, name, request) as chosen_id:
        runs = {
            key: one.as_run(workspace, plan, key, chosen_id, spark or SparkRunner()) for key, one in requests.items()
        }
        with watch(outcome.reports.values()):
            _run_steps(runs, steps, outcome)
            _run_exports(runs, exports, outcome)
    for pipeline in runs:
        publish_or_warn(workspace, plan, pipeline)
    return outcome


def preview_pipeline(
    workspace: Workspace, name: str, request: Request, spark: SparkRunner | None = None
) -> "list[Preview]":
    """What `run_pipeline` would do to silver and gold, if no source had anything new."""
    from pilake.project.dry_run import dry_run

    plan = load_plan(workspace)
    steps = chosen_steps(plan, name, request.tables)
    if not steps and name not in plan.files:
        raise ConfigError("A dry run shows tables, and runs no export.", f"Name its tables too, as +{name}.")
    requests = request.for_each(plan, [step.pipeline for step in steps] or [name])
    run_id, spark = f"dry_run_{uuid.uuid4().hex[:8]}", spark or SparkRunner()
    return dry_run({key: one.as_run(workspace, plan, key, run_id, spark) for key, one in requests.items()}, steps)


def ticks_of(workspace: Workspace, name: str, first: Date, last: Date | None) -> list[datetime]:
    """The logical dates of a backfill."""
    plan = load_plan(workspace)
    pipeline = name if name in plan.files else (chosen_steps(plan, name) or chosen_exports(plan, name))[0].pipeline
    timetable = plan.pipeline(pipeline).timetable
    ticks = list(islice(timetable.ticks(first, last or datetime.now(UTC)), MAX_TICKS + 1))
    if not ticks:
        raise ConfigError(
            f"The schedule has no tick from {first} to {last or 'now'}.", "Widen the range, or use --date."
        )
    if len(ticks) > MAX_TICKS:
        raise ConfigError(f"That range has more than {MAX_TICKS:,} runs.", "Backfill it in parts.")
    return ticks


def prepared(
    workspace: Workspace, plan: Plan, step: Step, run_id: str, request: Request, spark: SparkRunner | None = None
) -> tuple[Run, Step] | None:
    """A scheduler's run, and its step with the run's values. None means that the run asks only for other tables."""
    if step.part_of:  # A stream is only ever read by its whole sync.
        step = plan.steps[step.part_of].narrowed([step.table])
    if request.tables is not None:
        chosen = {one.table: one for one in chosen_steps(plan, step.pipeline, request.tables)}
        if step.table not in chosen:
            return None
        step = chosen[step.table]
    run = request.as_run(workspace, plan, step.pipeline, run_id, spark or SparkRunner())
    return run, run.filled(step)


def run_task(
    workspace: Workspace,
    plan: Plan,
    step: Step,
    run_id: str,
    submit: Callable[[Submission], None],
    request: Request,
) -> Report:
    """Write one table for a scheduler. Its stacks stay leased to the run, until a later task releases them.

    A stack that does not fit in memory yet is not waited for: the error says when to ask again.
    """
    report = Report(step.table)
    found = prepared(workspace, plan, step, run_id, request, SparkRunner(submit=submit))
    if found is None:
        report.skipped = "the run asks only for other tables"
        return report
    for warning in (*request.warnings, *step.doubts):
        report.warn(warning)
    try:
        run_table(*found, report, holder=run_id, wait=False)
    except PilakeError:
        if report.changed:  # What was committed may not be warned of again.
            notify_of_warnings(*found, report, finished=False)
        raise
    notify_of_warnings(*found, report, finished=True)
    return report


def export_task(workspace: Workspace, plan: Plan, step: ExportStep, run_id: str, request: Request) -> Report:
    """Run one export for a scheduler."""
    from pilake.project.exporting import run_export

    if step.table not in {one.table for one in chosen_exports(plan, step.pipeline, request.tables)}:
        return Report(step.table, skipped="the run asks only for other tables")
    run = request.as_run(workspace, plan, step.pipeline, run_id, SparkRunner())
    report = run_export(run, step, Report(step.table))
    notify_of_warnings(run, step, report, finished=True)
    return report


def stored_rows(workspace: Workspace, step: Step) -> int | None:
    """How many rows a rebuild would replace, or None if the table has never been written."""
    stored = list(filter(None, (Lake(workspace).stored(part.outputs[0]) for part in step.parts or [step])))
    return sum(table.rows for table in stored) if stored else None


@contextmanager
def _resumable_id(workspace: Workspace, name: str, request: Request) -> Iterator[str]:
    """An id for a run. One that follows an interrupted run of the same request, or overlaps it, takes over its id."""
    values = [str(request.date), repr(sorted(request.params.items()))] if request.date or request.params else None
    marker = workspace.local_dir / "running" / (f"{name}@{short_digest(values)}" if values else name)
    marker.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{marker}.lock"):
        recent = marker.exists() and time.time() - marker.stat().st_mtime < RESUME_SECONDS
        run_id = (recent and marker.read_text()) or f"local_{datetime.now(UTC):%Y%m%dT%H%M%S}_{uuid.uuid4().hex[:6]}"
        marker.write_text(run_id)
    yield run_id
    marker.unlink(missing_ok=True)


def _run_steps(runs: Mapping[str, Run], steps: list[Step], outcome: Outcome) -> None:
    """A stack stays up from one step to the next, until the first step that does not need it."""
    run = next(iter(runs.values()))
    holder = f"{run.id} (process {os.getpid()})"  # Overlapping runs can share an id.
    held: list[str] = []

    def keep_only(names: list[str]) -> None:
        if spare := set(held) - set(names):
            open_stacks(run.workspace).release(holder, sorted(spare))
        held[:] = names

    try:
        for step in steps:
            if outcome.holds_back(step):
                outcome.not_run.append(step.table)
                continue
            report = outcome.reports[step.table]
            report.progress(0)
            try:
                keep_only(stacks_of(step, run.workspace))
                for warning in step.doubts:
                    report.warn(warning)
                run_table(runs[step.pipeline], runs[step.pipeline].filled(step), report, holder=holder, wait=True)
            except PilakeError as error:
                outcome.errors[step.table] = error
            report.progress(1, 1)
    finally:
        keep_only([])


def _run_exports(runs: Mapping[str, Run], exports: list[ExportStep], outcome: Outcome) -> None:
    from pilake.project.exporting import run_export

    for step in exports:
        if outcome.holds_back(step):
            outcome.not_run.append(step.table)
            continue
        try:
            run_export(runs[step.pipeline], step, outcome.reports[step.table])
        except PilakeError as error:
            outcome.errors[step.table] = error
        outcome.reports[step.table].progress(1, 1)
