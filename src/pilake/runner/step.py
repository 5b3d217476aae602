"""Runs one step: takes the table's lock, does the work, and leaves a summary."""

import errno
import time
from contextlib import suppress

import pyarrow as pa

from pilake.cluster.disk import free_bytes
from pilake.errors import ConflictError, PilakeError, TransientError
from pilake.lake.catalog import Lake
from pilake.lake.disk_guard import DiskGuard
from pilake.lake.recovery_marker import require_whole
from pilake.lake.report import Report, log
from pilake.lake.scratch import scratch_folder
from pilake.lake.traits import traits_of
from pilake.lake.writing import writing
from pilake.pipeline.steps import DerivedStep, SourceStep, Step
from pilake.runner.context import Run
from pilake.runner.partial_rebuild import rebuild_matching
from pilake.runner.skipping import reason_to_skip
from pilake.runner.summaries import descriptions_of, summarise

CONFLICT_ATTEMPTS = 5


def skip_step(run: Run, step: Step, report: Report) -> bool:
    """Leave a table as it is, and say why, if a build would not change it. Gives whether it was skipped."""
    start, lake = time.monotonic(), Lake(run.workspace)
    require_whole(lake.store)
    report.skipped = reason_to_skip(run, step, lake, report)
    if report.skipped:
        report.seconds = time.monotonic() - start
        with suppress(PilakeError, OSError):
            summarise(run.plan, step, lake, report, None)
    return bool(report.skipped)


def run_step(run: Run, step: Step, report: Report | None = None) -> Report:
    report = report or Report(step.table)
    disk = DiskGuard(run.workspace, f"Writing {step.table}", free_bytes)
    lake = Lake(run.workspace, disk.store())
    require_whole(lake.store)
    start = time.monotonic()
    error = None
    try:
        with disk.watching(report):
            _attempts(run, step, lake, report)
    except BaseException as failure:
        error = str(failure) if isinstance(failure, PilakeError) else type(failure).__name__
        if isinstance(failure, OSError) and failure.errno == errno.ENOSPC:
            raise TransientError(f"The disk filled up while {step.table} was written.", "Free some space.") from None
        raise
    finally:
        report.seconds = time.monotonic() - start
        with suppress(PilakeError, OSError):  # a summary is never worth a failed run
            for part in step.parts or [step]:
                summarise(run.plan, part, lake, report, error)
        pa.default_memory_pool().release_unused()  # DuckDB has another allocator, and could not use what Arrow keeps.
    return report


def _attempts(run: Run, step: Step, lake: Lake, report: Report) -> None:
    traits = traits_of(run.plan, step.outputs[0])
    for attempt in range(1, CONFLICT_ATTEMPTS + 1):
        try:
            with scratch_folder(run.workspace) as scratch, writing(lake, step.outputs[0], scratch, traits) as writer:
                writer.descriptions = descriptions_of(step)
                if run.where:
                    rebuild_matching(run, step, writer, report)
                elif isinstance(step, SourceStep) and step.parts:
                    from pilake.runner.parts import load_parts

                    load_parts(run, step, writer, report)
                elif isinstance(step, SourceStep):
                    from pilake.runner.load import load_source

                    load_source(run, step, writer, report)
                elif isinstance(step, DerivedStep):
                    run.policy.build(run, step, writer, report)
            return
        except ConflictError:
            if attempt == CONFLICT_ATTEMPTS:
                raise
            log.info("Another writer changed %s. Starting again from its commit.", step.table)
            vars(report).update(vars(Report(step.table, on_progress=report.on_progress, personal=report.personal)))
