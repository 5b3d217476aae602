"""The shipped Compose files at work."""

import os
import re
import socket
from pathlib import Path

import psutil
import pytest
import redis
import requests

from pilake.connections import S3Settings
from pilake.errors import ConfigError
from pilake.lake.store import BucketStore
from tests.cluster.helpers import trigger_in_browser
from tests.serving.helpers import chromium, new_page
from tests.support.cluster_usage import oom_kills, processes
from tests.support.tools import wait_for

pytestmark = pytest.mark.docker

EXAMPLES = ("shop", "invoices", "salespeople")


def test_the_examples_run_within_the_masters_limits(cluster):
    runs = {name: cluster.airflow.trigger(name) for name in EXAMPLES}
    tasks = [task for name, run in runs.items() for task in cluster.airflow.finish(name, run).values()]
    cluster.airflow.pause("shop")
    assert {task["hostname"] for task in tasks} == {"pc1", "pc2"}
    assert cluster.sql("SELECT count(*) > 0 AS filled FROM gold.revenue") == [{"filled": True}]
    assert oom_kills(cluster.master) == 0
    limits = [container["HostConfig"] for container in cluster.master.containers()]
    assert sum(limit["Memory"] for limit in limits) <= 768 << 20
    assert all(0 < limit["Memory"] == limit["MemorySwap"] for limit in limits)


def test_every_service_becomes_healthy(cluster):
    def health():
        hosts = (cluster.master, cluster.workers["pc2"])
        lasting = [c for host in hosts for c in host.containers() if c["HostConfig"]["RestartPolicy"]["Name"] != "no"]
        return [container["State"]["Health"]["Status"] for container in lasting]

    wait_for(lambda: health() == ["healthy"] * 7, "seven healthy services", 180, 3)


def test_a_pipeline_names_its_worker_and_finds_an_upload_and_its_sql(cluster):
    cluster.write("data/pinned/a.csv", "id\n1\n2\n")
    cluster.pilake("upload", "data/pinned")
    pipeline = """
worker: pc2
bronze:
  pinned: {source: file, path: data/pinned/*.csv}
silver:
  pinned: {sql_file: queries/pinned.sql}
"""
    cluster.deploy({"dags/pipelines/pinned.yml": pipeline, "queries/pinned.sql": "SELECT 0 AS n FROM bronze.pinned"})
    # Only the SQL changes, so the DAG stays the same. New runs must get the new code all the same.
    cluster.deploy({"queries/pinned.sql": "SELECT count(*) AS n FROM bronze.pinned"})
    assert {task["hostname"] for task in cluster.airflow.run("pinned").values()} == {"pc2"}
    assert cluster.sql("SELECT n FROM silver.pinned") == [{"n": 2}]


@pytest.mark.long
def test_the_master_backfills_with_a_parameter(cluster):
    pipeline = """
schedule: "@yearly"
params: {region: Sul}
silver:
  backfilled: {sql: "SELECT {{ ds }} AS day, {{ params.region }} AS region", write: replace, by: day}
"""
    cluster.deploy({"dags/pipelines/backfilled.yml": pipeline})
    cluster.airflow.pause("backfilled", False)
    dates = {"from_date": "2020-01-01T00:00:00Z", "to_date": "2021-01-01T00:00:00Z", "max_active_runs": 1}
    cluster.airflow.call(
        "POST", "/backfills", json={"dag_id": "backfilled", "dag_run_conf": {"region": "Norte"}, **dates}
    )
    for run in cluster.airflow.runs("backfilled"):
        cluster.airflow.finish("backfilled", run["dag_run_id"])
    found = cluster.sql("SELECT day FROM silver.backfilled WHERE region = 'Norte' ORDER BY day")
    assert found == [{"day": "2020-01-01"}, {"day": "2021-01-01"}]


def test_a_pipeline_with_a_mistake_is_not_deployed(cluster):
    current = (cluster.root / "master-data/airflow/code/current").read_text()
    cluster.write("dags/pipelines/broken.yml", "silver:\n  broken: {sql: SELECT * FROM bronze.absent, wrte: append}\n")
    done = cluster.pilake("master", "deploy", check=False)
    (cluster.root / "dags/pipelines/broken.yml").unlink()
    assert done.returncode == 2 and "broken.yml" in done.stderr
    assert (cluster.root / "master-data/airflow/code/current").read_text() == current


def test_a_dag_file_may_ask_for_a_variable_and_its_error_or_removal_shows_at_once(cluster):
    asks = "from airflow.sdk import DAG, Variable\ndag = DAG(Variable.get('absent', default='asks'))\n"
    cluster.write("dags/asks.py", asks)
    cluster.write("dags/fails.py", "import airflow  # a DAG file\n1 / 0\n")
    done = cluster.pilake("master", "deploy", check=False)
    assert re.search(r"(?s)dags/fails.py.*ZeroDivisionError", done.stderr)
    assert not cluster.airflow.call("GET", "/dags/asks")["is_stale"]
    for name in ("asks", "fails"):
        (cluster.root / f"dags/{name}.py").unlink()
    cluster.deploy()
    assert cluster.airflow.call("GET", "/dags/asks")["is_stale"]


def listening(host):
    rows = [line.split() for line in host.run("ss", "-ltnH").stdout.splitlines()]
    return {(address, int(port)) for address, _, port in (row[3].rpartition(":") for row in rows)}


def test_every_published_port_refuses_a_client_with_no_credentials(cluster):
    master, pc = cluster.master.address, cluster.workers["pc2"]
    assert {port for _, port in listening(cluster.master)} == {8080, 8081, 6379, 9000}  # and so not PostgreSQL
    assert listening(pc) == {("127.0.0.1", 5555), ("127.0.0.1", 9090)}
    task = "00000000-0000-0000-0000-000000000000"
    urls = [
        *(f"{master}:8080/{path}" for path in ("api/v2/dags", "lake/", "execution/variables/x")),
        f"{master}:8080/execution/task-reschedules/{task}/start_date",
        *(f"{master}:8081/{path}" for path in ("settings", "image", "workers", "join/guess/settings")),
        *(f"{master}:9000/{path}" for path in ("", "pilake/", "pilake/lake/_pilake.json")),
        *(f"127.0.0.1:5555/{path}" for path in ("", "api/workers")),
        "127.0.0.1:9090/api/stacks",
    ]
    with pc.inside(), requests.Session() as session:
        session.trust_env = False
        statuses = {url: session.get(f"http://{url}", timeout=120).status_code for url in urls}
        assert not {url: status for url, status in statuses.items() if status not in (401, 403)}
        with pytest.raises(redis.AuthenticationError):
            redis.Redis(master).ping()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((master, 5432), 30)


def test_a_workers_s3_key_reaches_the_lake_and_nothing_else(cluster):
    settings, url = cluster.settings, f"127.0.0.1:{cluster.master.forward(9000)}"
    inside = cluster.on_worker("pc1", "env").stdout
    secret = [name for name in settings if re.match("PILAKE_MASTER_.*(PASSWORD|SECRET|KEY)", name)]
    assert not [name for name in (*secret, "PILAKE_CLUSTER_KEY", "AWS_SECRET_ACCESS_KEY") if settings[name] in inside]
    keys = cluster.on_worker("pc1", "printenv", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY").stdout.split()
    s3 = S3Settings(endpoint=f"http://{url}", region="us-east-1", access_key=keys[0], secret_key=keys[1])
    assert BucketStore("s3://pilake/lake", s3).get("absent") is None
    with pytest.raises(ConfigError, match="refused access"):
        BucketStore("s3://another", s3).put("x", b"x")
    for command in (("mb", "lake/another"), ("admin", "info", "lake", "--json")):
        env = ("-e", f"MC_HOST_lake=http://{keys[0]}:{keys[1]}@127.0.0.1:9000", "-e", "MC_CONFIG_DIR=/tmp/mc")
        image = cluster.container("redis")["Image"]
        done = cluster.master.docker("run", "--rm", "--network=host", *env, image, "mc", *command, check=False)
        assert "Access Denied" in done.stdout + done.stderr


def test_a_missing_token_secret_stops_the_start(cluster):
    compose = ("-f", cluster.root / "docker-compose.master.yml", "config")
    done = cluster.master.compose(*compose, env={"PILAKE_MASTER_JWT_SECRET": ""}, check=False)
    assert done.returncode and "PILAKE_MASTER_JWT_SECRET" in done.stderr


@pytest.mark.long
def test_a_part_of_airflow_that_dies_is_started_again(cluster):
    container = cluster.container("airflow")

    inside = set(processes(cluster.master, container["Id"]))
    (launcher,) = (
        process
        for process in psutil.process_iter(["cmdline"])
        if process.pid in inside and "pilake.airflow.launcher" in process.info["cmdline"]
    )

    def parts():
        return set(launcher.children())

    before = parts()
    assert len(before) == 3
    for part in before:
        part.kill()
    wait_for(lambda: len(parts() - before) == 3, "new parts", every=1)
    wait_for(lambda: not cluster.pilake("master", "deploy", check=False).returncode, "Airflow to answer", 300, 2)
    assert cluster.container("airflow")["State"]["StartedAt"] == container["State"]["StartedAt"]


@pytest.mark.long
def test_in_a_browser_a_run_succeeds_and_its_log_outlives_the_worker(cluster, tmp_path):
    shots = Path(os.environ.get("PILAKE_SCREENSHOTS", tmp_path))
    pipeline = "worker: pc2\nbronze:\n  clicked: {source: file, path: examples/shop/stores.csv}\n"
    cluster.deploy({"dags/pipelines/clicked.yml": pipeline})
    pc, airflow = cluster.workers["pc2"], f"http://127.0.0.1:{cluster.master.forward(8080)}"
    with chromium() as browser:
        login = {
            "username": "admin",
            "password": cluster.on_worker("pc2", "printenv", "PILAKE_FLOWER_PASSWORD").stdout.strip(),
        }
        flower = browser.new_context(http_credentials=login).new_page()
        page = new_page(browser)
        run = trigger_in_browser(cluster, page, "clicked")
        cluster.airflow.finish("clicked", run)
        page.goto(f"{airflow}/dags/clicked/runs/{run}")
        page.get_by_text("Success", exact=True).first.wait_for()
        page.screenshot(path=shots / "airflow-run.png")

        flower.goto(f"http://127.0.0.1:{pc.forward(5555, '127.0.0.1')}/")
        flower.get_by_role("row").filter(has_text="celery@pc2").filter(has_text="Online").wait_for(timeout=120_000)
        flower.screenshot(path=shots / "flower.png")

        pc.docker("stop", "pilake-worker")
        try:
            page.goto(f"{airflow}/dags/clicked/runs/{run}/tasks/bronze.clicked")
            page.get_by_text(re.compile("bronze.clicked.*written")).first.wait_for()
            page.screenshot(path=shots / "airflow-log.png")
            assert cluster.worker_states()["pc2"] == "off"
        finally:
            pc.docker("start", "pilake-worker")
    cluster.wait_for_worker("pc2")
    assert oom_kills(cluster.master) == 0
