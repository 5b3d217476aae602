"""The dashboards of the pipeline files, as Superset's charts and layouts."""

import hashlib
import json
import uuid
from typing import Any

from pilake.pipeline.plan import Plan
from pilake.pipeline.serving import Chart, Dashboard
from pilake.serving.http import RefusedError
from pilake.serving.superset_api import Superset

NUMBERS = ",.2~f"  # 1,234.5 and not Superset's 1.23k
ROWS = 10_000
# For each grain, Superset's own name of it, and how the axis and the tooltips show a date.
GRAINS = {"day": ("P1D", "%Y-%m-%d"), "month": ("P1M", "%b %Y"), "year": ("P1Y", "%Y")}
COLUMNS = 12  # of Superset's grid


def publish_dashboards(superset: Superset, plan: Plan, datasets: dict[str, int]) -> list[str]:
    """One whose views have no rows yet waits for them. One that is unchanged keeps what people did to it there."""
    problems = []
    for file in plan.files.values():
        for name, dashboard in file.pipeline.dashboards.items():
            if not plan.errors(file.name) and all(chart.view in datasets for chart in dashboard.charts):
                try:
                    _publish(superset, name, dashboard, datasets)
                except RefusedError as error:
                    problems.append(f"Dashboard {name}: {error}")
    return problems


def _identity(*parts: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, "pilake://dashboards/" + "/".join(map(str, parts))))


def _publish(superset: Superset, name: str, dashboard: Dashboard, datasets: dict[str, int]) -> None:
    forms = [_form(superset, chart, datasets[chart.view]) for chart in dashboard.charts]
    # The forms hold the grain. Leaving it out here keeps the digest of a dashboard from before there was one.
    declared = dashboard.model_dump(exclude={"charts": {"__all__": {"grain"}}})
    digest = hashlib.sha256(json.dumps([declared, forms]).encode()).hexdigest()[:16]
    mark = f"From a Pilake pipeline file ({digest})"
    rows = superset.listed("dashboard", "uuid", "certification_details")
    found = next((row for row in rows if row["uuid"] == _identity(name)), None)
    if found and found["certification_details"] == mark:
        return
    fields = {"dashboard_title": dashboard.title, "slug": name, "uuid": _identity(name), "published": True}
    board = superset.save("dashboard", found["id"] if found else None, fields)

    known = {row["uuid"]: row["id"] for row in superset.listed("chart", "uuid")}
    ids = []
    for position, (chart, form) in enumerate(zip(dashboard.charts, forms, strict=True)):
        identity = _identity(name, position)
        fields = {
            "slice_name": chart.title,
            "uuid": identity,
            "viz_type": form["viz_type"],
            "datasource_id": datasets[chart.view],
            "datasource_type": "table",
            "params": json.dumps(form),
            "dashboards": [board],
        }
        ids.append(superset.save("chart", known.get(identity), fields))
    position = len(ids)
    while removed := known.get(_identity(name, position)):
        superset.call("DELETE", f"/api/v1/chart/{removed}")
        position += 1
    layout = json.dumps(_layout(dashboard, ids))
    superset.save("dashboard", board, {"position_json": layout, "certification_details": mark})


def _form(superset: Superset, chart: Chart, dataset: int) -> dict[str, Any]:
    metric = {"expressionType": "SQL", "sqlExpression": chart.value, "label": chart.value, "hasCustomLabel": True}
    form: dict[str, Any] = {"datasource": f"{dataset}__table", "adhoc_filters": [], "row_limit": ROWS}
    if chart.type == "number":
        return {**form, "viz_type": "big_number_total", "metric": metric, "y_axis_format": NUMBERS}
    if chart.type == "pie":
        labels = {"label_type": "key_value", "number_format": NUMBERS, "show_legend": False, "sort_by_metric": True}
        return {**form, "viz_type": "pie", "metric": metric, "groupby": chart.by, "donut": True, **labels}
    if chart.type != "table":
        axes = {"x_axis": chart.by[0], "groupby": chart.by[1:], "y_axis_format": NUMBERS, "markerEnabled": True}
        look = {"show_legend": len(chart.by) > 1, "rich_tooltip": True, "truncate_metric": True}
        if chart.grain:
            period, shown = GRAINS[chart.grain]
            axes |= {"time_grain_sqla": period, "x_axis_time_format": shown, "tooltipTimeFormat": shown}
        return {**form, "viz_type": f"echarts_timeseries_{chart.type}", "metrics": [metric], **axes, **look}
    form |= {"viz_type": "table", "allow_render_html": False, "show_cell_bars": False}
    if chart.value:
        formats = {chart.value: {"d3NumberFormat": NUMBERS}}
        return {**form, "query_mode": "aggregate", "groupby": chart.by, "metrics": [metric], "column_config": formats}
    columns = superset.call("GET", f"/api/v1/dataset/{dataset}")["result"]["columns"]
    names = [column["column_name"] for column in sorted(columns, key=lambda column: column["id"])]
    return {**form, "query_mode": "raw", "all_columns": names, "order_by_cols": []}


def _layout(dashboard: Dashboard, ids: list[int]) -> dict[str, Any]:
    """Numbers go four to a row and drawings two, and a table has a row to itself."""
    rows: list[tuple[int, list[tuple[Chart, int]]]] = []
    for chart, chart_id in zip(dashboard.charts, ids, strict=True):
        room = {"number": 4, "table": 1}.get(chart.type, 2)
        if not rows or rows[-1][0] != room or len(rows[-1][1]) == room:
            rows.append((room, []))
        rows[-1][1].append((chart, chart_id))

    layout: dict[str, Any] = {"DASHBOARD_VERSION_KEY": "v2"}

    def add(node: str, kind: str, parents: list[str], **meta: Any) -> None:
        layout[node] = {"id": node, "type": kind, "children": [], "parents": parents, "meta": meta}
        if parents:
            layout[parents[-1]]["children"].append(node)

    add("ROOT_ID", "ROOT", [])
    add("HEADER_ID", "HEADER", [], text=dashboard.title)
    add("GRID_ID", "GRID", ["ROOT_ID"])
    for number, (_, charts) in enumerate(rows):
        add(row := f"ROW-{number}", "ROW", ["ROOT_ID", "GRID_ID"], background="BACKGROUND_TRANSPARENT")
        for chart, chart_id in charts:
            size = {"width": COLUMNS // len(charts), "height": 22 if chart.type == "number" else 50}
            add(f"CHART-{chart_id}", "CHART", ["ROOT_ID", "GRID_ID", row], chartId=chart_id, **size)
    return layout
