"""Which tables hold personal data, and for what purpose. A purpose is stated once and inherited downstream."""

from typing import TYPE_CHECKING

from pilake.pipeline.base import Personal
from pilake.pipeline.steps import DerivedStep, SourceStep, Step, stored_name

if TYPE_CHECKING:
    from pilake.pipeline.plan import Plan


def purpose_name(text: str) -> str:
    """Purposes are compared without regard to case or spacing."""
    return " ".join(text.split()).casefold()


def personal_of(step: Step | None) -> Personal | None:
    return step.spec.personal if isinstance(step, SourceStep) else None


def stated_purpose(step: Step) -> str | None:
    return (purpose_name(step.spec.purpose or "") or None) if isinstance(step, DerivedStep) else None


def lineage(plan: "Plan", table: str) -> list[Step]:
    """The step that writes a table, then every step that it draws on, nearest first."""
    first = plan.owners.get(stored_name(table)) or plan.steps.get(table)
    found: list[Step] = [first, *first.parts] if first else []
    seen = {step.table for step in found}
    for step in found:
        for name in (*step.inputs, *step.lookups):
            owner = plan.owners.get(stored_name(name))
            if owner and owner.table not in seen:
                seen.add(owner.table)
                found.append(owner)
    return found


def inputs_are_known(plan: "Plan", step: Step) -> bool:
    """An input whose block has a mistake is not in the plan, so what it holds is unknown."""
    return all(stored_name(name) in plan.owners for name in step.inputs)


def datasets_of(plan: "Plan", table: str) -> list[SourceStep]:
    """The personal bronze sources that a table draws on, directly or not."""
    return [step for step in lineage(plan, table) if isinstance(step, SourceStep) and step.spec.personal]


def purpose_of(plan: "Plan", table: str) -> str | None:
    """A table's purpose, stated or inherited. Side tables have that of their main table."""
    return next(filter(None, map(stated_purpose, lineage(plan, table))), None)


def is_served(plan: "Plan", table: str) -> bool:
    """Only silver and gold main tables are served, and one that may hold personal data only with `serve: true`."""
    step = plan.steps.get(table)
    if not isinstance(step, DerivedStep):
        return False
    steps = lineage(plan, table)
    personal, purpose = any(map(personal_of, steps)), purpose_of(plan, table)
    if personal and not purpose:  # a mistake that `pilake check` reports
        return False
    if step.spec.serve is not None:
        return step.spec.serve
    return not purpose and all(inputs_are_known(plan, one) for one in steps)
