"""Writes one table of a run, with its stacks up. A table that is skipped starts none."""

from pilake.lake.catalog import Lake
from pilake.lake.report import Report
from pilake.pipeline.purposes import datasets_of
from pilake.pipeline.steps import Step
from pilake.project.stacks import after_start
from pilake.project.unexpected import explained
from pilake.runner.context import Run
from pilake.runner.skipping import reason_to_skip
from pilake.runner.stacks import with_stacks
from pilake.runner.step import run_step, skip_step
from pilake.serving.access import withdraw


def run_table(run: Run, step: Step, report: Report, *, holder: str, wait: bool) -> Report:
    report.personal = bool(datasets_of(run.plan, step.table))
    with explained(run.workspace, f"Writing {step.table}", personal=report.personal):
        withdraw(run.workspace, run.plan, step)  # It comes first, so that it happens even if nothing is written.
        if skip_step(run, step, report):
            return report
        with with_stacks(run, step, holder=holder, wait=wait, after_start=after_start) as ready:
            return run_step(ready, step, report)


def has_work(run: Run, step: Step) -> bool:
    """Whether a table would be written if it ran now. A source always has work, since only reading it can tell."""
    report = Report(step.table, personal=bool(datasets_of(run.plan, step.table)))
    with explained(run.workspace, f"Looking at {step.table}", personal=report.personal):
        return not reason_to_skip(run, step, Lake(run.workspace), report)
