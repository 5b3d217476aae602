"""Tables and pipelines can be put in an order, and an incremental table loses no match of a join."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from pilake.pipeline.steps import DerivedStep, stored_name

if TYPE_CHECKING:
    from pilake.pipeline.plan import Plan


def check(plan: "Plan") -> None:
    for step in plan.derived:
        _check_incremental_joins(plan, step)
    _check_cycles(plan)
    _check_trigger_loops(plan)


def cycles(reads: Mapping[str, Iterable[str]]) -> list[list[str]]:
    graph = {name: set(others) for name, others in reads.items()}
    found = []
    while True:
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = error.args[1]
            found.append(cycle)
            graph[cycle[1]].discard(cycle[0])
        else:
            return found


def _check_incremental_joins(plan: "Plan", step: DerivedStep) -> None:
    """New orders joined to only the new sellers would silently lose rows."""
    for group in step.joined if step.incremental else []:
        sources = {plan.owners[table].table for table in map(stored_name, group) if table in plan.owners}
        if len(sources) > 1:
            step.complain(
                f"{step.table} combines {' and '.join(sorted(sources))}. Reading only the new rows of each would lose "
                f"matches. Name the table that drives it, as in `incremental: [{group[0]}]`; the others are "
                "read whole.",
                "incremental",
            )


def _check_cycles(plan: "Plan") -> None:
    for cycle in cycles({table: step.upstream for table, step in plan.steps.items()}):
        for step in {plan.steps[table].pipeline: plan.steps[table] for table in cycle}.values():
            step.complain(f"Tables form a cycle: {' -> '.join(cycle)}. Remove one of these reads.")


def _check_trigger_loops(plan: "Plan") -> None:
    unscheduled = [name for name, file in plan.files.items() if not (file.pipeline.schedule or plan.errors(name))]
    for cycle in cycles({name: {plan.owners[t].pipeline for t in plan.outside_inputs(name)} for name in unscheduled}):
        for name in set(cycle):
            plan.files[name].complain(
                (), f"Pipelines would start each other for ever: {' -> '.join(cycle)}. Give one of them a schedule."
            )
