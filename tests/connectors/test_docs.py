"""The examples in docs/databases.md and docs/http.md, run as they are written."""

import re
from decimal import Decimal

from tests.connectors.conftest import on
from tests.connectors.origins import at
from tests.support.tools import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@on("postgres")
def test_the_sql_example(origin, project):
    origin.execute(
        "CREATE TABLE sellers AS SELECT 1 AS id",
        "CREATE TABLE sales AS SELECT g id, 1 seller_id, g total, now() updated_at FROM generate_series(0, 2) g",
    )
    project.settings({"AIRFLOW_CONN_ERP": origin.address(origin.port)})
    project.pipeline("erp", blocks("databases.md", "yaml")[0])
    assert {table: report.written for table, report in project.run("erp").items()} == {
        "bronze.sellers": 1,
        "bronze.sales": 2,
    }


@on("mongodb")
def test_the_mongodb_example(origin, project):
    order = {"created_at": at(0), "total": 9.9, "customer": {"address": {"city": "Belém"}}, "items": [{"price": 9.9}]}
    origin.collection.insert_many([{**order, "status": "paid"}, {**order, "status": "open"}])
    project.pipeline("shop", blocks("databases.md", "yaml")[1])
    project.run("shop")
    assert [row[1:] for row in project.rows(blocks("databases.md", "sql")[0])] == [("Belém", Decimal("9.90"))]


def test_the_http_example(api, project):
    api.answer = lambda asked: {"meta": {"count": 1}, "data": [{"id": 1, "updated_at": "2024-05-01T12:00:00Z"}]}
    project.settings({"AIRFLOW_CONN_HELPDESK": f"http://:token@127.0.0.1:{api.port}"})
    project.pipeline("helpdesk", blocks("http.md", "yaml")[0])
    assert [project.run("helpdesk")["bronze.tickets"].written for _ in range(2)] == [1, 0]
    assert api.asked[1].query == {"per_page": "100", "page": "1", "updated_since": "2024-05-01T11:54:59Z"}
