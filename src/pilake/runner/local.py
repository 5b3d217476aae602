"""Runs a whole pipeline in this process, with no scheduler."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from filelock import FileLock

from pilake.errors import PilakeError
from pilake.lake.summary import Report
from pilake.pipeline.steps import Step
from pilake.runner.context import Run
from pilake.runner.stacks import stacks_in_turn
from pilake.runner.step import run_step
from pilake.workspace import Workspace

RESUME_SECONDS = 3600


@contextmanager
def run_identity(workspace: Workspace, pipeline: str) -> Iterator[str]:
    """An id for a run. One that follows an interrupted run, or overlaps another, takes over its id."""
    marker = workspace.local_dir / "running" / pipeline
    marker.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{marker}.lock"):
        recent = marker.exists() and time.time() - marker.stat().st_mtime < RESUME_SECONDS
        run_id = (recent and marker.read_text()) or f"local_{datetime.now(UTC):%Y%m%dT%H%M%S}_{uuid.uuid4().hex[:6]}"
        marker.write_text(run_id)
    yield run_id
    marker.unlink(missing_ok=True)


def run_steps(run: Run, steps: list[Step], reports: dict[str, Report]) -> dict[str, PilakeError | None]:
    """Run steps in order, filling their reports. Gives each failed step's error, and None for those it held back."""
    failed: dict[str, PilakeError | None] = {}
    with stacks_in_turn(run) as with_stacks:
        for step in steps:
            if any(table in failed for table in step.upstream):
                failed[step.table] = None
                continue
            report = reports.setdefault(step.table, Report(step.table))
            report.progress(0)
            try:
                with with_stacks(step) as ready:
                    run_step(ready, step, report)
            except PilakeError as error:
                failed[step.table] = error
            report.progress(1, 1)
    return failed
