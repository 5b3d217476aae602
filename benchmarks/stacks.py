"""Stacks on demand, on a test cluster with one worker: `python -m benchmarks.stacks`. It needs root and Docker.

Memory is that of all the worker's containers during the price tracker, against the same with its stacks left up.
Time is `pilake stack up`, start-up of Python included, against a bare `docker compose up --wait` of the same file.
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measure import target
from tests.support.cluster import Cluster
from tests.support.cluster_usage import held_mib

WORKER = "pc1"
STACKS = ("ingestion", "shop", "spark")
BARE_SECRETS = ("STAGING_PASSWORD", "MONGO_EXPRESS_PASSWORD", "MONGO_EXPRESS_SESSION_KEY", "SPARK_SECRET")


def one_run(cluster, host):
    """Peak MiB during a run, MiB 20 s after it, and its seconds."""
    peak, began = 0, time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(cluster.airflow.run, "price_tracker", timeout=1800)
        while not run.done():
            peak = max(peak, held_mib(host))
            time.sleep(0.2)
        run.result()
    seconds = time.monotonic() - began
    time.sleep(20)
    return peak, held_mib(host), seconds


def start_times(cluster, stack, rounds):
    """Median seconds for each way to start a stack. They take turns, after a round that makes the volumes."""
    variables = [f"{name}=benchmark" for name in BARE_SECRETS]
    bare = [
        "env",
        *variables,
        "docker",
        "compose",
        "-p",
        "bare",
        "-f",
        f"/var/lib/pilake/workspace/stacks/{stack}/docker-compose.yml",
    ]
    ways = {"bare": ([*bare, "up", "--wait", "--no-build"], [*bare, "down"])}
    for way, prefix in {"Compose": ["env", "PILAKE_PORTAINER_URL="], "Portainer's stand-in": []}.items():
        ways[way] = tuple([*prefix, "pilake", "stack", verb, stack] for verb in ("up", "down"))
    seconds = {way: [] for way in ways}
    for _ in range(rounds + 1):
        for way, (up, down) in ways.items():
            began = time.perf_counter()
            cluster.on_worker(WORKER, *up)
            seconds[way].append(time.perf_counter() - began)
            cluster.on_worker(WORKER, *down)
    for way, values in seconds.items():
        print(f"{stack}, {way}: {', '.join(f'{value:.1f}' for value in values[1:])} s")
    return {way: statistics.median(values[1:]) for way, values in seconds.items()}


def compare_memory(cluster):
    host = cluster.workers[WORKER]
    figures = {"on demand": one_run(cluster, host)}
    for stack in STACKS:
        cluster.on_worker(WORKER, "pilake", "stack", "up", stack)
    figures["left up"] = one_run(cluster, host)
    for stack in STACKS:
        cluster.on_worker(WORKER, "pilake", "stack", "down", stack)
    for label, (peak, resting, seconds) in figures.items():
        print(f"{label}: peak {peak:.0f} MiB, resting {resting:.0f} MiB, run {seconds:.0f} s", flush=True)
    for index, label in enumerate(("peak", "resting")):
        print(f"{label}, on demand / left up: {figures['on demand'][index] / figures['left up'][index]:.2f}")


def compare_times(cluster, rounds):
    for stack in ("ingestion", "spark"):
        times = start_times(cluster, stack, rounds)
        for way in list(times)[1:]:
            target(f"{stack} through {way} / bare compose up --wait", times[way] / times["bare"], at_most=1.2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["memory", "time"])
    options = parser.parse_args()
    with Cluster() as cluster:
        cluster.start()
        cluster.join(WORKER)
        if options.only != "time":
            compare_memory(cluster)
        if options.only != "memory":
            compare_times(cluster, options.rounds)


if __name__ == "__main__":
    main()
