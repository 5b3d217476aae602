"""The shipped analytics stack, with real Superset, MinIO and Chromium, all on one test host.

Only other processes open the lake: this one's S3 and Delta threads stay in the network in which they started.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import minio
import pytest
from playwright.sync_api import expect

from pilake.serving.http import Login, RefusedError
from pilake.serving.superset_api import Superset
from tests.serving.helpers import add_order, chromium, copy_shop, edit, new_page, smtp_server, worker_lake
from tests.support.docker import Network
from tests.support.docker_images import build
from tests.support.project import Project
from tests.support.servers import Minio, answers
from tests.support.tools import ROOT, conda_bin, running

pytestmark = [pytest.mark.docker, pytest.mark.long]
WAIT = 180_000
DEPLOY = """
from pilake.lake.readers import limit_reader_key
from pilake.pipeline.loading import load_plan
from pilake.workspace import Workspace

limit_reader_key(Workspace.find().dotenv, load_plan(Workspace.find()), *input().split())
"""


@pytest.fixture(scope="module")
def pc(tmp_path_factory):
    """The tests of this module run on this host: its 127.0.0.1 is theirs."""
    conda_bin("minio-server")
    analytics = build("pilake-analytics", ROOT / "stacks/analytics")
    context = tmp_path_factory.mktemp("dremio")
    shutil.copy(ROOT / "tests/serving/dremio_standin.py", context)
    lines = ["FROM pilake-analytics", "COPY dremio_standin.py /", 'CMD ["python", "/dremio_standin.py"]']
    (context / "Dockerfile").write_text("\n".join(lines))
    dremio = build("dremio-standin", context)
    with Network() as network, pytest.MonkeyPatch.context() as patch:
        host = network.host("pc", [analytics, dremio])
        for name, value in host.env.items():
            patch.setenv(name, value)
        with host.inside():
            yield host


@pytest.fixture(scope="module")
def s3(pc, tmp_path_factory):
    folder, password, url = tmp_path_factory.mktemp("minio"), secrets.token_hex(12), f"http://{pc.address}:9000"
    env = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": password, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [conda_bin("minio-server") / "minio", "server", folder / "data", "--address", f"{pc.address}:9000"]
    (folder / "data").mkdir()
    env = {**os.environ, **env, "HOME": str(folder)}
    with running(command, folder / "log", lambda: answers(f"{url}/minio/health/cluster"), env=env):
        yield Minio(9000, "tester", password, url, folder / "data")


def deploy(project, s3):
    """What `pilake master deploy` does to the reader key."""
    login = f"{s3.user} {s3.password}"
    subprocess.run([sys.executable, "-c", DEPLOY], input=login, text=True, cwd=project.root, check=True)


def start(project):
    done = project.cli("stack", "up", "analytics", check=True)
    assert "Warning" not in done.stderr, done.stderr
    shown = dict(re.findall(r"^  (\w+): (.*)$", done.stdout, re.MULTILINE))
    return Superset(Login(shown["Superset"], shown["user"], shown["password"]))


@pytest.fixture(scope="module")
def shop(pc, s3, tmp_path_factory):
    project = copy_shop(Project(tmp_path_factory.mktemp("shop")), "stacks/analytics", "stacks/dremio")
    project.settings({**worker_lake(s3), "PILAKE_DREMIO_IMAGE": "dremio-standin", "PILAKE_STACK_MEMORY": "8g"})
    deploy(project, s3)
    project.cli("run", "shop", check=True)
    assert not pc.containers(), "a run must not start the stack"
    project.superset = start(project)
    yield project
    project.cli("stack", "down", "analytics", check=True)


@pytest.fixture(scope="module")
def page(shop):
    login = shop.superset.login
    with chromium() as browser:
        page = new_page(browser, height=1250)
        page.goto(f"{login.url}/login/")
        page.fill("#username", login.user)
        page.fill("#password", login.password)
        page.click("[type=submit]")
        page.wait_for_url("**/welcome/")
        yield page


def sql(superset, text, database="Lake"):
    """As SQL Lab sends it."""
    known = {row["database_name"]: row["id"] for row in superset.listed("database", "database_name")}
    body = {"database_id": known[database], "schema": "staging", "sql": text, "runAsync": False}
    return superset.call("POST", "/api/v1/sqllab/execute/", body)["data"]


def in_lake(shop, query):
    return json.loads(shop.cli("sql", query, "--format", "json", check=True).stdout)


def rows(shop, query):
    return [tuple(row.values()) for row in in_lake(shop, query)]


def assert_dashboard_equals_gold(shop, page):
    answers = []
    page.on("response", collect := lambda reply: "/chart/data" in reply.url and answers.append(reply))
    page.goto(f"{shop.superset.login.url}/superset/dashboard/shop/")
    [(revenue, orders)] = rows(shop, "SELECT sum(revenue), sum(orders) FROM gold.revenue")
    expect(page.locator(".header-line")).to_have_text([f"{float(revenue):,}", str(orders)], timeout=WAIT)
    expect(page.locator(".chart-container canvas")).to_have_count(2, timeout=WAIT)
    by_region = rows(shop, "SELECT region, sum(orders), sum(revenue)::DOUBLE FROM gold.revenue GROUP BY 1")
    for region, count, _ in by_region:
        row = page.locator(".chart-container tbody tr", has=page.get_by_text(region, exact=True))
        expect(row.locator("td").nth(1)).to_have_text(str(count), timeout=WAIT)
    page.remove_listener("response", collect)

    # The drawings are on a canvas, so these are the figures that the browser was sent for them.
    drawn = {reply.request.post_data_json["form_data"]["viz_type"]: reply.json()["result"][0] for reply in answers}
    slices = {row["region"]: row["sum(revenue)"] for row in drawn["pie"]["data"]}
    assert slices == pytest.approx({region: total for region, _, total in by_region})
    months = drawn["echarts_timeseries_bar"]["data"]
    bars = {(row["month"], key): value for row in months for key, value in row.items() if key != "month" and value}
    gold = rows(shop, "SELECT epoch_ms(month), region, revenue::DOUBLE FROM gold.revenue")
    assert bars == pytest.approx({(month, region): total for month, region, total in gold})
    return revenue


def test_the_example_dashboard_shows_the_gold_tables_numbers_and_after_a_run_the_new_ones(shop, page, tmp_path):
    before = assert_dashboard_equals_gold(shop, page)
    page.screenshot(path=tmp_path / "dashboard.png")
    add_order(shop, 61, "1234.50")
    assert "Warning" not in shop.cli("run", "shop", check=True).stderr
    assert assert_dashboard_equals_gold(shop, page) - before == pytest.approx(1234.5)
    assert {urlsplit(url).hostname for url in page.loaded if url.startswith("http")} == {"127.0.0.1"}


def test_the_sql_editor_cannot_write_or_read_bronze_or_local_files(shop, s3):
    superset, lake = shop.superset, shop.workspace.lake_url
    bucket, _, prefix = lake.removeprefix("s3://").partition("/")
    client = minio.Minio(s3.url.removeprefix("http://"), s3.user, s3.password, secure=False)

    def objects():
        found = client.list_objects(bucket, f"{prefix}/", recursive=True)
        return {entry.object_name.removeprefix(f"{prefix}/"): entry.etag for entry in found}

    stored = objects()
    assert sql(superset, "SELECT count(*) AS n FROM silver_stores") == [{"n": 5}]
    bronze = next(key for key in stored if key.startswith("01_bronze") and key.endswith(".parquet"))
    reads = {
        "SELECT * FROM bronze.orders": "does not exist",
        "SELECT * FROM silver.orders_rejects": "does not exist",
        f"SELECT * FROM read_parquet('{lake}/{bronze}')": "disabled by configuration",
        "SELECT * FROM read_text('/etc/passwd')": "disabled by configuration",
        "SELECT * FROM read_blob('/data/superset.db')": "disabled by configuration",
        "SELECT * FROM glob('/*')": "disabled by configuration",
    }
    for text, reason in reads.items():
        with pytest.raises(RefusedError, match=reason):
            sql(superset, text)

    # With Superset's own guard switched off, as its administrator can, the engine still refuses.
    database = superset.listed("database", "database_name")[0]["id"]
    superset.save("database", database, {"allow_dml": True})
    for text in (
        "DELETE FROM gold.revenue",
        "CREATE TABLE gold.mine AS SELECT 1",
        f"COPY (SELECT 1) TO '{lake}/03_gold/revenue/x.parquet'",
        "COPY (SELECT 1) TO '/data/x.csv'",
        "SET enable_external_access = true",
        "ATTACH '/data/x.db'",
    ):
        with pytest.raises(RefusedError, match="read-only"):
            sql(superset, text)
    assert objects() == stored
    assert "secret_access" not in json.dumps(superset.call("GET", f"/api/v1/database/{database}/connection"))


def test_publishing_follows_the_files_and_keeps_what_people_changed(shop, s3):
    superset = shop.superset
    [board] = superset.listed("dashboard", "dashboard_title")
    superset.save("dashboard", board["id"], {"dashboard_title": "Loja"})

    def change(file):
        more = "city, [id] AS list, {'a': id} AS pair, TIMESTAMP '2026-01-02 03:04:05' AS \"order\", region"
        file["silver"]["stores"]["sql"] = f"SELECT id, {more} FROM bronze.stores"
        file["silver"]["orders"]["serve"] = False
        file["views"]["application"]["sales"] = "SELECT 1 AS other"
        file["views"]["business"]["broken"] = "SELECT nope FROM staging.silver_stores"

    original = (shop.root / "dags/pipelines/shop.yml").read_text()
    edit(shop, "shop", change)
    deploy(shop, s3)
    assert re.findall(r"Not published in Superset: (\S+):", shop.cli("run", "shop", check=True).stderr) == [
        "business.broken"
    ]
    assert sql(superset, "SELECT * FROM application.sales") == [{"other": 1}]
    filtered = "SELECT count(*) AS n FROM business.sales WHERE revenue > 700.5 AND region LIKE 'S%' AND region > 'A'"
    assert sql(superset, filtered) == in_lake(shop, filtered) != [{"n": 0}]
    datasets = {row["table_name"]: row["id"] for row in superset.listed("dataset", "table_name")}
    columns = superset.call("GET", f"/api/v1/dataset/{datasets['silver_stores']}")["result"]["columns"]
    assert {"list": "VARCHAR", "order": "TIMESTAMP"}.items() <= {c["column_name"]: c["type"] for c in columns}.items()
    [row] = sql(superset, "SELECT * FROM silver_stores WHERE id = 1 AND \"order\" > '2026-01-01'")
    assert row["order"].startswith("2026-01-02T03:04:05")
    with pytest.raises(RefusedError, match="does not exist"):
        sql(superset, "SELECT * FROM staging.silver_orders")
    assert [row["dashboard_title"] for row in superset.listed("dashboard", "dashboard_title")] == ["Loja"]

    shop.write("dags/pipelines/shop.yml", original.replace("type: bar", "type: line").rpartition("      - {")[0])
    shop.cli("rebuild", "silver.stores", "--yes", check=True)
    shop.cli("publish", check=True)
    kinds = sorted(row["viz_type"] for row in superset.listed("chart", "viz_type"))
    assert kinds == ["big_number_total", "big_number_total", "echarts_timeseries_line", "pie"]
    shop.write("dags/pipelines/shop.yml", original)
    deploy(shop, s3)
    shop.cli("publish", check=True)


def test_with_the_dremio_stack_up_superset_can_query_through_it(shop):
    """The stack's own file and Superset's real driver, around the stand-in."""
    done = shop.cli("stack", "up", "dremio", check=True)
    try:
        assert "Warning" not in done.stderr, done.stderr
        query = "SELECT count(*) AS n FROM business.sales"
        assert sql(shop.superset, query, "Lake through Dremio") == in_lake(shop, query)
    finally:
        shop.cli("stack", "down", "dremio", check=True)


def test_a_lake_in_a_folder_is_served_and_a_dashboard_made_in_superset_is_mailed_after_a_restart(pc, project):
    copy_shop(project, "stacks/analytics")
    project.pipeline("mail", {"reports": {"mine": {"to": "ana@example.org", "superset": "mine"}}})
    project.settings({"PILAKE_SUPERSET_PORT": "8089"})
    running_before = len(pc.containers())
    superset = start(project)  # before there is any table
    project.cli("run", "shop", check=True)
    with pytest.raises(RefusedError, match="disabled by configuration"):
        sql(superset, "SELECT * FROM read_parquet('/lake/01_bronze/orders/*.parquet')")
    dataset = next(row["id"] for row in superset.listed("dataset", "table_name") if row["table_name"] == "sales")
    metric = {"expressionType": "SQL", "sqlExpression": "sum(orders)", "label": "orders sold"}
    query = {"columns": ["month"], "metrics": [metric]}
    board = superset.save("dashboard", None, {"dashboard_title": "Meu painel", "slug": "mine"})
    chart = {"viz_type": "table", "datasource_id": dataset, "datasource_type": "table", "dashboards": [board]}
    context = json.dumps({"datasource": {"id": dataset, "type": "table"}, "queries": [query]})
    superset.save("chart", None, {**chart, "slice_name": "By month", "query_context": context})
    project.cli("stack", "down", "analytics", check=True)

    add_order(project, 61, "1.00")
    project.cli("run", "shop", check=True)
    assert len(pc.containers()) == running_before
    with smtp_server() as mailbox:
        project.settings(mailbox.setting)
        project.cli("report", "mine", check=True)
    assert mailbox[0]["Subject"] == "Meu painel" and "2026-04-01 | 1" in mailbox[0].get_body("plain").get_content()
    assert len(pc.containers()) == running_before
