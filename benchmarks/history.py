"""A full load with 1% of its rows changed, into a history table, beside a bare delta-rs merge and dbt's snapshot.

python -m benchmarks.history [--rows 2000000]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.measure import measure, peer_python, target
from tests.support.project import Project

# Changed keys are scattered, so every data file is rewritten. Half the changes are type 2 and half type 1.
ROWS = """
COPY (
    SELECT range AS id, 'Vendedor ' || md5(range::VARCHAR)[:12] AS name,
           'T' || (range % 27 + ({changed} AND range % 200 = 0)::INT) AS territory,
           '+55 ' || (hash(range) % 1000000000 + ({changed} AND range % 200 = 100)::INT) AS phone,
           (hash(range + 1) % 1000000 / 100)::DECIMAL(12, 2) AS pay, DATE '2010-01-01' + (range % 5000)::INT AS hired
    FROM range({rows})
) TO '{path}'
"""
STEP = """
import sys
import pilake
pilake.open(".").run("p", tables=[sys.argv[1]], run_id="bench")
"""
# A plain upsert, which keeps no history. Asking it to update only the rows that differ takes delta-rs over 4 GB.
BARE = """
import os, sys, pyarrow as pa, pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
table = sys.argv[1]
rows = pa.Table.from_batches(pq.ParquetFile(f"{table}.parquet").iter_batches(8192))
if os.path.exists(table):
    merge = DeltaTable(table).merge(rows, "t.id = s.id", "s", "t", streamed_exec=False)
    done = merge.when_matched_update_all().when_not_matched_insert_all().execute()
    assert done["num_target_rows_updated"] == len(rows)
else:
    write_deltalake(table, rows)
"""
DBT = {
    "dbt/dbt_project.yml": "name: bench\nprofile: bench\nflags: {send_anonymous_usage_stats: false}\n",
    "dbt/profiles.yml": "bench: {target: a, outputs: {a: {type: duckdb, path: bench.duckdb}}}\n",
    "dbt/snapshots/sellers.sql": """{% snapshot sellers %}
{{ config(target_schema='main', unique_key='id', strategy='check', check_cols=['territory', 'phone']) }}
SELECT * FROM '../sellers.parquet'
{% endsnapshot %}""",
}


def second_load(folder, rows, others):
    """The table `sellers` is given every row each time, and `changed` only those that have changed."""
    project, names = Project(folder), ("sellers", "changed")
    history = {"write": "history", "key": "id", "track": ["territory", "pay"], "ignore": "hired"}
    silver = {name: {"sql": f"FROM bronze.{name}", **history} for name in names}
    silver["changed"]["deletes"] = "keep"
    bronze = {name: {"source": "file", "path": f"{name}.parquet"} for name in names}
    project.pipeline("p", {"bronze": bronze, "silver": silver})
    for path, text in DBT.items():
        project.write(path, text)
    commands = {"Pilake": ([sys.executable, "-c", STEP, "silver.sellers"], "."), **others}
    costs = {}
    for changed in (False, True):
        duckdb.sql(ROWS.format(rows=rows, changed=changed, path=folder / "sellers.parquet"))
        some = f"id % {100 if changed or not others else 1} = 0"
        duckdb.sql(f"COPY (FROM '{folder}/sellers.parquet' WHERE {some}) TO '{folder}/changed.parquet'")
        project.run("p", only=[f"bronze.{name}" for name in names])
        for name, (command, place) in commands.items():
            costs[name, changed] = cost = measure(command, folder / place)
            print(f"{name}, {rows:,} rows, {'1% changed' if changed else 'first load'}: {cost}", flush=True)
    for name in names if others else names[:1]:
        counts = project.rows(f"SELECT count(*), count(*) FILTER (_updated_at > _valid_from) FROM silver.{name}")
        assert counts == [(rows + rows // 200, rows // 200)]
    return costs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--only", choices=["speed", "memory"], help="the memory part has ten times the rows")
    options = parser.parse_args()
    met = []
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "memory":
            dbt = peer_python("dbt", "dbt-duckdb==1.10.*", "dbt-core==1.10.*").with_name("dbt")
            only = ", given only the changes"
            others = {
                "Bare merge": ([sys.executable, "-c", BARE, "sellers"], "."),
                f"Pilake{only}": ([sys.executable, "-c", STEP, "silver.changed"], "."),
                f"Bare merge{only}": ([sys.executable, "-c", BARE, "changed"], "."),
                "dbt-duckdb snapshot": ([dbt, "snapshot"], "dbt"),
            }
            costs = second_load(Path(folder, "small"), options.rows, others)
            for way in ("", only):
                ratio = costs[f"Pilake{way}", True].cpu / costs[f"Bare merge{way}", True].cpu
                met.append(target(f"CPU against a bare merge{way}", ratio, at_most=2))
        if options.only != "speed":
            costs = second_load(Path(folder, "large"), options.rows * 10, {})
            met.append(
                target("peak MiB at ten times the rows", max(cost.peak_mib for cost in costs.values()), at_most=1536)
            )
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
