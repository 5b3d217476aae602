"""Turns what a person names, such as `shop`, `silver.orders` or `+gold.revenue`, into the steps to run."""

from collections.abc import Iterable
from graphlib import TopologicalSorter

from pilake.errors import ConfigError
from pilake.pipeline.model import LAYERS
from pilake.pipeline.plan import Plan
from pilake.pipeline.problems import suggestion
from pilake.pipeline.steps import ExportStep, Step


def chosen_steps(plan: Plan, name: str, tables: Iterable[str] | None = None) -> list[Step]:
    """`name` is a pipeline, or a table whose + may reach into other pipelines. `tables` keeps only some of these."""
    return [task for task in _chosen(plan, name, tables) if isinstance(task, Step)]


def chosen_exports(plan: Plan, name: str, tables: Iterable[str] | None = None) -> list[ExportStep]:
    """An export is named as `exports.NAME`, and counts as made from the tables that it shows."""
    return [task for task in _chosen(plan, name, tables) if isinstance(task, ExportStep)]


def _chosen(plan: Plan, name: str, tables: Iterable[str] | None) -> list[Step | ExportStep]:
    tasks: list[Step | ExportStep]
    if name in plan.files or name.strip("+").partition(".")[0].lower() not in (*LAYERS, "exports") or "." not in name:
        tasks = [*plan.ordered(name), *plan.exports_of(name)]
    else:
        chosen = name.strip("+").lower()
        first = _task(plan, chosen)
        wanted = _reached(plan, first.task if isinstance(first, Step) else chosen, name)
        reads = {table: [up for up in _task(plan, table).upstream if up in wanted] for table in sorted(wanted)}
        tasks = [_narrowed(_task(plan, table), [chosen]) for table in TopologicalSorter(reads).static_order()]
    if tables is None:
        return tasks
    own = {table: task for task in tasks for table in (task.table, *(task.outputs if isinstance(task, Step) else ()))}
    kept: set[str] = set()
    named = []
    for choice in [tables] if isinstance(tables, str) else tables:
        if (table := str(choice).strip().strip("+").lower()) not in own:
            listed = f"Its tables are: {', '.join(task.table for task in tasks) or 'none yet'}."
            raise ConfigError(f"The pipeline {name} does not write {table}.", suggestion(table, own, listed))
        kept |= _reached(plan, own[table].table, choice.strip())
        named.append(table)
    return [_narrowed(task, named) for task in tasks if task.table in kept]


def _task(plan: Plan, name: str) -> Step | ExportStep:
    """From a pipeline that can run."""
    if not name.startswith("exports."):
        return plan.step(name)
    if name not in plan.exports:
        for file in plan.files.values():
            if file.mentions(name.partition(".")[2]) and file.mentions("exports"):
                plan.pipeline(file.name)  # A mistake there may hide it.
        raise ConfigError(f"No pipeline has {name}.", suggestion(name, plan.exports, "Declare it under `exports`."))
    plan.pipeline(plan.exports[name].pipeline)
    return plan.exports[name]


def _narrowed(task: Step | ExportStep, tables: list[str]) -> Step | ExportStep:
    return task.narrowed(tables) if isinstance(task, Step) else task


def _reached(plan: Plan, start: str, choice: str) -> set[str]:
    """A + before a table adds what it is made from, and one after it adds what is made from it."""
    reads = {name: set(task.upstream) for tasks in (plan.steps, plan.exports) for name, task in tasks.items()}
    sources, products = {start}, {start}
    while choice.startswith("+") and (more := {up for one in sources for up in reads[one]} - sources):
        sources |= more
    while choice.endswith("+") and (more := {name for name in reads if products & reads[name]} - products):
        products |= more
    return sources | products
