"""Makes the steps of exports. Each runs after the tables that it shows, and no two have one target."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from pilake.pipeline.placeholders import ADVICE, TemplateError, lookalikes
from pilake.pipeline.references import BadSqlError, references
from pilake.pipeline.served import staging_name
from pilake.pipeline.steps import ExportStep
from pilake.pipeline.templates.places import fill_path

if TYPE_CHECKING:
    from pilake.pipeline.plan import Plan


def add_exports(plan: "Plan") -> None:
    """The rules for serving then see that each name has one owner, and that what it reads is served."""
    targets: dict[tuple[str | None, str], ExportStep] = {}
    for file in plan.files.values():
        for name, spec in file.pipeline.exports.items():
            step = ExportStep(name=name, spec=spec, file=file, upstream=_tables_behind(plan, spec.origin))
            plan.exports.setdefault(step.table, step)
            _check_path(step)
            rival = targets.setdefault((spec.connection, os.path.normpath(step.target).lower()), step)
            if rival.name != name:
                for one, other in ((step, rival), (rival, step)):
                    one.complain(f"{one.table} and {other.table} both write {one.target}. Change one of them.")


def _tables_behind(plan: "Plan", origin: str) -> tuple[str, ...]:
    staged = {staging_name(table): table for table in plan.steps}
    views = {
        f"{tier}.{name}": view.sql
        for file in plan.files.values()
        for tier, declared in file.pipeline.views
        for name, view in declared.items()
    }
    names = [origin]
    for name in names:
        with suppress(BadSqlError):  # The view's own rule reports it.
            names += sorted({one.name for one in references(views[name])} - set(names)) if name in views else []
    tables = dict.fromkeys(staged.get(name, name) for name in names)
    return tuple(table for table in tables if table in plan.steps and table in plan.owners)


def _check_path(step: ExportStep) -> None:
    path = step.spec.path or ""
    for braces in lookalikes(path):
        step.complain(f"{braces} is not a placeholder. {ADVICE}", "path")
    try:
        if "{{" in path:
            fill_path(path, step.file.pipeline.context())
    except TemplateError as error:
        step.complain(str(error), "path")
