"""The content of a mailed report: a query's result, or the figures of a dashboard."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from pilake.errors import ConfigError, DataError
from pilake.lake.catalog import Lake
from pilake.lake.query import define_tables
from pilake.lake.quoting import identifier, listed, qualified
from pilake.lake.scratch import scratch_folder
from pilake.lake.session import Session
from pilake.pipeline.plan import Plan
from pilake.pipeline.references import references
from pilake.pipeline.served import served
from pilake.pipeline.serving import Chart, Dashboard
from pilake.serving.http import RefusedError
from pilake.serving.superset_api import Superset

MAX_ROWS = 100_000
MAX_BYTES = 15 << 20  # mail servers commonly stop at 25 MB, after encoding
_PERIODS = {"day": "%Y-%m-%d", "month": "%Y-%m", "year": "%Y"}
_TEMPORAL = 2  # in Superset's `coltypes`


@dataclass(frozen=True)
class Section:
    title: str
    columns: list[str]
    rows: list[tuple[Any, ...]]
    bars: bool = False  # draw the last column
    note: str = ""


def query_sections(lake: Lake, plan: Plan, queries: list[tuple[str, str, bool]]) -> list[Section]:
    """Each query is a title, SQL, and whether to draw bars."""
    offered, sections = served(plan), []
    with scratch_folder(lake.workspace) as scratch, Session(lake, scratch) as session:
        for title, sql, bars in queries:
            for reference in references(sql):
                if reference.name not in offered.tables and reference.name not in offered.views:
                    raise ConfigError(f"'{title}' reads {reference.name}, which is not served.", "Run `pilake check`.")
            with session.explained(f"The query of '{title}'"):
                define_tables(session, sql, plan=plan)
                batches, size = session.stream(sql), 0
                rows: list[tuple[Any, ...]] = []
                for batch in batches:
                    size += batch.nbytes
                    if len(rows) + batch.num_rows > MAX_ROWS or size > MAX_BYTES:
                        raise DataError(
                            f"'{title}' is over the {MAX_ROWS:,} rows or {MAX_BYTES >> 20} MiB that a mail takes.",
                            "Aggregate or filter it, or export it with `pilake sql --format csv`.",
                        )
                    rows += zip(*(column.to_pylist() for column in batch.columns), strict=True)
            sections.append(Section(title, batches.schema.names, rows, bars))
    return sections


def dashboard_sections(lake: Lake, plan: Plan, dashboard: Dashboard) -> list[Section]:
    queries = [(chart.title, chart_sql(chart), chart.type in ("bar", "line", "pie")) for chart in dashboard.charts]
    return query_sections(lake, plan, queries)


def chart_sql(chart: Chart) -> str:
    if not chart.value:
        return f"SELECT * FROM {qualified(chart.view)}"
    value = f"{chart.value}\nAS {identifier(chart.value)} FROM {qualified(chart.view)}"
    if not chart.by:
        return f"SELECT {value}"
    if chart.grain:
        axis = identifier(chart.by[0])
        period = f"strftime({axis}, '{_PERIODS[chart.grain]}') AS {axis}"
        groups = ", ".join(str(number + 1) for number in range(len(chart.by)))
        columns = ", ".join([period, *map(identifier, chart.by[1:])])
        return f"SELECT {columns}, {value} GROUP BY {groups} ORDER BY {groups}"
    order = f"{len(chart.by) + 1} DESC" if chart.type in ("pie", "table") else listed(chart.by)
    return f"SELECT {listed(chart.by)}, {value} GROUP BY {listed(chart.by)} ORDER BY {order}"


def superset_sections(superset: Superset, name: str) -> tuple[str, list[Section]]:
    """A dashboard's title, and the figures behind each chart as it was saved."""
    path = f"/api/v1/dashboard/{quote(name, safe='')}"
    if not (dashboard := superset.find(path)):
        raise ConfigError(f"Superset has no dashboard '{name}'.", "Give the slug or number at the end of its address.")
    sections = []
    for chart in superset.call("GET", f"{path}/charts")["result"]:
        try:
            result = superset.call("GET", f"/api/v1/chart/{chart['id']}/data/", force="true")["result"][0]
        except RefusedError:  # its message may quote a value
            note = "Superset gave no figures. Open this chart there, and save it again."
            sections.append(Section(chart["slice_name"], [], [], note=note))
            continue
        kinds = dict(zip(result["colnames"], result["coltypes"], strict=False))
        rows = [tuple(_from_superset(row.get(name), kind) for name, kind in kinds.items()) for row in result["data"]]
        sections.append(Section(chart["slice_name"], list(kinds), rows, bars=len(kinds) == 2))
    return dashboard["result"]["dashboard_title"], sections


def _from_superset(value: Any, kind: int) -> Any:
    if kind != _TEMPORAL or not isinstance(value, int | float):
        return value
    moment = datetime.fromtimestamp(value / 1000, UTC)
    return moment if value % 86_400_000 else moment.date()
