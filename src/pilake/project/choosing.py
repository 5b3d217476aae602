"""Turns what a person names, such as `shop`, `silver.orders` or `+gold.revenue`, into the steps to run."""

from collections.abc import Iterable
from graphlib import TopologicalSorter

from pilake.errors import ConfigError
from pilake.pipeline.model import LAYERS
from pilake.pipeline.plan import Plan
from pilake.pipeline.problems import suggestion
from pilake.pipeline.steps import Step


def chosen_steps(plan: Plan, name: str, tables: Iterable[str] | None = None) -> list[Step]:
    """`name` is a pipeline, or a table whose + may reach into other pipelines. `tables` keeps only some of these."""
    if name in plan.files or name.strip("+").partition(".")[0].lower() not in LAYERS or "." not in name:
        steps = plan.ordered(name)
    else:
        chosen = name.strip("+").lower()
        wanted = _reached(plan, plan.steps[plan.step(chosen).task], name)
        reads = {table: [up for up in plan.step(table).upstream if up in wanted] for table in sorted(wanted)}
        steps = [plan.steps[table].narrowed([chosen]) for table in TopologicalSorter(reads).static_order()]
    if tables is None:
        return steps
    own = {table: step for step in steps for table in (step.table, *step.outputs)}
    kept: set[str] = set()
    named = []
    for choice in [tables] if isinstance(tables, str) else tables:
        if (table := str(choice).strip().strip("+").lower()) not in own:
            listed = f"Its tables are: {', '.join(step.table for step in steps) or 'none yet'}."
            raise ConfigError(f"The pipeline {name} does not write {table}.", suggestion(table, own, listed))
        kept |= _reached(plan, own[table], choice.strip())
        named.append(table)
    return [step.narrowed(named) for step in steps if step.table in kept]


def _reached(plan: Plan, step: Step, choice: str) -> set[str]:
    """A + before a table adds what it is made from, and one after it adds what is made from it."""
    sources, products = {step.table}, {step.table}
    while choice.startswith("+") and (more := {up for one in sources for up in plan.steps[one].upstream} - sources):
        sources |= more
    while choice.endswith("+") and (
        more := {one.table for one in plan.steps.values() if products & set(one.upstream)} - products
    ):
        products |= more
    return sources | products
