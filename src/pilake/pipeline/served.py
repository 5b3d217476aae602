"""What a workspace serves: its tables and views, and who declares each view, dashboard and report."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING

from pilake.pipeline.purposes import is_served, lineage
from pilake.pipeline.references import references

if TYPE_CHECKING:
    from pilake.pipeline.plan import Plan


@dataclass(frozen=True)
class View:
    sql: str
    reads: tuple[str, ...]
    pipeline: str
    dremio_sql: str | None = None


@dataclass
class Served:
    tables: list[str] = field(default_factory=list)
    views: dict[str, View] = field(default_factory=dict)  # each after the views that it reads

    def needed_by(self, names: Iterable[str]) -> set[str]:
        """These tables and views, with all that they read."""
        needed = set(names)
        for name, view in reversed(self.views.items()):
            if name in needed:
                needed.update(view.reads)
        return needed

    def showing(self, tables: Iterable[str]) -> set[str]:
        """The views in which a change of these tables shows."""
        touched = set(tables)
        for name, view in self.views.items():
            if touched.intersection(view.reads):
                touched.add(name)
        return touched & set(self.views)

    def within(self, tables: Iterable[str]) -> "Served":
        """Only these tables, and the views that read no others."""
        kept = set(tables)
        lost = self.showing(set(self.tables) - kept)
        views = {name: view for name, view in self.views.items() if name not in lost}
        return Served([table for table in self.tables if table in kept], views)


def staging_name(table: str) -> str:
    return f"staging.{table.replace('.', '_', 1)}"


def served(plan: "Plan") -> Served:
    """Nothing that depends on a file with mistakes is served, since a mistake can hide a table's purpose."""
    sound = {name for name in plan.files if not plan.errors(name)}
    tables = sorted(
        table
        for table in plan.steps
        if is_served(plan, table) and all(step.pipeline in sound for step in lineage(plan, table))
    )

    declared = {staging_name(t): View(f"SELECT * FROM {t}", (t,), plan.steps[t].pipeline) for t in tables}
    for pipeline in sorted(sound):
        for tier, views in plan.files[pipeline].pipeline.views:
            for name, spec in views.items():
                reads = tuple(dict.fromkeys(reference.name for reference in references(spec.sql)))
                declared[f"{tier}.{name}"] = View(spec.sql, reads, pipeline, spec.dremio_sql)

    result = Served(tables)
    for name in TopologicalSorter({name: view.reads for name, view in declared.items()}).static_order():
        if name in declared and all(read in result.views or read in tables for read in declared[name].reads):
            result.views[name] = declared[name]
    return result
