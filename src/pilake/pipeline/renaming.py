"""A plan as it reads when some tables have other names."""

import re
from collections.abc import Mapping
from dataclasses import replace

from pilake.pipeline.code import Code, Sql
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import Step, all_loads_name, stored_name


def with_names(plan: Plan, names: Mapping[str, str]) -> Plan:
    """It says which table is made from which. The steps' code is left as it is."""

    def renamed(tables: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(table, table) for table in map(stored_name, tables))

    def by_new_name(steps: dict[str, Step]) -> dict[str, Step]:
        return {
            names.get(name, name): replace(
                step,
                table=names.get(step.table, step.table),
                outputs=renamed(step.outputs),
                inputs=renamed(step.inputs),
                lookups=renamed(step.lookups),
                upstream=renamed(step.upstream),
            )
            for name, step in steps.items()
        }

    return Plan(plan.files, by_new_name(plan.steps), by_new_name(plan.owners))


def digests_with_names(code: Code, names: Mapping[str, str]) -> list[str]:
    """The digests that code would have with nothing changed but the names, for each usual way to write that change."""
    if not isinstance(code, Sql):
        return [code.digest()]
    tables = {**names, **{all_loads_name(old): all_loads_name(new) for old, new in names.items()}}
    bare = {old.partition(".")[2]: new.partition(".")[2] for old, new in names.items()}
    plain = re.sub(r"\b\w+\.\w+\b", lambda found: tables.get(found[0].lower(), found[0]), code.template or code.sql)
    qualifiers = re.sub(r"(?<![\w.])\w+(?=\.)", lambda found: bare.get(found[0], found[0]), plain)
    unaliased = plain
    for new in tables.values():
        unaliased = re.sub(rf"(?i)({re.escape(new)})\s+(AS\s+)?{new.partition('.')[2]}\b", r"\1", unaliased)
    texts = (qualifiers, plain, unaliased)
    return [(replace(code, template=text) if code.template else Sql(text)).digest() for text in texts]
