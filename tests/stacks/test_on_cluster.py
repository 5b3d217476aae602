"""The price tracker and the Spark stack on the test cluster, with both workers up."""

import json
from contextlib import suppress

import psutil
import pytest
import requests

from tests.stacks.helpers import stack_events
from tests.support import cluster as support
from tests.support.tools import wait_for

pytestmark = [pytest.mark.docker, pytest.mark.spark, pytest.mark.long]
cluster = support.cluster
PREFIX = "pilake-stack"
SLOW_JOB = """
import time


def transform(spark):
    return spark.sparkContext.parallelize([1]).map(lambda n: time.sleep(900) or (n,)).toDF("n int")
"""


def page(host, container, path):
    with host.inside(), requests.Session() as session, suppress(requests.RequestException):
        session.trust_env = False
        address = container["NetworkSettings"]["Networks"]["pilake-worker"]["IPAddress"]
        return session.get(f"http://{address}:{path}", timeout=60).json()


def spark_master(host):
    """What the standalone master's own page says, or None if it is not up."""
    for container in host.containers("label=com.docker.compose.service=spark-master", "status=running"):
        with suppress(KeyError):
            return page(host, container, "8080/json/")
    return None


def leftovers(cluster):
    found = [each for host in cluster.workers.values() for each in host.containers()]
    labels = [each["Config"]["Labels"] for each in found]
    return [
        each
        for each in labels
        if each.get("com.docker.compose.project", "").startswith(f"{PREFIX}-") or "pilake.guest-of" in each
    ]


def test_one_run_scrapes_stops_ingestion_writes_silver_and_gold_on_spark_and_leaves_nothing(cluster):
    assert cluster.worker_states() == {"pc1": "up", "pc2": "up"}
    hosts, applications = list(cluster.workers.values()), set()

    def ended():
        for master in filter(None, map(spark_master, hosts)):
            applications.update(app["name"] for app in master["activeapps"] if app["cores"])
        return cluster.airflow.call("GET", f"/dags/price_tracker/dagRuns/{run}")["state"] in ("success", "failed")

    with stack_events(hosts[0], PREFIX) as on_first, stack_events(hosts[1], PREFIX) as on_second:
        run = cluster.airflow.trigger("price_tracker")
        wait_for(ended, "the price tracker", 900, 2)
        cluster.airflow.finish("price_tracker", run)
        assert not leftovers(cluster)

    def times(action, stack):
        return [time for time, *event in on_first + on_second if event == [action, stack]]

    assert max(times("die", "ingestion")) < min(times("start", "spark"))
    assert applications == {"pilake silver.prices", "pilake gold.best_prices"}
    assert cluster.settings["PILAKE_LAKE"].startswith("s3://")
    written = cluster.sql("SELECT sku, price FROM bronze.wish_list")
    best = {row["sku"]: row for row in cluster.sql("SELECT sku, name, latest::DOUBLE AS latest FROM gold.best_prices")}
    assert len(written) == len(best) == 6
    assert best["cafe"]["name"] == "Café em grãos 1 kg"
    for row in written:
        assert best[row["sku"]]["latest"] == (
            row["price"] and float(row["price"][3:].replace(".", "").replace(",", "."))
        )


def test_a_spark_job_shows_no_secret_and_ends_with_its_task(cluster):
    pipeline = "worker: pc2\nretries: 0\nsilver: {endless: {spark_job: endless.py, spark: {cores: 1, memory: 600m}}}"
    cluster.deploy({"dags/pipelines/endless.yml": pipeline, "spark_jobs/endless.py": SLOW_JOB})
    host, run = cluster.workers["pc2"], cluster.airflow.trigger("endless")
    [application] = wait_for(
        lambda: [a for a in (spark_master(host) or {}).get("activeapps", []) if a["cores"]], "the job", 600, 2
    )
    assert (application["cores"], application["memoryperexecutor"]) == (1, 600)
    cluster.on_worker("pc2", "pilake", "stack", "up", "spark")  # so that stopping the stack cannot be what ends the job
    try:
        [worker] = host.containers("name=^/pilake-worker$")
        [master] = host.containers("label=com.docker.compose.service=spark-master")
        api = f"4040/api/v1/applications/{application['id']}"
        wait_for(
            lambda: any(e["activeTasks"] for e in page(host, worker, f"{api}/executors") or []), "its task", 300, 2
        )
        shown = json.dumps(page(host, worker, f"{api}/environment"))
        commands = " ".join(" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"]))
        assert "fs.s3a.secret.key" in shown
        assert "CoarseGrainedExecutorBackend" in commands
        variables = dict(item.split("=", 1) for item in worker["Config"]["Env"] + master["Config"]["Env"])
        for name in ("AWS_SECRET_ACCESS_KEY", "SPARK_SECRET"):
            assert variables[name] not in shown + commands
        assert not master["HostConfig"]["PortBindings"]

        cluster.airflow.call("PATCH", f"/dags/endless/dagRuns/{run}", json={"state": "failed"})
        wait_for(lambda: (spark_master(host) or {}).get("activeapps") == [], "the application to end", 300, 1)
        assert cluster.airflow.wait("endless", run) == "failed"
    finally:
        cluster.on_worker("pc2", "pilake", "stack", "down", "spark")
        (cluster.root / "dags/pipelines/endless.yml").unlink()
    wait_for(lambda: not leftovers(cluster), "the stack to stop", 300, 1)
