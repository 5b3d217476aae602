"""Airflow's UI and Flower in Chromium, on a master that has been in use for a while."""

import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from playwright.sync_api import TimeoutError as BrowserTimeout

from tests.cluster.helpers import in_database, slow_api
from tests.serving.helpers import chromium, new_page
from tests.support.cluster_usage import oom_kills

pytestmark = [pytest.mark.docker, pytest.mark.long]

PIPELINES, RUNS_OF_EACH = 50, 20
PIPELINE = """
bronze:
  {0}: {{source: file, path: examples/shop/stores.csv}}
silver:
  {0}: {{sql: SELECT * FROM bronze.{0}}}
gold:
  {0}: {{sql: SELECT count(*) AS n FROM silver.{0}}}
"""
# Copies of the one real run of used_0, for every pipeline, a day apart. Every fifth has failed.
HISTORY = f"""
CREATE TEMP TABLE copies AS
SELECT dag_id, version.id AS version, 'old-' || n AS run_id, now() - n * interval '1 day' AS at,
       CASE n % 5 WHEN 0 THEN 'failed' ELSE 'success' END AS state
FROM (SELECT DISTINCT ON (dag_id) * FROM dag_version WHERE dag_id ~ '^used_' ORDER BY dag_id, version_number DESC)
     AS version, generate_series(1, {RUNS_OF_EACH}) AS n;
INSERT INTO dag_run SELECT copy.* FROM dag_run AS model, copies, jsonb_populate_record(model, jsonb_build_object(
  'id', nextval('dag_run_id_seq'), 'dag_id', copies.dag_id, 'run_id', copies.run_id,
  'state', copies.state, 'created_dag_version_id', version, 'logical_date', at, 'run_after', at, 'queued_at', at,
  'start_date', at, 'end_date', at + interval '1 minute')) AS copy
WHERE model.dag_id = 'used_0';
INSERT INTO task_instance SELECT copy.* FROM task_instance AS model, copies, jsonb_populate_record(model,
  jsonb_build_object(
  'id', gen_random_uuid(), 'dag_id', copies.dag_id, 'run_id', copies.run_id, 'state', copies.state,
  'task_id', replace(model.task_id, 'used_0', copies.dag_id), 'dag_version_id', version,
  'task_display_name', replace(model.task_id, 'used_0', copies.dag_id), 'external_executor_id', NULL,
  'start_date', at, 'end_date', at + interval '20 seconds')) AS copy
WHERE model.dag_id = 'used_0';
ANALYZE;
"""
# Every route of the UI that this master has something for, as {start: what may follow it}.
PAGES = {
    "": "/task_instances /dags /dag_runs /assets /deadlines /events /xcoms /jobs /required_actions /variables /pools "
    "/providers /plugins /connections /plugin/lake /",
    "/assets/{asset}": "/ /asset-state-store",
    "/dags/used_0": "/ /runs /tasks /calendar /required_actions /backfills /events /code /details",
    "/dags/used_0/runs/{run}": "/ /required_actions /asset_events /events /code /details",
    "/dags/used_0/runs/{run}/tasks/gold.used_0": "/ /rendered_templates /xcom /task-state-store /asset_events "
    "/events /code /details",
    "/dags/used_0/tasks/gold.used_0": "/ /task_instances /required_actions /events",
    "/dags/used_0/tasks/group/gold": "/ /task_instances",
    "/dags/used_0/runs/{run}/tasks/group/gold": "/",
    "/dags/held/runs/{held}/tasks/bronze.held": "/",
}
SHOWN = {"/task_instances": "used_", "/dags": "held", "/dag_runs": "used_", "/dags/used_0/runs": "Failed"}
# Airflow 3.3's UI asks for this file to colour SQL, and draws the page without it. Its own wheel does not have it.
NOT_SHIPPED = "/static/wasm/sqlparser_rs_wasm.js"


@pytest.fixture
def shots(tmp_path):
    return Path(os.environ.get("PILAKE_SCREENSHOTS", tmp_path))


@pytest.fixture
def used(cluster):
    """Gives the id of the real run, and the API that holds the task of the pipeline `held`."""
    with slow_api(cluster.network.host("held-api", engine=False)) as api:
        files = {f"dags/pipelines/used_{n}.yml": PIPELINE.format(f"used_{n}") for n in range(PIPELINES)}
        cluster.deploy(files | {"dags/pipelines/held.yml": api.pipeline("held")})
        try:
            run = cluster.airflow.trigger("used_0")
            cluster.airflow.finish("used_0", run)
            in_database(cluster, HISTORY)
            yield run, api
        finally:
            in_database(cluster, "DELETE FROM dag_run WHERE run_id ~ '^old-'")
            for path in files:
                (cluster.root / path).unlink()
            cluster.deploy()


@contextmanager
def silences(cluster, dag):
    """A list of how many seconds ago the DAG's running task last reported, taken all through the block."""
    query = f"SELECT extract(epoch FROM now() - max(last_heartbeat_at)) FROM task_instance WHERE dag_id = '{dag}'"
    found, done = [], threading.Event()

    def sample():
        while not done.wait(3):
            found.append(float(in_database(cluster, query)))

    with ThreadPoolExecutor() as pool:
        sampling = pool.submit(sample)
        try:
            yield found
        finally:
            done.set()
        sampling.result()


class Visitor:
    """Moves through the UI as its own links do, and notes what goes wrong."""

    def __init__(self, page):
        self.page, self.errors, self._waiting = page, [], set()
        page.on("pageerror", lambda error: self.errors.append(f"{page.url}: {error}"))
        page.on("response", lambda reply: reply.status >= 400 and self.errors.append(f"{reply.status} {reply.url}"))
        page.on("request", lambda request: re.search("/(api|ui|lake)/", request.url) and self._waiting.add(request))
        for event in ("requestfinished", "requestfailed"):
            page.on(event, lambda request: self._waiting.discard(request))

    def open(self, path, showing=""):
        """The page's text, once it shows this text and has had all that it asked for."""
        before = self.page.locator("body").inner_text()
        self.page.evaluate("path => { history.pushState({}, '', path); dispatchEvent(new Event('popstate')) }", path)
        with suppress(BrowserTimeout):  # Two pages may read the same.
            self.page.wait_for_function("text => document.body.innerText != text", arg=before, timeout=15_000)
        self.page.wait_for_function("text => document.body.innerText.includes(text)", arg=showing, polling=500)
        for _ in range(2):  # What one answer brings may ask for more.
            self.page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn, 300)))")
            asked, deadline = set(self._waiting), time.monotonic() + 180
            while asked & self._waiting:
                assert time.monotonic() < deadline, [request.url for request in self._waiting]
                self.page.wait_for_timeout(200)
        text = self.page.locator("body").inner_text()
        if re.search("(?i)page not found|unexpected (application )?error|internal server error", text):
            self.errors.append(f"{path}: {text[:200]}")
        return text


def test_every_page_opens_with_a_thousand_runs_and_no_heartbeat_stalls(cluster, used, shots):
    (run, api), airflow = used, cluster.airflow
    assert airflow.call("GET", "/dags/~/dagRuns?run_id_pattern=old-&limit=1")["total_entries"] == 1000
    held = airflow.trigger("held")
    assert api.reached.wait(300)
    asset = airflow.call("GET", "/assets?name_pattern=used_0")["assets"][0]["id"]
    with silences(cluster, "held") as silent, chromium() as browser:
        page = new_page(browser)
        page.goto(f"http://127.0.0.1:{cluster.master.forward(8080)}/pools")
        page.locator("input[name=username]").fill("admin")
        page.locator("input[name=password]").fill(cluster.settings["PILAKE_MASTER_ADMIN_PASSWORD"])
        page.locator("button[type=submit]").click()
        page.get_by_text("default_pool").first.wait_for()
        visitor, seen = Visitor(page), {}
        for start, ends in PAGES.items():
            for path in [(start + end).format(run=run, held=held, asset=asset) for end in ends.split()]:
                seen[path] = visitor.open(path.rstrip("/") or "/", SHOWN.get(path, ""))
                if path == "/task_instances":
                    page.screenshot(path=shots / "airflow-task-instances.png")
        assert [error for error in visitor.errors if not error.endswith(NOT_SHIPPED)] == []
        assert len(set(re.findall(r"used_\d+", seen["/task_instances"]))) > 10

        # A class of students opens the heaviest lists at one moment.
        lists = ["/dags/~/dagRuns/~/taskInstances", "/dags/~/dagRuns", "/../../ui/dags?dag_runs_limit=14"] * 10
        with ThreadPoolExecutor(len(lists)) as pool:
            assert all(found["total_entries"] for found in pool.map(lambda path: airflow.call("GET", path), lists))
        cluster.deploy({"dags/pipelines/used_1.yml": PIPELINE.format("used_1") + "# changed\n"})  # A parse fits too.
    api.release.set()
    assert airflow.finish("held", held)["bronze.held"]["try_number"] == 1
    assert max(silent) < 30  # A task reports every 10 s, and a pool that runs out stops the server for 30.
    assert oom_kills(cluster.master) == 0


def test_flower_names_each_task_and_shows_a_failure_as_one(cluster, shots):
    pipeline = """
worker: pc2
bronze:
  flowers: {source: file, path: examples/shop/stores.csv}
silver:
  flowers: {sql: SELECT CAST(city AS INTEGER) AS n FROM bronze.flowers}
"""
    cluster.deploy({"dags/pipelines/garden.yml": pipeline})
    run = cluster.airflow.trigger("garden")
    assert cluster.airflow.wait("garden", run) == "failed"
    password = cluster.on_worker("pc2", "printenv", "PILAKE_FLOWER_PASSWORD").stdout.strip()
    flower = f"http://127.0.0.1:{cluster.workers['pc2'].forward(5555, '127.0.0.1')}"
    with chromium() as browser:
        page = browser.new_context(http_credentials={"username": "admin", "password": password}).new_page()
        page.set_default_timeout(120_000)
        page.goto(f"{flower}/tasks")
        good, bad = (
            page.get_by_role("row").filter(has_text=f"garden: {layer}.flowers") for layer in ("bronze", "silver")
        )
        assert "SUCCESS" in good.inner_text()
        assert "FAILURE" in bad.inner_text()
        assert "execute_workload" not in page.content()
        page.screenshot(path=shots / "flower-tasks.png")
        bad.locator("a[href*='/task/']").click()
        page.get_by_text(f":8080/dags/garden/runs/{run}/tasks/silver.flowers").wait_for()
        assert f"{run}, try 1" in page.content() and "eyJ" not in page.content()  # That is how a token starts.
        page.screenshot(path=shots / "flower-failure.png")
        counts = page.request.get(f"{flower}/workers?json=1").json()["data"]
        assert [worker["task-failed"] > 0 for worker in counts if worker["hostname"] == "celery@pc2"] == [True]

    # Airflow's executor hears of a success, as it always has, and so has no quarrel with the task's own report.
    task = "SELECT external_executor_id FROM task_instance WHERE task_id = 'silver.flowers'"
    stored = cluster.in_master("redis", "redis-cli", "get", f"celery-task-meta-{in_database(cluster, task)}").stdout
    assert '"status": "SUCCESS"' in stored
    assert cluster.airflow.tasks("garden", run)["silver.flowers"]["try_number"] == 1
