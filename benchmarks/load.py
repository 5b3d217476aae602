"""The load test: python -m benchmarks.load [--sizes MB ...] [--runs 5]

CSV files of made-up people are loaded into bronze through Airflow's REST API, on a test cluster with the master's
memory limits on. It needs root, Docker, and twice the largest size in free disk.
"""

import argparse
import io
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.load_chart import draw
from benchmarks.measure import target
from tests.support.cluster import Cluster
from tests.support.cluster_usage import held_mib, oom_kills
from tests.support.tools import ROOT

SIZES = (1, 10, 100, 1000, 2000, 10_000)
STUDY = {1: 3.1, 10: 7.1, 100: 40.7, 1000: 320.2}  # seconds; Melo, UFLA, 2021
BLOCK_ROWS = 200_000  # larger than a row group, so that repeating it does not help compression
PIPELINE = "retries: 0\nbronze:\n  people: {source: file, path: data/people.csv, mode: append}\n"
FIRST = "Ana João Maria José Luíza Pedro Cecília Mateus Helena André Lívia Caio Beatriz Otávio Rita Davi"
LAST = "Silva Santos Oliveira Souza Lima Araújo Gonçalves Ribeiro Carvalho Conceição Moura Barros Melo Nunes"
CITIES = "Lavras Recife Belém Maceió Goiânia Niterói Londrina Teresina Vitória Cuiabá Natal Manaus"


@dataclass
class Result:
    succeeded: bool
    seconds: float
    master_mib: float
    worker_mib: float


@cache
def block():
    chance = np.random.default_rng(1)

    def numbers(low, high):
        return pa.array(chance.integers(low, high, BLOCK_ROWS))

    def words(text):
        return pa.array(text.split()).take(numbers(0, len(text.split())))

    def joined(*parts):
        return pc.binary_join_element_wise(*(p if isinstance(p, str) else p.cast(pa.string()) for p in parts), "")

    first, last = words(FIRST), words(LAST)
    people = {
        "id": numbers(1, 10**9),
        "name": joined(first, " ", words(LAST), " ", last),
        "email": joined(pc.utf8_lower(first), ".", pc.utf8_lower(last), numbers(1, 9999), "@example.com"),
        "address": joined("Rua ", words(FIRST), " ", words(LAST), ", ", numbers(1, 3000)),
        "city": words(CITIES),
        "phone": joined("(", numbers(11, 99), ") 9", numbers(1000, 9999), "-", numbers(1000, 9999)),
        "born": numbers(-9000, 13000).cast(pa.int32()).cast(pa.date32()),
        "company": joined(words(LAST), " e ", words(LAST), " Ltda."),
        "balance": joined(numbers(0, 99999), ".", numbers(10, 99)),
        "seen_at": numbers(1_600_000_000, 1_780_000_000).cast(pa.timestamp("s")),
    }
    pyarrow.csv.write_csv(pa.table(people), text := io.BytesIO())
    return text.getvalue().partition(b"\n")[::2]


def write_people(path, megabytes):
    """Gives the number of rows."""
    header, body = block()
    repeats, rest = divmod(megabytes * 10**6, len(body))
    tail = body[: body.rfind(b"\n", 0, rest) + 1]
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.writelines([header, b"\n", *[body] * repeats, tail])
    return repeats * BLOCK_ROWS + tail.count(b"\n")


def through_airflow(cluster, rows):
    """The time is from the request to the end of the run, as Airflow records it."""
    master = worker = 0
    cluster.airflow.pause("people", False)
    began = time.time()
    run = cluster.airflow.call("POST", "/dags/people/dagRuns", json={"logical_date": None})["dag_run_id"]
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(cluster.airflow.wait, "people", run, 7200)
        while not waiting.done():
            master, worker = max(master, held_mib(cluster.master)), max(worker, held_mib(cluster.workers["pc"]))
            time.sleep(0.2)
    ended = datetime.fromisoformat(cluster.airflow.call("GET", f"/dags/people/dagRuns/{run}")["end_date"])
    succeeded = waiting.result() == "success" and take_rows(cluster) == rows
    if not succeeded:
        print(cluster.airflow.log("people", run, "bronze.people")[-2000:])
    return Result(succeeded, ended.timestamp() - began, master, worker)


def directly(cluster, rows):
    """`pilake run` in the worker's container: the same code, input and MinIO, without Airflow."""
    began = time.monotonic()
    cluster.on_worker("pc", "pilake", "run", "people")
    seconds = time.monotonic() - began
    assert take_rows(cluster) == rows
    return seconds


def take_rows(cluster):
    """Count the loaded rows, and give the disk back."""
    rows = cluster.sql("SELECT count(*) AS n FROM bronze.people")[0]["n"]
    cluster.pilake("drop", "bronze.people", "--yes")
    return rows


def deaths(host):
    return oom_kills(host) + sum(container["RestartCount"] for container in host.containers())


def one_size(cluster, megabytes, runs):
    path = cluster.root / "data" / "people.csv"
    rows = write_people(path, megabytes)
    cluster.pilake("upload", path)
    path.unlink()
    results, direct = [], []
    for _ in range(runs):
        results.append(through_airflow(cluster, rows))
        if megabytes == 1000:  # in turns, so that both meet the same noise
            direct.append(directly(cluster, rows))
    cluster.pilake("upload", "--remove", "data/people.csv", "--yes")
    seconds = [result.seconds for result in results]
    print(
        f"| {megabytes:,} | {rows:,} | {sum(r.succeeded for r in results)}/{runs} "
        f"| {statistics.median(seconds):.1f} ({min(seconds):.1f}-{max(seconds):.1f}) | {STUDY.get(megabytes, '')} "
        f"| {max(r.master_mib for r in results):.0f} | {max(r.worker_mib for r in results):.0f} |",
        flush=True,
    )
    return results, direct


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, metavar="MB")
    parser.add_argument("--runs", type=int, default=5, help="for each size up to 2 GB; larger ones run once")
    options = parser.parse_args()
    results, direct = {}, []
    with Cluster() as cluster:
        cluster.write("dags/pipelines/people.yml", PIPELINE)
        cluster.start()
        cluster.join("pc", "--no-build")
        cluster.airflow.pause("pilake_upkeep")
        print("| MB | Rows | Succeeded | Median s (range) | Study s | Master MiB | Worker MiB |\n" + "|---" * 7 + "|")
        for size in options.sizes:
            results[size], times = one_size(cluster, size, options.runs if size <= 2000 else 1)
            direct += times
        kills = deaths(cluster.master) + deaths(cluster.workers["pc"])

    seconds = {size: statistics.median(r.seconds for r in runs) for size, runs in results.items()}
    master = {size: max(r.master_mib for r in runs) for size, runs in results.items()}
    worker = {size: max(r.worker_mib for r in runs) for size, runs in results.items()}
    met = [
        target("failed loads", sum(not r.succeeded for runs in results.values() for r in runs), at_most=0),
        target("OOM kills and restarts", kills, at_most=0),
    ]
    if direct:
        print("Direct runs at 1 GB:", ", ".join(f"{value:.1f} s" for value in direct))
        met.append(target("DAG run / direct run at 1 GB", seconds[1000] / statistics.median(direct), at_most=1.5))
    if {1000, 10_000} <= set(results):
        met.append(target("master's peak at 10 GB / at 1 GB", master[10_000] / master[1000], at_most=1.1))
    if tuple(options.sizes) == SIZES:
        times = {"Pilake": seconds, "the study, on other hardware": STUDY}
        (ROOT / "docs/images").mkdir(exist_ok=True)
        (ROOT / "docs/images/load.svg").write_text(draw(times, {"master": master, "worker": worker}))
    return int(not all(met))


if __name__ == "__main__":
    raise SystemExit(main())
