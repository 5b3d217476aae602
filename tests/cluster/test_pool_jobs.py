"""Jobs on Spark's pool, on the test cluster. Their tasks wait at gates, so that a fault falls in the middle."""

import re
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from pilake.engines.spark.jars import spark_home
from tests.stacks.test_on_cluster import leftovers
from tests.support.tools import wait_for

pytestmark = [pytest.mark.docker, pytest.mark.spark, pytest.mark.long, pytest.mark.timeout(3600)]

ROWS, GROUPS = 60_000, 97
BOTH = {"pc1", "pc2"}
PATIENCE = 1200  # Seconds for any one step, on a busy machine.
WAITING = "up_for_reschedule"
JOB = """
import os
import socket
from urllib.request import urlopen


def gate(name):
    def passing(rows):
        urlopen("{url}/" + name + "/" + socket.gethostname().rpartition("-")[2], timeout=1500).read()
        yield from rows

    return passing


def transform(spark):
    context = spark.sparkContext
    # A result of this size is not sent to the driver, which must fetch it from the executor.
    large = context.parallelize(range(8), 8).mapPartitions(gate("collect")).map(lambda n: os.urandom(2 << 20))
    assert sum(map(len, large.collect())) == 16 << 20
    pairs = context.parallelize(range({rows}), 8).mapPartitions(gate("map")).map(lambda n: (n % {groups}, n))
    totals = pairs.reduceByKey(lambda a, b: a + b, 8).mapPartitions(gate("write"))
    return totals.toDF("id bigint, total bigint")
"""


class Gates(ThreadingHTTPServer):
    """`seen` has the workers whose tasks have come to each gate."""

    def __init__(self, address):
        super().__init__((address, 0), _Gate)
        self.seen, self.opened = defaultdict(set), {name: threading.Event() for name in ("collect", "map", "write")}

    def handle_error(self, request, client_address):
        """Its clients are killed."""

    def wait(self, name, workers):
        wait_for(lambda: self.seen[name] >= workers, f"tasks of {workers} at the gate '{name}'", PATIENCE, 0.5)

    def hold_at_the_write(self):
        """Return once both workers have run tasks of every stage, and are in the middle of the last."""
        for name in ("collect", "map"):
            self.wait(name, BOTH)
            self.opened[name].set()
        self.wait("write", BOTH)

    def open(self):
        for gate in self.opened.values():
            gate.set()


class _Gate(BaseHTTPRequestHandler):
    def do_GET(self):
        _, name, worker = self.path.split("/")
        self.server.seen[name].add(worker)
        self.server.opened[name].wait(1500)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def job(cluster, name, options="retries: 0"):
    """The gates of a pipeline of this name, which is written and not yet deployed."""
    with cluster.master.inside():
        gates = Gates(cluster.master.address)
    threading.Thread(target=gates.serve_forever, daemon=True).start()
    url = f"http://{cluster.master.address}:{gates.server_port}"
    cluster.write(f"spark_jobs/{name}.py", JOB.format(url=url, rows=ROWS, groups=GROUPS))
    table = f"{{spark_job: {name}.py, spark: {{master: pool, memory: 600m}}}}"
    cluster.write(f"dags/pipelines/{name}.yml", f"{options}\ngold:\n  {name}: {table}\n")
    try:
        yield gates
    finally:
        gates.open()
        gates.shutdown()
        gates.server_close()
        (cluster.root / f"dags/pipelines/{name}.yml").unlink()


def start(cluster, name):
    cluster.deploy()
    return cluster.airflow.trigger(name)


def assert_right(cluster, name):
    totals = Counter()
    for number in range(ROWS):
        totals[number % GROUPS] += number
    assert cluster.sql(f"FROM gold.{name} ORDER BY id") == [{"id": n, "total": totals[n]} for n in range(GROUPS)]


def spark_containers(host):
    return host.containers("name=spark")


def stack_list(cluster, name):
    return cluster.on_worker(name, "env", "COLUMNS=300", "pilake", "stack", "ls").stdout


def assert_nothing_is_left(cluster):
    wait_for(lambda: not leftovers(cluster), "the executors to be given back", 180, 1)
    for name, host in cluster.workers.items():
        assert not spark_containers(host)
        wait_for(lambda n=name: f"{n}: 0 B held" in stack_list(cluster, n), "no lease")


@contextmanager
def power_cut(cluster, name):
    """The PC falls silent, so nobody hears that its connections have ended."""
    host = cluster.workers[name]
    host.run("ip", "link", "set", "eth0", "down")
    host.power_off()
    try:
        yield
    finally:
        host.run("ip", "link", "set", "eth0", "up")
        host.run("ip", "route", "add", "255.255.255.255", "dev", "eth0")
        host.boot()
        cluster.wait_for_worker(name)


def assert_the_secret_is_needed_and_hidden(cluster):
    """This is called while pc2 lends to a job of pc1. It gives the secret."""
    own, other = cluster.workers["pc1"], cluster.workers["pc2"]
    [lent] = spark_containers(other)
    secret = dict(item.split("=", 1) for item in lent["Config"]["Env"])["_SPARK_AUTH_SECRET"]
    commands = " ".join(" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"]))
    assert "CoarseGrainedExecutorBackend" in commands
    keys = [cluster.on_worker(name, "printenv", "AWS_SECRET_ACCESS_KEY").stdout.strip() for name in BOTH]
    assert not [hidden for hidden in (secret, *keys) if hidden in commands]
    ports = {int(port.split("/")[0]) for each in spark_containers(own) for port in each["HostConfig"]["PortBindings"]}
    assert ports == set(range(7170, 7175))

    def ask_without_it(port):
        client = [spark_home() / "bin/spark-class", "org.apache.spark.deploy.Client", "kill"]
        env = {"SPARK_HOME": str(spark_home()), "SPARK_LOCAL_IP": other.address}
        return other.run(*client, f"spark://{own.address}:{port}", "nothing", env=env, check=False).stderr

    with ThreadPoolExecutor() as pool:
        for answer in pool.map(ask_without_it, ports):
            assert "Unknown challenge message" in answer, answer[-2000:]
    return secret


def test_one_job_runs_tasks_on_both_workers_and_is_right_when_the_lender_loses_power(cluster):
    with job(cluster, "pooled", "retries: 0\nworker: pc1") as gates:
        run = start(cluster, "pooled")
        gates.hold_at_the_write()
        assert re.search(r"spark-pool +pc2 +up .* 3 GiB .*gold.pooled on pc1", stack_list(cluster, "pc2"))
        secret = assert_the_secret_is_needed_and_hidden(cluster)
        with power_cut(cluster, "pc2"):
            gates.open()
            cluster.airflow.finish("pooled", run, PATIENCE)
    assert_right(cluster, "pooled")
    log = cluster.airflow.log("pooled", run, "gold.pooled")
    assert re.search(r"The pool had pc1 \(\d+ cores\), pc2 \(\d+ cores, until it left\)", log)
    assert secret not in log
    assert_nothing_is_left(cluster)


def test_a_pc_behind_a_firewall_does_not_hold_up_the_job_and_is_named(cluster):
    host, rule = (
        cluster.workers["pc2"],
        ["DOCKER-USER", "-i", "eth0", "-p", "tcp", "--dport", "7170:7174", "-j", "DROP"],
    )
    with job(cluster, "walled", "retries: 0\nworker: pc1") as gates:
        host.run("iptables", "-I", *rule)
        try:
            run = start(cluster, "walled")
            wait_for(lambda: spark_containers(host), "pc2 to offer an executor", PATIENCE, 2)
            gates.wait("collect", {"pc1"})
            gates.open()
            cluster.airflow.finish("walled", run, PATIENCE)
        finally:
            host.run("iptables", "-D", *rule)
    assert set().union(*gates.seen.values()) == {"pc1"}
    assert_right(cluster, "walled")
    log = cluster.airflow.log("walled", run, "gold.walled")
    assert re.search(r"The pool had pc1 \(\d+ cores\)\n", log)
    assert re.search(r"pc2 lent nothing.* ports 7170 to 7174", log)
    assert_nothing_is_left(cluster)


def test_when_the_jobs_own_pc_loses_power_the_loan_ends_and_the_retry_is_right(cluster):
    with job(cluster, "borrower_dies", "retries: 1\nretry_delay: 1s") as gates:
        run = start(cluster, "borrower_dies")
        gates.hold_at_the_write()
        borrower = cluster.airflow.tasks("borrower_dies", run)["gold.borrower_dies"]["hostname"]
        [lender] = BOTH - {borrower}
        cluster.airflow.pause("borrower_dies")  # The retry's own containers must not be what replaces the lent one.
        with power_cut(cluster, borrower):
            wait_for(lambda: not spark_containers(cluster.workers[lender]), "the loan to end", 180, 1)
            gates.open()
            cluster.airflow.pause("borrower_dies", False)
            task = cluster.airflow.finish("borrower_dies", run, PATIENCE)["gold.borrower_dies"]
    assert (task["hostname"], task["try_number"]) == (lender, 2)
    assert_right(cluster, "borrower_dies")
    assert_nothing_is_left(cluster)


def test_two_jobs_at_once_both_end_and_a_drained_pc_takes_its_executors_back(cluster):
    with (
        job(cluster, "first", "retries: 0\nworker: pc1") as first,
        job(cluster, "second", "retries: 0\nworker: pc2") as second,
    ):
        cluster.pilake("worker", "drain", "pc2")
        try:
            runs = {"first": start(cluster, "first")}
            first.wait("collect", {"pc1"})
            assert not spark_containers(cluster.workers["pc2"])
            cluster.pilake("worker", "resume", "pc2")
            first.wait("collect", BOTH)  # It joins a job that is under way.
            cluster.pilake("worker", "drain", "pc2")
            assert not spark_containers(cluster.workers["pc2"])
            runs["second"] = cluster.airflow.trigger("second")
        finally:
            cluster.pilake("worker", "resume", "pc2")

        def both_have_asked():
            """Either each job has one PC, or pc2 lends again and its own job waits."""
            return second.seen or cluster.airflow.tasks("second", runs["second"])["gold.second"]["state"] == WAITING

        wait_for(both_have_asked, "the second job", PATIENCE, 1)
        first.open()
        second.open()
        for name, run in runs.items():
            cluster.airflow.finish(name, run, PATIENCE)
            assert_right(cluster, name)
    assert_nothing_is_left(cluster)
