"""Builds silver and gold aside, as a run would, and says how each table would change. It reads no source."""

import secrets
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from pilake.engines.base import Computation, Engine
from pilake.errors import PilakeError
from pilake.lake.aside import AsideLake
from pilake.lake.difference import Difference, difference
from pilake.lake.locks import hold_lock
from pilake.lake.recovery_marker import require_whole
from pilake.lake.report import Report
from pilake.lake.scratch import scratch_folder
from pilake.lake.session import Session
from pilake.lake.writing import TableWriter
from pilake.pipeline.names import stored_column
from pilake.pipeline.purposes import datasets_of
from pilake.pipeline.steps import DerivedStep, Step
from pilake.privacy.keys import SETTING
from pilake.project.stacks import after_start, open_stacks
from pilake.project.unexpected import explained
from pilake.runner.context import Run
from pilake.runner.partial_rebuild import rebuild_matching
from pilake.runner.skipping import reason_to_skip
from pilake.runner.stacks import with_stacks
from pilake.stacks.needs import stacks_of


@dataclass
class Preview:
    report: Report
    difference: Difference | None = None  # It is None for a table that would not be built.
    new: bool = False  # The lake does not have the table yet.
    personal: bool = False  # Its rows are counted, and never shown.
    error: PilakeError | None = None
    held_back: bool = False  # It is made from a table that would fail.


def dry_run(runs: Mapping[str, Run], steps: list[Step]) -> list[Preview]:
    """`runs` has the run of each step's pipeline. A later table reads what the earlier ones would hold."""
    workspace = next(iter(runs.values())).workspace
    previews: dict[str, Preview] = {}
    with scratch_folder(workspace) as scratch:
        lake = AsideLake(workspace, scratch)
        require_whole(lake.store)
        if not lake.names(("registry",)):  # The first use of `pseudonym` would otherwise write a key to .env.
            workspace.dotenv.setdefault(SETTING, secrets.token_urlsafe(32))
        for step in (step for step in steps if isinstance(step, DerivedStep)):
            run = _RunAside(**vars(runs[step.pipeline]))
            preview = previews[step.table] = Preview(Report(step.table))
            preview.personal = preview.report.personal = bool(datasets_of(run.plan, step.table))
            earlier = [previews[table] for table in step.upstream if table in previews]
            preview.held_back = any(one.error or one.held_back for one in earlier)
            try:
                with explained(workspace, f"Building {step.table}", personal=preview.personal):
                    if not preview.held_back:
                        _preview(run, run.filled(step), lake, scratch / step.table, preview)
            except PilakeError as error:
                preview.error = error
    return list(previews.values())


def _preview(run: Run, step: DerivedStep, lake: AsideLake, scratch: Path, preview: Preview) -> None:
    scratch.mkdir()
    lake.store.folder = scratch  # A build that is confined may read only its own scratch folder.
    before, report = lake.stored(step.table), preview.report
    preview.new, preview.personal = before is None, preview.personal or bool(before and before.state.privacy)
    report.skipped = reason_to_skip(run, step, lake, report) if run.where is None else ""
    if not report.skipped:
        _build(run, step, lake, scratch, report)
    if after := lake.stored(step.table):
        with Session(lake, scratch) as session, session.explained(f"The comparison of {step.table}"):
            preview.difference = difference(session, before, after, _keys(step), samples=not preview.personal)


def _build(run: Run, step: DerivedStep, lake: AsideLake, scratch: Path, report: Report) -> None:
    """A job stages its files in the lake, in a folder that belongs to the holder of the table's lock."""
    try:
        with (
            with_stacks(run, step, wait=True, after_start=after_start) as ready,
            nullcontext() if step.code.queries() else hold_lock(lake.real.store, step.table),
        ):
            build = run.policy.build if run.where is None else rebuild_matching
            build(ready, step, TableWriter(lake, step.table, scratch, lambda: None), report)
    finally:
        if stacks := stacks_of(step, run.workspace):
            open_stacks(run.workspace).release(run.id, stacks)


def _keys(step: DerivedStep) -> list[list[str]]:
    """What may identify a row, so that a change to it can be told from a removal and an addition."""
    if step.spec.write_mode.versioned:
        return [["_sk"]]
    return [list(map(stored_column, key or ())) for key in (step.spec.key, *(c.unique for c in step.spec.checks))]


class _RunAside(Run):
    def engine(self, name: str) -> Engine:
        return _EngineAside(super().engine(name))


@dataclass(frozen=True)
class _EngineAside:
    """A job cannot open the files that are aside, so it is handed those inputs as if they were filtered."""

    engine: Engine

    def compute(self, computation: Computation) -> AbstractContextManager[str]:
        lake = computation.session.lake
        assert isinstance(lake, AsideLake)
        in_lake = {name: one for name, one in computation.unfiltered.items() if not lake.holds(one.snapshot)}
        return self.engine.compute(replace(computation, unfiltered=in_lake))
