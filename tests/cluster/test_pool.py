"""Asking for Spark's executors and lending them, without Spark. test_pool_jobs.py runs jobs on the cluster."""

import json
import subprocess
import sys
import threading
from dataclasses import asdict

import pytest

from pilake.cluster import roster
from pilake.cluster.loans import Lender, Request, asking, own_request
from pilake.errors import ConfigError
from pilake.runner.pool import lend
from pilake.stacks.ledger import POOL
from pilake.stacks.manager import Stacks
from pilake.stacks.pool import resolving
from tests.cluster.test_gateway import report
from tests.support.tools import wait_for

GIB = 1 << 30


def request(number="1", borrower="a", **changes):
    addresses = {"a": "10.0.0.1", "b": "10.0.0.2"}
    fields = {"run": "r", "table": "gold.t", "memory": GIB, "port": 7170, "addresses": addresses}
    return Request(id=number, borrower=borrower, **fields | changes)


@pytest.mark.parametrize(
    ("settings", "spark"), [({}, "{master: pool}"), ({"PILAKE_SPARK_MASTER": "pool"}, "{}")], ids=["table", "setting"]
)
def test_off_a_cluster_the_pool_is_refused(project, settings, spark):
    project.settings(settings)
    project.write("spark_jobs/job.py", "")
    project.pipeline("p", f"silver: {{t: {{spark_job: job.py, spark: {spark}}}}}")
    with pytest.raises(ConfigError, match=r"silver.t asks for Spark's pool.*this machine is not one"):
        project.run("p")


def test_a_request_reaches_only_the_other_workers_that_may_lend_and_ends_with_its_worker(gateway, monkeypatch):
    def offered(name, **changes):
        return gateway.client.tell(f"/workers/{name}", report(id=name, **changes))["requests"]

    asked = asdict(request())
    assert offered("a", request=asked) == []
    assert offered("b") == [asked]
    assert offered("joined-since") == offered("b", version="0.0.1") == []
    gateway.client.set_drained("b", True)
    assert offered("b") == []
    gateway.client.set_drained("b", False)
    assert offered("b") == [asked]
    offered("a", request=None)
    assert offered("b") == []
    offered("a", request=asked)
    monkeypatch.setattr(roster, "SILENCE", 0)
    assert offered("b") == []


def test_a_worker_may_give_the_address_at_which_others_reach_it(gateway):
    gateway.client.tell("/workers/a", report(address=""))
    gateway.client.tell("/workers/b", report(address="192.168.0.9"))
    assert [worker.address for worker in gateway.client.workers()] == ["127.0.0.1", "192.168.0.9"]


def test_a_request_stands_until_its_block_ends_or_its_process_is_killed(tmp_path):
    with asking(tmp_path, request()):
        assert own_request(tmp_path) == asdict(request())
    assert own_request(tmp_path) is None
    script = (
        "import json, pathlib, sys; from pilake.cluster.loans import *\n"
        "with asking(pathlib.Path(sys.argv[1]), Request(**json.loads(sys.argv[2]))): input()"
    )
    command = [sys.executable, "-c", script, tmp_path, json.dumps(asdict(request("2")))]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as job:
        assert wait_for(lambda: own_request(tmp_path), "the request")["id"] == "2"
        job.kill()
    assert own_request(tmp_path) is None


def test_each_job_has_its_own_secret_which_needs_the_pools_key():
    assert len({request("1").secret("key"), request("2").secret("key"), request("1").secret("other")}) == 3


def test_a_lender_serves_one_request_at_a_time_and_does_not_try_a_failed_one_again(tmp_path):
    log = tmp_path / "log"
    log.touch()
    lender = Lender(("sh", "-c", 'echo "$1" >> "$0"; case $1 in *fails*) exit 1;; esac; exec sleep 600', str(log)))

    def follow(names, served):
        def settled():
            lender.follow([{"id": name} for name in names])
            return [json.loads(line)["id"] for line in log.read_text().splitlines()] == served

        wait_for(settled, served, 60, 0.02)
        assert all(settled() for _ in range(3))

    follow(["fails", "first", "second"], ["fails", "first"])
    follow(["fails", "second"], ["fails", "first", "second"])
    wait_for(lambda: lender.follow([]) or not lender.alive, "the loan to end", 60, 0.02)
    follow(["second"], ["fails", "first", "second", "second"])  # This is what `worker resume` leads to.
    wait_for(lambda: lender.follow([]) or not lender.alive, "the loan to end", 60, 0.02)


@pytest.fixture
def lender(project):
    project.settings({"PILAKE_WORKER": "b", "PILAKE_POOL_KEY": "key", "PILAKE_STACK_MEMORY": "4g"})
    return project


def test_a_pc_with_no_room_lends_nothing_and_keeps_no_place_in_its_queue(lender, caplog):
    caplog.set_level("INFO", "pilake")
    leases, ended = Stacks(lender.workspace).leases, threading.Event()
    with leases.acquire("own", "task", {"analytics": 2 * GIB}, 4 * GIB):
        thread = threading.Thread(target=lend, args=(lender.workspace, request(), ended), daemon=True)
        thread.start()
        wait_for(lambda: "Not lending to gold.t on a yet" in caplog.text, "the refusal", 60, 0.02)
        assert POOL not in leases.read().held()
        assert leases.read().queue == []
        ended.set()
        thread.join()


def test_a_pc_that_is_too_small_says_why(lender, caplog):
    caplog.set_level("INFO", "pilake")
    lend(lender.workspace, request(memory=8 * GIB), threading.Event())
    assert "wants executors of 8 GiB: this PC offers 2 GiB" in caplog.text
    lender.settings({"PILAKE_STACK_MEMORY": "1g"})
    with pytest.raises(ConfigError, match="can never fit on b"):
        lend(lender.workspace, request(), threading.Event())


def test_the_pools_names_leave_the_hosts_file_as_it_was_even_after_a_killed_job(tmp_path):
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 localhost\n")
    with resolving({"old": "10.0.0.1"}, hosts):
        left = hosts.read_text()
    hosts.write_text(left)
    with resolving({"new": "10.0.0.2"}, hosts):
        assert [line for line in hosts.read_text().splitlines() if line[:1].isdigit()] == [
            "127.0.0.1 localhost",
            "10.0.0.2 new",
        ]
    assert hosts.read_text() == "127.0.0.1 localhost\n"
