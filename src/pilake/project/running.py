"""Runs tables in this process: a whole pipeline for a command or a script, or one table for an Airflow task."""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime

from filelock import FileLock

from pilake.engines.spark.engine import SparkRunner
from pilake.engines.spark.submit import Submission
from pilake.errors import ConfigError, PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.report import Report
from pilake.pipeline.loading import load_plan
from pilake.pipeline.plan import Plan
from pilake.pipeline.problems import suggestion
from pilake.pipeline.steps import Step
from pilake.project.request import Request
from pilake.project.serving import publish_or_warn
from pilake.project.stacks import open_stacks
from pilake.project.table_run import run_table
from pilake.runner.context import Run
from pilake.stacks.needs import stacks_of
from pilake.workspace import Workspace

RESUME_SECONDS = 3600

# Is given the reports before any is filled in, and stays entered while the tables are written.
Watch = Callable[[Iterable[Report]], AbstractContextManager[object]]


@dataclass
class Outcome:
    """How a run went. `reports` has every table, in the order of running."""

    reports: dict[str, Report]
    errors: dict[str, PilakeError] = field(default_factory=dict)
    not_run: list[str] = field(default_factory=list)  # These are made from a table that failed.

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
    """Write a pipeline's tables in order, and then publish them."""
    if run_id is not None and not (isinstance(run_id, str) and run_id):
        raise ConfigError(f"The run id {run_id!r} cannot be used.", "Give some text, or leave it out.")
    plan = load_plan(workspace)
    steps = _chosen_steps(plan, name, request.tables)
    outcome = Outcome({step.table: Report(step.table) for step in steps})
    run_id = run_id or (f"rebuild_{uuid.uuid4().hex[:8]}" if request.rebuild else None)
    with nullcontext(run_id) if run_id else _resumable_id(workspace, name) as chosen_id:
        run = request.as_run(workspace, plan, name, chosen_id, spark or SparkRunner())
        with watch(outcome.reports.values()):
            _run_steps(run, steps, outcome)
    publish_or_warn(workspace, plan, name)
    return outcome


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
    run = request.as_run(workspace, plan, step.pipeline, run_id, SparkRunner(submit=submit))
    return run_table(run, step, Report(step.table), holder=run_id, wait=False)


def stored_rows(workspace: Workspace, step: Step) -> int | None:
    """How many rows a rebuild would replace, or None if the table has never been written."""
    stored = Lake(workspace).stored(step.outputs[0])
    return stored.rows if stored else None


def _chosen_steps(plan: Plan, pipeline: str, tables: Iterable[str] | None) -> list[Step]:
    if pipeline in plan.steps or pipeline in plan.owners:
        owner = plan.step(pipeline).pipeline
        raise ConfigError(f"{pipeline} is a table, not a pipeline.", f"The pipeline that writes it is `{owner}`.")
    steps = plan.ordered(pipeline)
    if tables is None:
        return steps
    own = {name: step.table for step in steps for name in (step.table, *step.outputs)}
    wanted = [tables] if isinstance(tables, str) else list(tables)
    for table in wanted:
        if table not in own:
            listed = f"Its tables are: {', '.join(step.table for step in steps) or 'none yet'}."
            raise ConfigError(f"The pipeline {pipeline} does not write {table}.", suggestion(table, own, listed))
    return [step for step in steps if step.table in map(own.get, wanted)]


@contextmanager
def _resumable_id(workspace: Workspace, pipeline: str) -> Iterator[str]:
    """An id for a run. One that follows an interrupted run, or overlaps another, takes over its id."""
    marker = workspace.local_dir / "running" / pipeline
    marker.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{marker}.lock"):
        recent = marker.exists() and time.time() - marker.stat().st_mtime < RESUME_SECONDS
        run_id = (recent and marker.read_text()) or f"local_{datetime.now(UTC):%Y%m%dT%H%M%S}_{uuid.uuid4().hex[:6]}"
        marker.write_text(run_id)
    yield run_id
    marker.unlink(missing_ok=True)


def _run_steps(run: Run, steps: list[Step], outcome: Outcome) -> None:
    """A stack stays up from one step to the next, until the first step that does not need it."""
    holder = f"{run.id} (process {os.getpid()})"  # Overlapping runs can share an id.
    held: list[str] = []

    def keep_only(names: list[str]) -> None:
        if spare := set(held) - set(names):
            open_stacks(run.workspace).release(holder, sorted(spare))
        held[:] = names

    try:
        for step in steps:
            if any(table in outcome.errors or table in outcome.not_run for table in step.upstream):
                outcome.not_run.append(step.table)
                continue
            report = outcome.reports[step.table]
            report.progress(0)
            try:
                keep_only(stacks_of(step, run.workspace))
                run_table(run, step, report, holder=holder, wait=True)
            except PilakeError as error:
                outcome.errors[step.table] = error
            report.progress(1, 1)
    finally:
        keep_only([])
