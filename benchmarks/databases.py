"""PostgreSQL against dlt, `deletes: detect` against a full load, and MongoDB against a bare pymongo-to-Arrow loop.

python -m benchmarks.databases [--rows 1000000] [--only postgres|deletes|mongodb]

Each figure is a whole process that writes to a local folder. The servers' own CPU time is not counted.
"""

import argparse
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import bson
import psycopg
import pyarrow.parquet as pq
import pymongo
import yaml

from benchmarks.measure import PILAKE, measure, peer_python, target
from pilake import open as open_project
from tests.support.servers import mongodb_server, postgres_server

MEMORY_MIB = 600
TRIES = 3  # of the short runs; the cheapest counts, for Pilake and its peers alike

SALES = """
CREATE UNLOGGED TABLE {table} AS SELECT
    g::bigint AS id, 'Cliente ' || md5(g::text) AS name, 'user' || g || '@example.com' AS email,
    lpad((g::bigint * 7919 % 99999999999)::text, 11, '0') AS cpf, 'São José ' || g % 5570 AS city,
    (g % 97)::int AS quantity, (g::bigint * 31 % 1000000 / 100.0)::numeric(12, 2) AS total, g % 3 = 0 AS paid,
    date '1960-01-01' + g % 20000 AS born, timestamptz '2024-01-01 00:00Z' + g * interval '1 second' AS updated_at
FROM generate_series(1, {rows}) g
"""

DLT = """
import sys, dlt
from dlt.sources.sql_database import sql_table
url, folder, backend = sys.argv[1:]
lake = dlt.destinations.filesystem(folder + "/lake")
pipeline = dlt.pipeline("sales", pipelines_dir=folder + "/work", destination=lake)
options = {"backend_kwargs": {"conn": url}} if backend == "connectorx" else {}
table = sql_table(url.replace("postgresql:", "postgresql+psycopg2:"), "sales", backend=backend, **options)
pipeline.run(table, loader_file_format="parquet")
"""

BARE_MONGODB = """
import itertools, sys, pyarrow as pa, pyarrow.parquet as pq, pymongo
url, folder = sys.argv[1:]
cursor, writer = pymongo.MongoClient(url).shop.orders.find(batch_size=10_000), None
while documents := list(itertools.islice(cursor, 10_000)):
    for document in documents:
        document["_id"] = str(document["_id"])
    table = pa.Table.from_pylist(documents, schema=writer and writer.schema)
    writer = writer or pq.ParquetWriter(folder + "/orders.parquet", table.schema)
    writer.write_table(table)
writer.close()
"""


def run(label, rows, command, tries=1):
    """The cheapest run of `command(folder)`, which must leave this many rows in Parquet files."""
    costs = []
    for _ in range(tries):
        with tempfile.TemporaryDirectory() as name:
            costs.append(measure(command(Path(name)), cwd=name))
            files = [path for path in Path(name).rglob("*.parquet") if not {"work", "_delta_log"} & set(path.parts)]
            written = sum(pq.read_metadata(path).num_rows for path in files if "_dlt" not in path.parent.name)
            if written != rows:
                raise RuntimeError(f"{label} wrote {written} rows of {rows}")
    cost = min(costs, key=lambda cost: cost.cpu)
    print(f"{label}, {rows:,} rows: {cost}", flush=True)
    return cost


def pilake(url, **source):
    def command(folder):
        (folder / "dags/pipelines").mkdir(parents=True, exist_ok=True)
        (folder / "dags/pipelines/shop.yml").write_text(
            yaml.safe_dump({"bronze": {"t": {"connection": "db", **source}}})
        )
        (folder / ".env").write_text(f"AIRFLOW_CONN_DB={url}\n")
        return [*PILAKE, "run", "shop"]

    return command


def postgres(rows):
    python = peer_python("dlt-sql", "dlt[sql_database,parquet]==1.31.0", "connectorx", "psycopg2-binary", "pandas")
    with postgres_server() as server, psycopg.connect(server.url, autocommit=True) as db:

        def dlt(backend, tries=1):
            return run(f"dlt {backend}", rows, lambda folder: [python, "-c", DLT, server.url, folder, backend], tries)

        db.execute(SALES.format(table="sales", rows=rows))
        sales = {"source": "sql", "table": "sales"}
        ours = run("Pilake", rows, pilake(server.url, **sales), TRIES)
        fastest = min(dlt("connectorx", TRIES).cpu, dlt("pyarrow").cpu)
        default = dlt("sqlalchemy")
        incremental = {"mode": "incremental", "cursor": "updated_at"}
        run("Pilake, incremental", rows, pilake(server.url, **sales, **incremental))
        tied = "SELECT id, name, email, cpf, city, total, timestamptz '2024-01-01Z' AS updated_at FROM sales"
        ties = run("Pilake, one cursor value", rows, pilake(server.url, source="sql", query=tied, **incremental))
        db.execute(SALES.format(table="more", rows=rows * 10))
        large = run("Pilake, incremental", rows * 10, pilake(server.url, source="sql", table="more", **incremental))
    return [
        target("dlt's default / Pilake, CPU", default.cpu / ours.cpu, at_least=10),
        target("Pilake / dlt's fastest back end, CPU", ours.cpu / fastest, at_most=1),
        target("MiB with one cursor value", ties.peak_mib, at_most=MEMORY_MIB),
        target("MiB at ten times the rows", large.peak_mib, at_most=MEMORY_MIB),
    ]


def detecting(db, url, table, tries):
    """The cheapest later runs without and with `deletes: detect`. Before each, 0.1% of the rows go and 0.1% change."""
    source = {"source": "sql", "table": table, "mode": "incremental", "cursor": "updated_at", "key": "id"}
    db.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id); CREATE INDEX ON {table} (updated_at); ANALYZE {table}")
    with tempfile.TemporaryDirectory() as name:
        measure(pilake(url, **source)(Path(name)), cwd=name)
        plain, detected = [], []
        for turn in range(tries):
            db.execute(f"DELETE FROM {table} WHERE id % 1000 = {turn}")
            for costs, settings in ((plain, {}), (detected, {"deletes": "detect"})):
                db.execute(f"UPDATE {table} SET quantity = quantity + 1, updated_at = now() WHERE id % 1000 = 999")
                costs.append(measure(pilake(url, **source, **settings)(Path(name)), cwd=name))
        sums = "SELECT count(*), sum(id)::BIGINT, sum(quantity)::BIGINT FROM "
        [ours] = open_project(name).sql(f"{sums} bronze.t").to_arrow().to_pylist()
        if tuple(ours.values()) != db.execute(sums + table).fetchone():
            raise RuntimeError(f"bronze differs from {table}")
    plain, detected = (min(costs, key=lambda cost: cost.cpu) for costs in (plain, detected))
    print(f"A later run of {table}: {plain}; with deletes: detect, {detected}", flush=True)
    return plain, detected


def deletes(rows):
    with postgres_server() as server, psycopg.connect(server.url, autocommit=True) as db:
        db.execute(SALES.format(table="sales", rows=rows))
        full = run("A full load", rows, pilake(server.url, source="sql", table="sales"), TRIES)
        plain, detected = detecting(db, server.url, "sales", TRIES)
        db.execute(SALES.format(table="more", rows=rows * 10))
        _, large = detecting(db, server.url, "more", 1)
    print(f"       A whole run with deletes: detect / a full load, CPU: {detected.cpu / full.cpu:.3g}")
    return [
        target("What deletes: detect adds / a full load, CPU", (detected.cpu - plain.cpu) / full.cpu, at_most=0.5),
        target("MiB with deletes: detect at ten times the rows", large.peak_mib, at_most=MEMORY_MIB),
    ]


def order(number):
    return {
        "_id": bson.ObjectId(),
        "number": number,
        "status": ("paid", "sent", "open")[number % 3],
        "total": number * 31 % 100000 / 100,
        "at": datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=number),
        "customer": {"name": f"Cliente {number * 7919}", "address": {"city": f"São José {number % 5570}", "uf": "SP"}},
        "items": [{"sku": f"P{number * item % 9973}", "quantity": item, "price": item * 9.9} for item in (1, 2)],
    }


def mongodb(rows):
    with mongodb_server() as server, pymongo.MongoClient(server.url) as client:
        for start in range(0, rows, 10_000):
            client.shop.orders.insert_many(map(order, range(start, min(rows, start + 10_000))))
        url = f"{server.url}/shop"
        bare = run("pymongo to Arrow", rows, lambda folder: [sys.executable, "-c", BARE_MONGODB, url, folder], TRIES)
        ours = run("Pilake", rows, pilake(url, source="mongodb", collection="orders"), TRIES)
        client.shop.create_collection("more", viewOn="orders", pipeline=[{"$unionWith": "orders"}] * 9)
        large = run("Pilake", rows * 10, pilake(url, source="mongodb", collection="more"))
    return [
        target("Pilake / the bare loop, CPU", ours.cpu / bare.cpu, at_most=1.5),
        target("MiB at ten times the documents", large.peak_mib, at_most=MEMORY_MIB),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="MongoDB gets half as many documents.")
    parser.add_argument("--only", choices=["postgres", "deletes", "mongodb"])
    options = parser.parse_args()
    met = postgres(options.rows) if options.only in (None, "postgres") else []
    met += deletes(options.rows) if options.only in (None, "deletes") else []
    met += mongodb(options.rows // 2) if options.only in (None, "mongodb") else []
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
