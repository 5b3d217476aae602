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
from pilake.cli.commands.run import _keep_pandas_out
from pilake.pipeline.plan import load_plan
from pilake.runner.context import Run
from pilake.runner.step import run_step
from pilake.workspace import Workspace
_keep_pandas_out()
plan = load_plan(Workspace("."))
run_step(Run(workspace=Workspace("."), plan=plan, id="bench"), plan.step("silver.sellers"))
"""
# A plain upsert, which keeps no history.
BARE = """
import os, sys, pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
table, whole = sys.argv[1], pq.ParquetFile("sellers.parquet")
if os.path.exists(table):
    merge = DeltaTable(table).merge(
        pq.ParquetFile(f"{table}.parquet").read(), "t.id = s.id", "s", "t", streamed_exec=False
    )
    differs = "t.territory != s.territory OR t.phone != s.phone"
    done = merge.when_matched_update_all(differs).when_not_matched_insert_all().execute()
    assert done["num_target_rows_updated"] == whole.metadata.num_rows // 100
else:
    write_deltalake(table, whole.read())
"""
DBT = {
    "dbt/dbt_project.yml": "name: bench\nprofile: bench\nflags: {send_anonymous_usage_stats: false}\n",
    "dbt/profiles.yml": "bench: {target: a, outputs: {a: {type: duckdb, path: bench.duckdb}}}\n",
    "dbt/snapshots/sellers.sql": """{% snapshot sellers %}
{{ config(target_schema='main', unique_key='id', strategy='check', check_cols=['territory', 'phone']) }}
SELECT * FROM '../sellers.parquet'
{% endsnapshot %}""",
}


def second_load(folder, rows, peers):
    project = Project(folder)
    table = {
        "sql": "FROM bronze.sellers",
        "write": "history",
        "key": "id",
        "track": ["territory", "pay"],
        "ignore": "hired",
    }
    project.pipeline(
        "p", {"bronze": {"sellers": {"source": "file", "path": "sellers.parquet"}}, "silver": {"sellers": table}}
    )
    for path, text in DBT.items():
        project.write(path, text)
    commands = {"Pilake": ([sys.executable, "-c", STEP], folder), **peers}
    costs = {}
    for changed in (False, True):
        duckdb.sql(ROWS.format(rows=rows, changed=changed, path=folder / "sellers.parquet"))
        duckdb.sql(f"COPY (FROM '{folder}/sellers.parquet' WHERE id % 100 = 0) TO '{folder}/changed.parquet'")
        project.run("p", only=["bronze.sellers"])
        for name, (command, place) in commands.items():
            costs[name, changed] = cost = measure(command, folder / place)
            print(f"{name}, {rows:,} rows, {'1% changed' if changed else 'first load'}: {cost}", flush=True)
    counts = project.rows("SELECT count(*), count(*) FILTER (_updated_at > _valid_from) FROM silver.sellers")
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
            peers = {
                "Bare merge": ([sys.executable, "-c", BARE, "sellers"], "."),
                "Bare merge given only the changed rows": ([sys.executable, "-c", BARE, "changed"], "."),
                "dbt-duckdb snapshot": ([dbt, "snapshot"], "dbt"),
            }
            costs = second_load(Path(folder, "small"), options.rows, peers)
            met.append(
                target("CPU against a bare merge", costs["Pilake", True].cpu / costs["Bare merge", True].cpu, at_most=2)
            )
        if options.only != "speed":
            costs = second_load(Path(folder, "large"), options.rows * 10, {})
            met.append(
                target("peak MiB at ten times the rows", max(cost.peak_mib for cost in costs.values()), at_most=1536)
            )
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
