"""The master's memory, idle CPU and disk writes, beside a stock set-up's.

Both run in containers of the same images on a real Docker engine, with the same worker, and do the same work:
a deployment, runs and the reading of a log. Stock is Airflow's three commands in three containers, with
the default settings of Airflow (its example DAGs off), PostgreSQL, Redis and MinIO, and no memory limits.

    python -m benchmarks.master [IDLE_SECONDS] [--only examples|many|slow]...
"""

import argparse
import json
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

import psutil
import yaml

from benchmarks.measure import target
from tests.support.cluster import Cluster
from tests.support.cluster_usage import group, memory_mib, oom_kills, processes
from tests.support.tools import wait_for

EXAMPLES = ("shop",)
MANY = 50
SETTLING_SECONDS = 15
SCENARIOS = ("examples", "many", "slow")
# What makes Airflow work on this cluster, and notice a deployment soon. The rest is left at Airflow's default.
STOCK_CFG = """
[core]
executor = CeleryExecutor
load_examples = False
plugins_folder = /opt/pilake/plugins
simple_auth_manager_users = admin:admin
simple_auth_manager_passwords_file = /var/lib/pilake/passwords.json
[dag_processor]
dag_bundle_config_list = [{"name": "pilake", "classpath": "pilake.airflow.bundle.DeployedCode", "kwargs": {}}]
refresh_interval = 15
[logging]
base_log_folder = /var/lib/pilake/logs
"""
# The worker needs the gateway, which therefore runs beside the stock scheduler too, as threads.
STOCK_SCHEDULER = """
import sys
from airflow.__main__ import main
from pilake.airflow.master import watch
watch.start()
sys.argv = ["airflow", "scheduler", "--skip-serve-logs"]
main()
"""
# The worker puts its key in the address of the tasks' API.
STOCK_SERVER = """
import sys
from airflow.__main__ import main
from pilake.airflow.master import access
access.admit_only_workers()
sys.argv = ["airflow", "api-server"]
main()
"""
# And `pilake master deploy` needs the DAG processor to say when it has read the code.
STOCK_PROCESSOR = """
import sys
from airflow.__main__ import main
from airflow.cli.commands import dag_processor_command
from pilake.airflow.master.processor import DeploymentProcessor
dag_processor_command.DagFileProcessorManager = DeploymentProcessor
sys.argv = ["airflow", "dag-processor"]
main()
"""


def switch_to_stock(cluster):
    services = yaml.safe_load((cluster.root / "docker-compose.master.yml").read_text())["services"]
    for service in services.values():
        del service["mem_limit"], service["memswap_limit"]
    services["postgres"] |= {"command": "postgres", "environment": {}}
    services["redis"]["command"] = "redis --dir /data"
    for name in ("MINIO_BROWSER", "MINIO_SCANNER_SPEED", "MINIO_API_REQUESTS_MAX", "GOMEMLIMIT", "GOGC"):
        del services["minio"]["environment"][name]
    airflow = services.pop("airflow")
    del airflow["environment"]["MALLOC_ARENA_MAX"], airflow["environment"]["AIRFLOW__LOGGING__LOGGING_LEVEL"]
    airflow["environment"]["AIRFLOW_CONFIG"] = "/var/lib/pilake/stock.cfg"
    services["airflow"] = {**airflow, "command": ["python", "-c", STOCK_SERVER]}
    del airflow["healthcheck"]
    services["scheduler"] = {**airflow, "command": ["python", "-c", STOCK_SCHEDULER]}
    services["dag-processor"] = {**airflow, "command": ["python", "-c", STOCK_PROCESSOR]}
    cluster.write("master-data/airflow/stock.cfg", STOCK_CFG)
    login = {"admin": cluster.settings["PILAKE_MASTER_ADMIN_PASSWORD"]}
    cluster.write("master-data/airflow/passwords.json", json.dumps(login))
    (cluster.root / "master-data/airflow/passwords.json").chmod(0o666)
    stock = {"name": "pilake-master", "services": services, "volumes": {"postgres-socket": None}}
    cluster.write("docker-compose.master.yml", yaml.safe_dump(stock))
    cluster.master.compose("-f", cluster.root / "docker-compose.master.yml", "up", "--detach")


@contextmanager
def peak_of(host):
    """A list whose largest item, after the block, is the peak of the host's containers in MiB."""
    samples, done = [memory_mib(host)], threading.Event()

    def sample():
        while not done.wait(0.5):
            samples.append(memory_mib(host))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def counters(host):
    """CPU seconds and bytes written by the host's containers so far."""
    if (usage := group(host, "cpuacct") / "cpuacct.usage").exists():
        cpu = int(usage.read_text()) / 1e9
    else:
        cpu = int(usage.with_name("cpu.stat").read_text().split()[1]) / 1e6
    written = 0
    for pid in processes(host):
        with suppress(psutil.Error):  # the figure of a process includes its children that have ended
            written += psutil.Process(pid).io_counters().write_bytes
    return cpu, written


def hold_to(host, cores):
    """Limit all the host's containers together. None lifts the limit."""
    folder = group(host, "cpu")
    if (folder / "cpu.max").exists():
        (folder / "cpu.max").write_text(f"{int(cores * 100_000) if cores else 'max'} 100000")
    else:
        (folder / "cpu.cfs_quota_us").write_text(str(int(cores * 100_000) if cores else -1))


@dataclass(frozen=True)
class Figures:
    peak_mib: float
    idle_cpu: float  # seconds a minute
    start_seconds: float  # from a trigger on the idle master to the start of the run's first task


def seconds_to_start(airflow, pipeline):
    asked = time.time()
    starts = [task["start_date"] for task in airflow.run(pipeline).values() if task["start_date"]]
    return min(datetime.fromisoformat(start).timestamp() for start in starts) - asked


def measure(cluster, label, pipelines, idle_seconds, files=None):
    airflow, host = cluster.airflow, cluster.master
    with peak_of(host) as samples:
        cluster.deploy({"dags/.round": label, **(files or {})})  # a change, so that every file is parsed again
        start = time.monotonic()
        runs = {name: airflow.trigger(name) for name in pipelines}
        for name, run in runs.items():
            task = next(iter(airflow.finish(name, run, 1800)))
        seconds = time.monotonic() - start
        assert "Filling up" in airflow.log(name, run, task)
    time.sleep(SETTLING_SECONDS)
    before = counters(host)
    time.sleep(idle_seconds)
    cpu, written = ((after - first) * 60 / idle_seconds for first, after in zip(before, counters(host), strict=True))
    samples.append(memory_mib(host))
    waited = seconds_to_start(airflow, pipelines[-1])
    print(
        f"{label}: peak {max(samples):.0f} MiB, runs {seconds:.0f} s, {oom_kills(host)} OOM kills; idle "
        f"{samples[-1]:.0f} MiB, {cpu:.1f} CPU-s and {written / 1e6:.2f} MB written a minute; "
        f"a trigger then starts in {waited:.1f} s",
        flush=True,
    )
    return Figures(max(samples), cpu, waited)


def many_pipelines():
    text = "bronze:\n  many_{0}: {{source: file, path: examples/shop/stores.csv}}\n"
    text += "silver:\n  many_{0}: {{sql: SELECT * FROM bronze.many_{0}}}\n"
    text += "gold:\n  many_{0}: {{sql: SELECT count(*) AS n FROM silver.many_{0}}}\n"
    return {f"dags/pipelines/many_{n}.yml": text.format(n) for n in range(MANY)}


def measure_all(cluster, label, scenarios, idle_seconds):
    found, many, some = {}, many_pipelines(), ("many_0", f"many_{MANY - 1}")
    if "examples" in scenarios:
        found["examples"] = measure(cluster, label, EXAMPLES, idle_seconds)
    if "many" in scenarios:
        found["many"] = measure(cluster, f"{label}, {MANY} more pipelines", some, idle_seconds, many)
    if "slow" in scenarios:
        hold_to(cluster.master, 0.25)
        found["slow"] = measure(cluster, f"{label}, {MANY} more, a quarter of a core", some, idle_seconds, many)
        hold_to(cluster.master, None)
    return found


def main(idle_seconds, scenarios):
    peers = {name: "many" if name == "slow" else name for name in scenarios}  # Stock is never held back.
    with Cluster() as cluster:
        (cluster.root / "dags/pilake_upkeep.py").unlink()  # nothing may start by itself while the master is idle
        shop = (cluster.root / "dags/pipelines/shop.yml").read_text()
        cluster.write("dags/pipelines/shop.yml", shop.replace("\nschedule:", "\n#"))
        cluster.start()
        cluster.join("pc", "--slots 3 --no-build")
        ours = measure_all(cluster, "Pilake", scenarios, idle_seconds)
        met = [target("OOM kills", oom_kills(cluster.master), at_most=0)]

        for path in many_pipelines():
            (cluster.root / path).unlink(missing_ok=True)
        cluster.deploy()
        switch_to_stock(cluster)
        wait_for(lambda: not cluster.pilake("master", "deploy", check=False).returncode, "stock Airflow", 600, 2)
        stock = measure_all(cluster, "Stock", set(peers.values()), idle_seconds)
    for name, found in ours.items():
        met += [
            target(f"{name}: peak, against stock", found.peak_mib / stock[peers[name]].peak_mib, at_most=0.75),
            target(f"{name}: idle CPU, against stock", found.idle_cpu / stock[peers[name]].idle_cpu, at_most=0.4),
            target(f"{name}: seconds until a trigger starts", found.start_seconds, at_most=15),
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("idle_seconds", nargs="?", type=int, default=60)
    parser.add_argument("--only", action="append", choices=SCENARIOS)
    options = parser.parse_args()
    sys.exit(main(options.idle_seconds, options.only or SCENARIOS))
