"""Finds the mistakes in a workspace's files, without moving data."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pilake.errors import ConfigError, PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.snapshot import Snapshot
from pilake.lake.summaries import read_summary
from pilake.pipeline.loading import is_declared, load_plan
from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import lineage
from pilake.pipeline.steps import DerivedStep, Step
from pilake.privacy.undeclared import warn_of_cpfs
from pilake.project.binding import bind_plan
from pilake.stacks.definition import stack_names
from pilake.stacks.machine import Machine
from pilake.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class Checked:
    pipelines: int
    tables: int
    mistakes: list[str]
    warnings: list[str]


def check_workspace(workspace: Workspace) -> Checked:
    plan = load_plan(workspace)
    warn_of_cpfs(plan, workspace)
    stored, warnings = None, []
    try:
        lake = Lake(workspace)
        stored = _stored_tables(lake, plan)
        _warn_of_renames(lake, plan, stored)
    except (PilakeError, OSError) as error:
        warnings.append(f"warning: Nothing was checked against the stored tables, which cannot be read. {error}")
    bind_plan(workspace, plan, stored)
    _warn_of_false_versions(plan, stored or {})
    return Checked(
        pipelines=len(plan.files),
        tables=len(plan.sources) + len(plan.derived),
        mistakes=[*(str(problem) for problem in plan.problems if not problem.warning), *_stack_mistakes(workspace)],
        warnings=[*warnings, *(str(problem) for problem in plan.problems if problem.warning)],
    )


def _stored_tables(lake: Lake, plan: Plan) -> dict[str, Snapshot]:
    present = set(lake.names())
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lake.snapshot, [table for table in plan.owners if table in present])
        return {snapshot.name: snapshot for snapshot in found if snapshot}


def _warn_of_renames(lake: Lake, plan: Plan, stored: dict[str, Snapshot]) -> None:
    """A table whose name is changed only in its file starts from nothing, and its readers take all its rows for new."""
    summaries = [read_summary(lake.store, table) for table in lake.names() if not is_declared(plan, table)]
    for step in (step for step in plan.steps.values() if not stored.keys() & set(step.outputs)):
        own = {one["step"] for one in summaries if one.get("pipeline") == step.pipeline and "step" in one}
        if left := sorted(table for table in own if table.partition(".")[0] == step.layer):
            step.complain(
                f"{step.table} is new, and no pipeline writes {' or '.join(left)} any more. If it is the same table, "
                f"keep its rows and progress with `pilake rename {left[0]} {step.table} --yes` before the next run.",
                warning=True,
            )


def _warn_of_false_versions(plan: Plan, stored: dict[str, Snapshot]) -> None:
    """A history table cannot tell a value that has changed from one that is now worked out in another way."""

    def recoded(step: Step) -> bool:
        logic = stored[step.table].state.logic if step.table in stored else ""
        return isinstance(step, DerivedStep) and bool(logic) and logic != step.code.digest()

    def lasting(step: Step) -> bool:
        """An incremental table counts as changed until it is rebuilt, and warns of that itself."""
        return isinstance(step, DerivedStep) and bool(step.incremental)

    for step in plan.derived:
        if step.spec.write_mode.versioned and step.table in stored and not plan.errors(step.pipeline):
            changed = [
                one.table for one in lineage(plan, step.table) if recoded(one) and (one is step or not lasting(one))
            ]
            if changed:
                step.complain(
                    f"{step.table} is a history table, and the code of {' and '.join(changed)} has changed. Each key "
                    "whose tracked values now come out otherwise will get a new version, although its source did "
                    f"not change. See how many with `pilake run +{step.table} --dry-run`.",
                    step.spec.code_key,
                    warning=True,
                )


def _stack_mistakes(workspace: Workspace) -> list[str]:
    """What is wrong in the files of the workspace's stacks. It needs no Docker."""
    mistakes = []
    for name in stack_names(workspace):
        try:
            Machine(workspace).stack(name)
        except ConfigError as error:
            mistakes.append(str(error))
    return mistakes
