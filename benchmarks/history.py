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
from pilake.pipeline.plan import load_plan
from pilake.runner.context import Run
from pilake.runner.step import run_step
from pilake.workspace import Workspace
plan = load_plan(Workspace("."))
run_step(Run(workspace=Workspace("."), plan=plan, id="bench"), plan.step("silver.sellers"))
"""
BARE = """
import os, pyarrow.parquet as pq, pyarrow as pa
from deltalake import DeltaTable, write_deltalake
file = pq.ParquetFile("sellers.parquet")
rows = pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
if os.path.exists("bare"):
    merge = DeltaTable("bare").merge(rows, "t.id = s.id", source_alias="s", target_alias="t")
    differs = "t.territory != s.territory OR t.phone != s.phone"
    done = merge.when_matched_update_all(differs).when_not_matched_insert_all().execute()
    assert done["num_target_rows_updated"] == file.metadata.num_rows // 100
else:
    write_deltalake("bare", rows)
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
    rows = parser.parse_args().rows
    dbt = peer_python("dbt", "dbt-duckdb").with_name("dbt")
    peers = {"Bare merge": ([sys.executable, "-c", BARE], "."), "dbt-duckdb snapshot": ([dbt, "snapshot"], "dbt")}
    with tempfile.TemporaryDirectory() as folder:
        costs = second_load(Path(folder, "small"), rows, peers)
        large = second_load(Path(folder, "large"), rows * 10, {})
    met = [
        target("CPU against a bare merge", costs["Pilake", True].cpu / costs["Bare merge", True].cpu, at_most=2),
        target("peak MiB at ten times the rows", max(cost.peak_mib for cost in large.values()), at_most=1536),
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
