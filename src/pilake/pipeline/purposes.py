"""Which tables hold personal data, and for what purpose. A purpose is stated once and inherited downstream."""

from typing import TYPE_CHECKING

from sqlglot import exp

from pilake.pipeline.base import BronzeSpec, Personal
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.references import BadSqlError, parse_query
from pilake.pipeline.steps import Step, stored_name

if TYPE_CHECKING:
    from pilake.pipeline.plan import Plan


def purpose_name(text: str) -> str:
    """Purposes are compared without regard to case or spacing."""
    return " ".join(text.split()).casefold()


def personal_of(step: Step | None) -> Personal | None:
    return step.spec.personal if step and isinstance(step.spec, BronzeSpec) else None


def stated_purpose(step: Step) -> str | None:
    return (purpose_name(step.spec.purpose or "") or None) if isinstance(step.spec, DerivedSpec) else None


def lineage(plan: "Plan", table: str) -> list[Step]:
    """The step that writes a table, then every step that it draws on, nearest first."""
    first = plan.owners.get(stored_name(table)) or plan.steps.get(table)
    found = [first] if first else []
    seen = {step.table for step in found}
    for step in found:
        for name in (*step.inputs, *step.lookups):
            owner = plan.owners.get(stored_name(name))
            if owner and owner.table not in seen:
                seen.add(owner.table)
                found.append(owner)
    return found


def datasets_of(plan: "Plan", table: str) -> list[Step]:
    """The personal bronze sources that a table draws on, directly or not."""
    return [step for step in lineage(plan, table) if personal_of(step)]


def pairs_people(plan: "Plan", table: str) -> bool:
    """Whether one row may hold the data of several people, because personal tables meet on its way from bronze."""
    for step in lineage(plan, table):
        personal = [name for name in step.inputs if datasets_of(plan, name)]
        if len(personal) > 1 or (personal and step.sql and _repeats_a_table(step.sql)):
            return True
    return False


def _repeats_a_table(sql: str) -> bool:
    try:
        tables = parse_query(sql).find_all(exp.Table)
    except BadSqlError:  # SQL that only DuckDB understands
        return True
    names = [(table.db.lower(), table.name.lower()) for table in tables if table.name]
    return len(set(names)) < len(names)


def purpose_of(plan: "Plan", table: str) -> str | None:
    """A table's purpose, stated or inherited. Side tables have that of their main table."""
    return next(filter(None, map(stated_purpose, lineage(plan, table))), None)


def is_served(plan: "Plan", table: str) -> bool:
    """Only silver and gold main tables are served, and one that may hold personal data only with `serve: true`."""
    step = plan.steps.get(table)
    if step is None or not isinstance(step.spec, DerivedSpec):
        return False
    steps = lineage(plan, table)
    personal, purpose = any(map(personal_of, steps)), purpose_of(plan, table)
    if personal and not purpose:  # a mistake that `pilake check` reports
        return False
    if step.spec.serve is not None:
        return step.spec.serve
    # An input whose block has a mistake is not in the plan, so what it holds is unknown.
    unknown = any(stored_name(name) not in plan.owners for one in steps for name in one.inputs)
    return not (purpose or unknown)
