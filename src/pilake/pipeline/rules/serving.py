"""Views, charts, reports and exports read only what is served, and each name has one owner."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sqlglot import exp

from pilake.pipeline.document import Location
from pilake.pipeline.files import PipelineFile
from pilake.pipeline.problems import suggestion
from pilake.pipeline.purposes import is_served, lineage
from pilake.pipeline.references import BadSqlError, parse_query, references
from pilake.pipeline.rules.order import cycles
from pilake.pipeline.served import staging_name
from pilake.pipeline.serving import TIERS, Chart
from pilake.pipeline.steps import stored_name

if TYPE_CHECKING:
    from pilake.pipeline.plan import Plan

_ROW_MAKERS = (exp.GenerateSeries, exp.Unnest, exp.Explode)


def check(plan: "Plan") -> None:
    owners = _owners(plan)
    if not owners:
        return
    views = {".".join(map(str, at[1:])): (file, at) for at, file in owners.items() if at[0] == "views"}
    tables = [table for table in plan.steps if is_served(plan, table)]
    readable = {*tables, *map(staging_name, tables), *views}
    reads = {}
    for name, (file, at) in views.items():
        sql = getattr(file.pipeline.views, str(at[1]))[at[2]].sql
        reads[name] = _check_query(plan, file, (*at, "sql"), name, sql, readable)
        if name.startswith("business.") and (upper := [n for n in reads[name] if n.startswith("application.")]):
            file.complain(at, f"{name} reads {upper[0]}, a later tier. Move {name} under `application`.")
    for cycle in cycles(reads):
        for file, at in (views[name] for name in set(cycle)):
            file.complain(at, f"Views form a cycle: {' -> '.join(cycle)}. Remove one of these reads.")
    _check_dashboards_and_reports(plan, [str(at[1]) for at in owners if at[0] == "dashboards"], readable)
    for step in plan.exports.values():
        if step.spec.origin not in readable and (reason := _why_not(plan, step.spec.origin, readable)):
            step.complain(f"{step.table} reads {step.spec.origin}, {reason}", "from")


def _check_dashboards_and_reports(plan: "Plan", dashboards: list[str], readable: set[str]) -> None:
    for file in plan.files.values():
        for name, dashboard in file.pipeline.dashboards.items():
            for position, chart in enumerate(dashboard.charts):
                _check_chart(plan, file, ("dashboards", name, "charts", position), chart, readable)
        for name, report in file.pipeline.reports.items():
            if report.sql is not None:
                _check_query(plan, file, ("reports", name, "sql"), f"Report {name}", report.sql, readable)
            hidden = any(f"dashboards.{report.dashboard}" in other.invalid for other in plan.files.values())
            if report.dashboard is not None and report.dashboard not in dashboards and not hidden:
                advice = suggestion(report.dashboard, dashboards, "For one that was made in Superset, use `superset`.")
                file.complain(("reports", name, "dashboard"), f"There is no dashboard {report.dashboard}. {advice}")
            if f"report_{name}" in plan.files:
                file.complain(("reports", name), f"Its DAG, report_{name}, has the name of a pipeline. Rename one.")


def _declared(file: PipelineFile) -> Iterator[Location]:
    yield from (("views", tier, name) for tier, views in file.pipeline.views for name in views)
    yield from (("dashboards", name) for name in file.pipeline.dashboards)
    yield from (("reports", name) for name in file.pipeline.reports)
    yield from (("exports", name) for name in file.pipeline.exports)


def _owners(plan: "Plan") -> dict[Location, PipelineFile]:
    owners: dict[Location, PipelineFile] = {}
    for file in plan.files.values():
        for at in _declared(file):
            if (rival := owners.setdefault(at, file)) is not file:
                for one, other in ((file, rival), (rival, file)):
                    place = f"{other.path}:{other.document.line(*at)}"
                    one.complain(at, f"{'.'.join(map(str, at))} is also declared at {place}. Rename one of them.")
    return owners


def _check_query(plan: "Plan", file: PipelineFile, at: Location, who: str, sql: str, readable: set[str]) -> list[str]:
    try:
        query, names = parse_query(sql), list(dict.fromkeys(reference.name for reference in references(sql)))
    except BadSqlError as error:
        file.complain(at, f"The SQL of {who}: {error}.")
        return []
    for table in query.find_all(exp.Table):
        named = isinstance(table.this, exp.Identifier) and (table.db or "." not in table.name)
        if not (named or isinstance(table.this, _ROW_MAKERS) or table.this.name.lower() == "range"):
            file.complain(at, f"{who} reads a file or a table function. Load it with a pipeline, and read its table.")
    for name in names:
        if name not in readable and (reason := _why_not(plan, name, readable)):
            file.complain(at, f"{who} reads {name}, {reason}")
    return names


def _why_not(plan: "Plan", name: str, readable: set[str]) -> str:
    table = name.removeprefix("staging.").replace("_", ".", 1) if name.startswith("staging.") else name
    if table.startswith("bronze") or (table in plan.owners and table not in plan.steps):
        return "but bronze and rejects are never served. Read a silver or gold table."
    read = [table, *(stored_name(name) for step in lineage(plan, table) for name in step.inputs)]
    if any(file.may_declare(one) for one in read if one not in plan.owners for file in plan.files.values()):
        return ""  # That file's own mistake is reported.
    if table in plan.steps:
        return f"which is not served. If everyone who sees dashboards may read {table}, give it `serve: true`."
    near = next((known for known in sorted(readable) if known.partition(".")[2] == name), name)
    return f"which does not exist. {suggestion(near, readable, 'The views of tables are staging.LAYER_NAME.')}"


def _check_chart(plan: "Plan", file: PipelineFile, at: Location, chart: Chart, readable: set[str]) -> None:
    who = f"Chart '{chart.title}'"
    if chart.view not in readable:
        if reason := _why_not(plan, chart.view, readable):
            file.complain((*at, "view"), f"{who} reads {chart.view}, {reason}")
    elif chart.view.partition(".")[0] not in TIERS:
        file.complain((*at, "view"), f"{who} names a table. Name its view, {staging_name(chart.view)}.")
    if chart.value:
        try:
            query = parse_query(f"SELECT {chart.value}")
        except BadSqlError:
            query = None
        if not (isinstance(query, exp.Select) and len(query.selects) == 1) or query.find(exp.From, exp.Alias):
            file.complain((*at, "value"), f"The value of {who} must be one aggregate, such as sum(revenue).")
