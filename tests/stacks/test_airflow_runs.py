"""However a run ends, its stack stops, and never under another run. Real Airflow, Celery, Redis and Docker.

The cases run side by side, each with a stack of its own, and each test waits for its case.
"""

import json
import shutil
import textwrap
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from celery import Celery

from pilake.stacks.portainer_api import PortainerApi
from tests.stacks.airflow_rig import Airflow, site
from tests.stacks.helpers import SETUP_TOKEN, ids, portainer_standin, service, write_stack
from tests.support.project import Project
from tests.support.tools import ROOT, wait_for

pytestmark = [pytest.mark.docker, pytest.mark.long]
DAG_FILE = """
from datetime import timedelta
from pilake.airflow import pipeline_dags

dags = pipeline_dags(__file__)
dags["run_timeout"].dagrun_timeout = timedelta(hours=1)
globals().update(dags)
"""
PASSWORD = "a password for tests"
HOOK_WORK = """
import requests
from pilake.airflow import PortainerHook
requests.get("{url}/portainer")
assert PortainerHook().test_connection()[0]
assert "no Docker environment 'other'" in PortainerHook(environment="other").test_connection()[1]
assert PortainerHook().create_api_key("{password}").startswith("ptr_")
"""


class Cases:
    def __init__(self, project, airflow, pages, pc):
        self.project, self.airflow, self.site, self.pc = project, airflow, pages, pc

    def define(self, dag, stack=None, main=None, table=None, **pipeline):
        source = {"source": "http", "url": f"{self.site.url}/{dag}", "request_timeout": "15m", "attempts": 1}
        write_stack(self.project, stack or dag, main=main or service())
        tables = {dag: {**source, "stacks": [stack or dag], **(table or {})}}
        self.project.pipeline(dag, {"retries": 0, "retry_delay": "1s", **pipeline, "bronze": tables})

    def containers(self, stack, worker="main"):
        return ids(self.pc, f"{worker}-{stack}")

    def until_working(self, dag, stack=None, worker="main", attempt=1):
        """Trigger a DAG, and return its stack's containers once its table is being read."""
        if attempt == 1:
            self.airflow.trigger(dag)
        wait_for(lambda: self.site.asked[dag] >= attempt, f"the task of {dag}", 600)
        running = ids(self.pc, f"{worker}-{stack or dag}", running_only=True)
        assert running
        return running

    def ends(self, dag, state, work):
        assert self.airflow.outcome(dag) == state, self.airflow.log(dag, f"bronze.{dag}")
        assert self.airflow.tasks(dag) == {f"start_{dag}": "success", f"bronze.{dag}": work, f"stop_{dag}": "success"}

    def success_and_another_run(self):
        first = self.until_working("first", "shared")
        assert self.until_working("second", "shared") == first
        self.site.answer("first")
        assert self.airflow.outcome("first") == "success"
        assert self.airflow.tasks("first")["stop_shared"] == "success"
        assert ids(self.pc, "main-shared", running_only=True) == first
        self.site.answer("second")
        assert self.airflow.outcome("second") == "success"
        assert not self.containers("shared")
        assert self.project.rows("SELECT n FROM bronze.second") == [(1,)]

    def failure(self):
        self.until_working("failure")
        self.site.answer("failure", 404)
        self.ends("failure", "failed", "failed")
        assert not self.containers("failure")

    def timeout(self):
        self.airflow.trigger("timeout")
        self.ends("timeout", "failed", "failed")
        assert "ran past its timeout" in self.airflow.log("timeout", "bronze.timeout")
        assert "Stack 'timeout' is ready" in self.airflow.log("timeout", "start_timeout")
        assert not self.containers("timeout")

    def marked_failed(self):
        self.until_working("marked")
        self.airflow.api.call("PATCH", "dags/marked/dagRuns/run", json={"state": "failed"}).raise_for_status()
        self.ends("marked", "failed", "failed")
        wait_for(lambda: not self.containers("marked"), "the task to hear that it has failed")

    def failed_start(self):
        self.airflow.trigger("broken")
        assert self.airflow.outcome("broken") == "failed"
        skipped = dict.fromkeys(["bronze.broken", "stop_broken"], "upstream_failed")
        assert self.airflow.tasks("broken") == {"start_broken": "failed", **skipped}
        assert "the disk is on strike" in self.airflow.log("broken", "start_broken")
        assert not self.containers("broken")

    def portainer_operators(self):
        self.airflow.trigger("by_portainer")
        wait_for(lambda: self.airflow.tasks("by_portainer")["stop"] or self.site.asked["portainer"], "its work", 600, 1)
        assert ids(self.pc, "shop", running_only=True), self.airflow.log("by_portainer", "start")
        self.site.answer("portainer")
        assert self.airflow.outcome("by_portainer") == "success"
        assert not ids(self.pc, "shop")

    def run_timeout_and_waiting(self):
        """The worker `small` has two slots, and memory for one stack."""
        self.until_working("run_timeout", worker="small")
        self.airflow.trigger("killed")
        rescheduled = "SELECT 1 FROM task_reschedule"
        wait_for(lambda: self.airflow.sql(rescheduled), "the second stack to wait", 600, every=1)
        assert "Waiting for room for 'killed' (64 MiB)" in self.airflow.log("killed", "start_killed")
        assert not self.containers("killed", "small")

        self.airflow.sql("UPDATE dag_run SET start_date = start_date - interval '2 hours' WHERE dag_id = 'run_timeout'")
        assert self.airflow.outcome("run_timeout") == "failed"
        assert self.airflow.tasks("run_timeout")["stop_run_timeout"] == "skipped"
        wait_for(lambda: self.site.asked["killed"], "the second stack's turn", 600)
        assert not self.containers("run_timeout", "small")
        assert self.airflow.sql("SELECT try_number FROM task_instance WHERE task_id = 'start_killed'") == [(1,)]

    def killed_worker(self, after, worker):
        after.result()
        assert self.containers("killed", "small")
        for process in [worker, *worker.children(recursive=True)]:
            process.kill()
        wait_for(lambda: not self.containers("killed", "small"), "the sweeper")

        Celery(broker=self.airflow.redis_url).control.add_consumer("small", destination=["celery@main"])
        # Airflow would wait for its heartbeat timeout, which must be long on a busy machine.
        self.airflow.sql("UPDATE task_instance SET last_heartbeat_at = '2020-01-01' WHERE task_id = 'bronze.killed'")
        self.until_working("killed", attempt=2)
        self.site.answer("killed")
        self.ends("killed", "success", "success")
        assert not self.containers("killed")


def example(title):
    """The block of Python that follows a heading in the manual."""
    return (ROOT / "docs/stacks.md").read_text().partition(title)[2].split("```python\n")[1].partition("```")[0]


@pytest.fixture(scope="module")
def cases(pc, postgres, redis, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("runs"))
    with site() as pages, ThreadPoolExecutor(12) as pool, Airflow(project, pc, postgres, redis) as airflow:
        each = Cases(project, airflow, pages, pc)
        each.define("first", "shared")
        each.define("second", "shared")
        each.define("failure")
        each.define("timeout", table={"timeout": "8s"})
        each.define("marked")
        each.define("broken", main=service("echo the disk is on strike; exit 1"))
        each.define("run_timeout", worker="small")
        each.define("killed", worker="small", retries=1)
        project.write("dags/generated_dags.py", "# airflow" + DAG_FILE)

        shutil.copytree(ROOT / "stacks/shop", project.root / "stacks/shop")
        work = textwrap.indent(HOOK_WORK.format(url=pages.url, password=PASSWORD), " " * 8).strip()
        project.write(
            "dags/by_portainer.py",
            example("## Any Portainer").replace('print("The stack is up.")', work),
        )
        url = airflow.enter_context(portainer_standin(pc, tmp_path_factory.mktemp("portainer"), "2.45"))
        key = PortainerApi(url).set_up(PASSWORD, setup_token=SETUP_TOKEN)
        airflow.env["AIRFLOW_CONN_PORTAINER_DEFAULT"] = json.dumps({"conn_type": "http", "host": url, "password": key})

        # On `main` leases never expire in time, so only a teardown can stop a stack.
        airflow.start_worker("main", "default", 6, PILAKE_STACK_IDLE="1h")
        small = airflow.start_worker("small", "small", 2, PILAKE_STACK_IDLE="6s", PILAKE_STACK_MEMORY="100m")
        airflow.start_master()
        names = ["run_timeout_and_waiting", "success_and_another_run", "failure", "timeout", "marked_failed"]
        futures = {name: pool.submit(getattr(each, name)) for name in [*names, "failed_start", "portainer_operators"]}
        futures["killed"] = pool.submit(each.killed_worker, futures[names[0]], psutil.Process(small.pid))
        yield futures
        pool.shutdown()


def test_a_stack_is_never_stopped_under_another_run_and_the_last_success_stops_it(cases):
    cases["success_and_another_run"].result()


def test_the_stack_stops_after_a_failure(cases):
    cases["failure"].result()


def test_the_stack_stops_after_a_timeout(cases):
    cases["timeout"].result()


def test_the_stack_stops_after_the_run_is_marked_failed(cases):
    cases["marked_failed"].result()


def test_a_failed_start_is_cleaned_up_and_its_last_lines_are_in_the_log_of_the_task(cases):
    cases["failed_start"].result()


def test_the_stack_stops_after_a_run_timeout_and_the_one_that_waited_with_no_slot_gets_its_turn(cases):
    cases["run_timeout_and_waiting"].result()


def test_the_stack_of_a_killed_worker_is_swept_and_the_retry_starts_it_on_another(cases):
    cases["killed"].result()


def test_the_portainer_operators_of_the_manual_start_and_stop_a_stack(cases):
    cases["portainer_operators"].result()
