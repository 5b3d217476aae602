"""A master that is slow to start again."""

import time
from contextlib import suppress

import psutil
import pytest

from tests.cluster.helpers import EXPECTED, in_database, slow_api
from tests.support.cluster import SHORT_WAITS
from tests.support.cluster_usage import processes
from tests.support.tools import wait_for

pytestmark = [pytest.mark.docker, pytest.mark.long]

GRACE = int(SHORT_WAITS["AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT"])
SCHEDULING = "SELECT count(*) FROM job WHERE job_type = 'SchedulerJob' AND state = 'running'"


def api_server(cluster, container):
    inside = set(processes(cluster.master, container))
    for pid in inside:
        with suppress(psutil.Error):
            if " ".join(psutil.Process(pid).cmdline()).startswith("airflow api"):
                return psutil.Process(pid)
    return None


def test_a_running_task_outlasts_a_restart_that_takes_longer_than_its_grace(cluster):
    with slow_api(cluster.network.host("restart-api", engine=False)) as api:
        cluster.deploy({"dags/pipelines/restarted.yml": api.pipeline("restarted")})
        run = cluster.airflow.trigger("restarted")
        assert api.reached.wait(300)
        container = cluster.container("airflow")["Id"]
        cluster.master.docker("restart", container)
        server = wait_for(lambda: api_server(cluster, container), "the API server to be forked", 600, 0.05)
        server.suspend()  # As on a slow board, the scheduler is at work long before the API server answers.
        try:
            wait_for(lambda: in_database(cluster, SCHEDULING) == "1", "the scheduler", 300, 2)
            time.sleep(GRACE + 25)
        finally:
            server.resume()
        api.release.set()
        assert cluster.airflow.finish("restarted", run)["bronze.restarted"]["try_number"] == 1
    assert cluster.sql("SELECT n, ids, total FROM silver.restarted") == EXPECTED
    for name in cluster.workers:
        cluster.wait_for_worker(name)
