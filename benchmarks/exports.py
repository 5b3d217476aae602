"""An export to PostgreSQL against a bare ADBC ingest of the same Delta table, and the cost of each kind of file.

python -m benchmarks.exports [--rows 1000000] [--only postgres|files]

Each figure is a whole process. The server's CPU time is measured apart, since an export asks more of it than an ingest.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import psutil
import psycopg

from benchmarks.measure import PILAKE, measure, target
from tests.support.project import Project
from tests.support.servers import postgres_server
from tests.support.tools import wait_for

MEMORY_MIB = 600
TRIES = 3  # of the short runs; the cheapest counts, for Pilake and the bare script alike

SALES = """
SELECT g AS id, 'Cliente ' || md5(g::text) AS name, 'user' || g || '@example.com' AS email,
    lpad((g * 7919 % 99999999999)::text, 11, '0') AS code, 'São José ' || g % 5570 AS city, (g % 97)::int AS quantity,
    (g * 31 % 1000000 / 100.0)::decimal(12, 2) AS total, g % 3 = 0 AS paid,
    date '1960-01-01' + (g % 20000)::int AS born, to_timestamp(1704067200 + g) AS updated_at
FROM range({rows}) t(g)
"""

# The driver would import pandas and Polars only because they are installed, which would flatter Pilake.
BARE = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in ("pandas", "polars"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
import adbc_driver_postgresql.dbapi as adbc, deltalake
rows = deltalake.DeltaTable(sys.argv[2]).to_pyarrow_dataset().scanner().to_reader()
with adbc.connect(sys.argv[1]) as connection, connection.cursor() as cursor:
    cursor.adbc_ingest("bare", rows, mode="replace")
    connection.commit()
"""


def workspace(folder, rows, url=""):
    project = Project(folder)
    exports = {kind: {"from": "gold.sales", "path": f"sales.{kind}"} for kind in ("parquet", "csv", "xlsx")}
    exports["sales"] = {"from": "gold.sales", "connection": "db"}
    project.pipeline("p", {"gold": {"sales": {"sql": SALES.format(rows=rows)}}, "exports": exports})
    project.settings({"AIRFLOW_CONN_DB": url})
    project.run("gold.sales")
    return project


class Database:
    def __init__(self, server, client):
        self.client, self._postmaster = client, psutil.Process(server.process.pid)
        for setting in ("autovacuum = off", "max_wal_size = '8GB'"):  # Neither then starts work in the middle of a run.
            client.execute(f"ALTER SYSTEM SET {setting}")
        client.execute("SELECT pg_reload_conf()")

    def cost(self, command, project, table, rows):
        """The command's cost, and the CPU seconds of the server's processes that served it."""
        processes, before = len(self._postmaster.children()), self._served()
        cost = measure(command, cwd=project.root)
        wait_for(lambda: len(self._postmaster.children()) <= processes, "the session to end")
        served = self._served() - before
        if self.client.execute(f"SELECT count(*) FROM {table}").fetchone() != (rows,):
            raise RuntimeError(f"{table} does not have {rows} rows")
        return cost, served

    def _served(self):
        times = self._postmaster.cpu_times()
        return times.children_user + times.children_system


def postgres(folder, rows):
    export = [*PILAKE, "run", "exports.sales", "--force"]
    with postgres_server() as server, psycopg.connect(server.url, autocommit=True) as client:
        db, project = Database(server, client), workspace(folder / "one", rows, server.url)
        bare = [sys.executable, "-c", BARE, server.url, project.lake.uri("gold.sales")]
        found = {"A bare ingest": [], "A first export": [], "An export that replaces as many rows": []}
        for _ in range(TRIES):
            runs = zip(found.values(), (bare, export, export), ("bare", "sales", "sales"), strict=True)
            for costs, command, table in runs:
                costs.append(db.cost(command, project, table, rows))
            client.execute("DROP TABLE bare, sales")
        best = {label: min(costs, key=lambda pair: pair[0].cpu + pair[1]) for label, costs in found.items()}
        larger = workspace(folder / "ten", rows * 10, server.url)
        best["Ten times the rows"] = db.cost(export, larger, "sales", rows * 10)
    for label, (cost, served) in best.items():
        print(f"{label}: {cost}; the server, {served:.1f} CPU-s", flush=True)
    (theirs, their_server), (first, first_server), (later, later_server), (large, _) = best.values()
    whole = theirs.cpu + their_server
    return [
        target("A first export / the ingest, CPU of the client", first.cpu / theirs.cpu, at_most=1.3),
        target("A first export / the ingest, CPU with the server", (first.cpu + first_server) / whole, at_most=1.3),
        target("A later export / the ingest, CPU with the server", (later.cpu + later_server) / whole, at_most=1.3),
        target("MiB at ten times the rows", large.peak_mib, at_most=MEMORY_MIB),
    ]


def files(folder, rows):
    project, peaks = workspace(folder / "files", rows), []
    for kind in ("parquet", "csv", "xlsx"):
        cost = measure([*PILAKE, "run", f"exports.{kind}"], cwd=project.root)
        print(f"{kind}: {cost}, a file of {(project.root / f'sales.{kind}').stat().st_size >> 20} MiB", flush=True)
        peaks.append(cost.peak_mib)
    return [target("MiB of the costliest file", max(peaks), at_most=MEMORY_MIB)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", choices=["postgres", "files"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        met = postgres(Path(folder), options.rows) if options.only != "files" else []
        met += files(Path(folder), options.rows) if options.only != "postgres" else []
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
