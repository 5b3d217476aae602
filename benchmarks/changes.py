"""What a small read or write costs in a large keyed table on MinIO: python -m benchmarks.changes [--rows N]"""

import argparse
import sys
import tempfile
from datetime import date, timedelta
from statistics import median

import duckdb

from benchmarks.measure import PILAKE, measure, target
from benchmarks.spark import relay
from tests.support.project import Project
from tests.support.servers import minio_server

DAYS, FIRST, ROUNDS = 1000, date(2024, 1, 1), 3
PIPELINE = """
bronze:
  orders: {source: file, path: in/*.parquet, mode: incremental, key: [id]}
silver:
  orders:
    sql: SELECT id, day, paid_at, customer, total, status, note, edition FROM bronze.orders
    incremental: true
    write: upsert
    key: [id]
"""


def write_orders(project, edition, ids, rows):
    """Ids and days rise together, as they do where orders are numbered as they come."""
    day = f"DATE '{FIRST}' + (id * {DAYS} // {rows})::INT"
    path = project.write(f"in/{edition}.parquet", b"")
    duckdb.sql(f"""
        SELECT id, {day} AS day, {day} + to_seconds(hash(id) % 86400) AS paid_at,
            (hash(id, 1) % 200000)::BIGINT AS customer, (hash(id, 2) % 100000 / 100)::DECIMAL(9, 2) AS total,
            ['new', 'paid', 'sent'][1 + id % 3] AS status, md5(id::VARCHAR)[:18] AS note, {edition} AS edition
        FROM {ids} t(id)""").write_parquet(str(path))


def read_share(project, port, table, condition, expected):
    """All that passes between the command and MinIO, in either direction, over the table's size."""
    query = f"SELECT * FROM {table} WHERE {condition}"
    assert project.arrow(query).num_rows == expected
    with relay(port) as (address, sizes):
        cost = measure([*PILAKE, "sql", query, "--format", "csv"], project.root, {"AWS_ENDPOINT_URL": address})
    print(f"{query}: {sum(sizes) / 1e6:.1f} MB read, {cost}", flush=True)
    return sum(sizes) / project.lake.require(table).size


def written_share(project, label, edition, ids, rows):
    """Every new object of the silver table, its log and state included, over the table's size."""
    write_orders(project, edition, ids, rows)
    before = {entry.key for entry in project.lake.store.entries("02_silver")}
    cost = measure([*PILAKE, "run", "p"], project.root)
    written = sum(entry.size for entry in project.lake.store.entries("02_silver") if entry.key not in before)
    assert project.rows(f"SELECT count(*), count_if(edition = {edition}) FROM silver.orders") == [(rows, 100)]
    print(f"An upsert of {label}: {written / 1e6:.1f} MB written, {cost}", flush=True)
    return written / project.lake.require("silver.orders").size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder, minio_server() as minio:
        project = Project(folder)
        project.settings(minio.new_lake())
        project.pipeline("p", PIPELINE)
        write_orders(project, 0, f"range({rows})", rows)
        print(f"The first run: {measure([*PILAKE, 'run', 'p'], folder)}")
        for table in map(project.lake.require, ("bronze.orders", "silver.orders")):
            print(f"{table.name}: {table.size / 1e6:.0f} MB in {len(table.files)} files", flush=True)
        turns = range(1, ROUNDS + 1)
        # Each round takes the hundred ids before the last round's, which would be in a tiny file of their own by then.
        newest = [
            written_share(project, "the newest 100 ids", n, f"range({rows - 100 * n}, {rows - 100 * (n - 1)})", rows)
            for n in turns
        ]
        ids = [read_share(project, minio.port, "silver.orders", f"id = {rows * n // 4}", 1) for n in turns]
        days = [FIRST + timedelta(days=DAYS * n // 4) for n in turns]
        dates = [read_share(project, minio.port, "bronze.orders", f"day = '{day}'", rows // DAYS) for day in days]
        scattered = written_share(project, "100 scattered ids", ROUNDS + 1, f"range(0, {rows}, {rows // 100})", rows)
        print(f"That is {scattered:.2f} of the table.")
        return [
            target("One id from silver, as a share of the table", median(ids), at_most=0.15),
            target("One date from keyed bronze, as a share of the table", median(dates), at_most=0.15),
            target("An upsert of the newest 100 ids, as a share of the table", median(newest), at_most=0.1),
        ]


if __name__ == "__main__":
    sys.exit(not all(main()))
