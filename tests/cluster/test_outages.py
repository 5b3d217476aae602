"""Workers that die, sleep or are taken back, and a master that loses power."""

import base64
import json
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.helpers import EXPECTED, slow_api
from tests.support.tools import wait_for

pytestmark = [pytest.mark.docker, pytest.mark.long]

OFTEN = """
from datetime import timedelta
from airflow.sdk import DAG, task
import pendulum

with DAG("often", schedule=timedelta(seconds=3), start_date=pendulum.datetime(2025, 1, 1)):
    task(lambda: None, task_id="nothing")()
"""


@pytest.fixture(scope="module")
def apis(cluster):
    """One held-back API and one pipeline for each test, deployed together."""
    host = cluster.network.host("api", engine=False)
    with slow_api(host) as killed, slow_api(host) as patient, slow_api(host) as drained:
        files = {
            "dags/pipelines/killed.yml": killed.pipeline("killed"),
            "dags/pipelines/patient.yml": patient.pipeline("patient"),
            "dags/pipelines/drained.yml": drained.pipeline("drained", "pc2"),
            "dags/pipelines/lost.yml": "worker: pc1\nbronze:\n  lost: {source: file, path: examples/shop/stores.csv}\n",
            "dags/often.py": OFTEN,
        }
        cluster.deploy(files)
        yield {"killed": killed, "patient": patient, "drained": drained}


def in_redis(cluster, *command):
    return cluster.in_master("redis", "redis-cli", *command).stdout


def test_a_worker_is_killed_mid_task_and_the_other_finishes_with_the_right_rows(cluster, apis):
    run = cluster.airflow.trigger("killed")
    assert apis["killed"].reached.wait(300)
    victim = cluster.airflow.tasks("killed", run)["bronze.killed"]["hostname"]
    wait_for(lambda: "Filling up" in cluster.airflow.log("killed", run, "bronze.killed"), "the live log", every=1)
    cluster.workers[victim].power_off()
    try:
        apis["killed"].release.set()
        tasks = cluster.airflow.finish("killed", run)
        assert {task["hostname"] for task in tasks.values()} == {"pc1", "pc2"} - {victim}
        assert tasks["bronze.killed"]["try_number"] > 1
        assert cluster.sql("SELECT n, ids, total FROM silver.killed") == EXPECTED
        assert "Filling up" in cluster.airflow.log("killed", run, "bronze.killed", 1)
    finally:
        cluster.workers[victim].boot()
    cluster.wait_for_worker(victim)


def test_a_run_waits_days_for_a_worker_wakes_it_and_survives_a_power_cut_on_the_master(cluster, apis):
    airflow, pc1, pc2 = cluster.airflow, cluster.workers["pc1"], cluster.workers["pc2"]
    with pc1.inside():
        card = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    with card:
        card.bind(("", 9))
        card.settimeout(180)
        for pc in (pc1, pc2):
            pc.docker("stop", "pilake-worker")
        run, lost = airflow.trigger("patient"), airflow.trigger("lost")
        airflow.pause("often", False)
        packet = card.recv(200)
    assert packet == b"\xff" * 6 + bytes.fromhex(pc1.mac.replace(":", "")) * 16

    # As a power cut can, lose one task's message. The master must notice by itself.
    wait_for(lambda: in_redis(cluster, "del", "pc1").strip() == "1", "the task to be queued", every=1)
    # Three days pass. Airflow's own settings give up after 30 minutes, and its token would last 10.
    airflow.wait_for_task("patient", run, "bronze.patient", "queued")
    ageing = "UPDATE task_instance SET queued_dttm = queued_dttm - interval '3 days' WHERE dag_id = 'patient'"
    cluster.in_master("postgres", "psql", "-U", "postgres", "-c", ageing)
    message = base64.b64decode(json.loads(in_redis(cluster, "lindex", "default", "0"))["body"]).decode()
    claims = json.loads(base64.urlsafe_b64decode(re.search(r"eyJ[\w-]+\.([\w-]+)", message)[1] + "=="))
    assert claims["exp"] - time.time() > 29 * 86400
    time.sleep(35)  # one of the scheduler's looks for tasks that have been queued too long
    assert not airflow.call("GET", "/eventLogs?dag_id=patient&event_pattern=stuck")["event_logs"]
    assert len(airflow.runs("often")) == 1  # missed schedules do not pile up
    airflow.pause("often")
    notices = cluster.master.docker("logs", cluster.container("airflow")["Id"])
    assert "Waiting for 4320 minutes" in notices.stdout + notices.stderr

    pc1.docker("start", "pilake-worker")
    assert apis["patient"].reached.wait(300)
    cluster.master.power_off()
    apis["patient"].release.set()
    cluster.master.boot()
    pc2.docker("start", "pilake-worker")
    airflow.finish("patient", run)
    assert cluster.sql("SELECT n, ids, total FROM silver.patient") == EXPECTED
    airflow.finish("lost", lost)
    for name in cluster.workers:
        cluster.wait_for_worker(name)


def test_a_drained_worker_finishes_its_task_and_takes_no_more_until_resumed(cluster, apis):
    run = cluster.airflow.trigger("drained")
    assert apis["drained"].reached.wait(300)
    idle = ("pilake", "worker", "wait-idle", "--minutes", "0")
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(cluster.on_worker, "pc2", "pilake", "worker", "drain")
        try:
            cluster.wait_for_worker("pc2", "draining")
            with pytest.raises(subprocess.TimeoutExpired):
                cluster.on_worker("pc2", *idle, timeout=6)
            assert not draining.done()
        finally:
            apis["drained"].release.set()
        assert "runs nothing now" in draining.result().stdout
    cluster.airflow.wait_for_task("drained", run, "silver.drained", "queued")
    assert re.search(r"pc2 +drained +0/2", cluster.pilake("worker", "ls").stdout)
    assert "pc2 is idle" in cluster.on_worker("pc2", *idle).stdout
    tasks = cluster.airflow.tasks("drained", run)
    assert (tasks["bronze.drained"]["state"], tasks["bronze.drained"]["try_number"]) == ("success", 1)
    assert tasks["silver.drained"]["state"] == "queued"
    cluster.pilake("worker", "resume", "pc2")
    cluster.airflow.finish("drained", run)
    assert cluster.sql("SELECT n, ids, total FROM silver.drained") == EXPECTED
