"""A year of small loads: python -m benchmarks.small_loads [--loads 2000] [--minio]

One lake takes the rows in many loads, with upkeep between, and another takes them at once. Then both take further
loads and answer a query, in turns. Each upkeep keeps the versions since the one before: the default week.
"""

import argparse
import sqlite3
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path

from benchmarks.measure import PILAKE, measure, target
from pilake.upkeep.maintain import maintain
from tests.support.project import Project
from tests.support.servers import minio_server

ROWS = 100  # in a load
UPKEEP_EVERY = 42  # loads: a week of them, at one every four hours
TURNS = 6
QUERY = "SELECT store, count(*), sum(total) FROM bronze.sales GROUP BY 1 ORDER BY 1"
PIPELINE = """
bronze:
  sales: {source: sql, connection: shop, table: sales, mode: incremental, cursor: id}
"""


def add_sales(database, load):
    rows = [(n, n % 17, n * 7 % 1000, f"sale {n}") for n in range(load * ROWS, (load + 1) * ROWS)]
    with database:
        database.executemany("INSERT INTO sales VALUES (?, ?, ?, ?)", rows)


def seconds(work):
    """CPU and wall seconds in this process."""
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    return time.process_time() - cpu, time.perf_counter() - wall


def as_command(project, *arguments):
    cost = measure([*PILAKE, *arguments], cwd=project.root)
    return cost.cpu, cost.wall


def upkeep(project, since):
    week = timedelta(seconds=time.time() - since)
    assert not [done.error for done in maintain(project.workspace, week) if done.error]


def compare(label, many, once):
    """Each is a list of (CPU, wall). The target is on CPU, which other work on the machine disturbs least."""
    (cpu, wall), (base_cpu, base_wall) = (map(statistics.median, zip(*costs, strict=True)) for costs in (many, once))
    print(f"{label}: {cpu:.3f} against {base_cpu:.3f} CPU-s, {wall:.3f} against {base_wall:.3f} s")
    return target(label, cpu / base_cpu, at_most=1.5)


def run(many, once, database, loads):
    since = time.time()
    for load in range(loads):
        add_sales(database, load)
        many.run("shop")
        if (load + 1) % UPKEEP_EVERY == 0 or load + 1 == loads:
            upkeep(many, since)
            since = time.time()
    once.run("shop")
    table = many.lake.require("bronze.sales")
    print(f"{table.state.load_id} loads left {table.rows:,} rows in {len(table.files)} data file(s)")

    costs = {}
    ways = {
        "as a command": (lambda p: as_command(p, "run", "shop"), lambda p: as_command(p, "sql", QUERY)),
        "without start-up": (lambda p: seconds(lambda: p.run("shop")), lambda p: seconds(lambda: p.rows(QUERY))),
    }
    for turn, (way, (load, query)) in enumerate([*ways.items()] * TURNS):
        add_sales(database, loads + turn)
        for project in (many, once):
            costs.setdefault(f"a load, {way}", {}).setdefault(project, []).append(load(project))
            costs.setdefault(f"a query, {way}", {}).setdefault(project, []).append(query(project))
    assert many.rows(QUERY) == once.rows(QUERY)
    assert many.rows("SELECT count(DISTINCT id) FROM bronze.sales") == [((loads + 2 * TURNS) * ROWS,)]
    return [compare(label, each[many], each[once]) for label, each in costs.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", type=int, default=2000)
    parser.add_argument("--minio", action="store_true", help="keep the lakes on MinIO, not in folders")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pilake-small-")))
        minio = stack.enter_context(minio_server()) if options.minio else None
        database = stack.enter_context(closing(sqlite3.connect(folder / "shop.db")))
        database.execute("CREATE TABLE sales (id INTEGER PRIMARY KEY, store INTEGER, total INTEGER, note TEXT)")
        many, once = Project(folder / "many"), Project(folder / "once")
        for project in (many, once):
            project.pipeline("shop", PIPELINE)
            project.settings(
                {"AIRFLOW_CONN_SHOP": f"sqlite:///{folder}/shop.db", **(minio.new_lake() if minio else {})}
            )
        return int(not all(run(many, once, database, options.loads)))


if __name__ == "__main__":
    raise SystemExit(main())
