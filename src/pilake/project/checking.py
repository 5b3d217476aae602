"""Finds the mistakes in a workspace's files, without moving data."""

from dataclasses import dataclass

from pilake.errors import ConfigError
from pilake.pipeline.loading import load_plan
from pilake.privacy.undeclared import warn_of_cpfs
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
    return Checked(
        pipelines=len(plan.files),
        tables=len(plan.steps),
        mistakes=[*(str(problem) for problem in plan.problems if not problem.warning), *_stack_mistakes(workspace)],
        warnings=[str(problem) for problem in plan.problems if problem.warning],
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
