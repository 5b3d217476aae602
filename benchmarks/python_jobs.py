"""A pandas job on a million rows, beside a bare script that reads and writes Delta.

python -m benchmarks.python_jobs [--rows 1000000] [--rounds 3]
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable

from benchmarks.measure import PILAKE, measure, target
from tests.support.project import Project

SALES = """
SELECT range AS id, (hash(range) % 50000)::BIGINT AS customer, 'product ' || hash(range, 1) % 2000 AS product,
  ['Norte', 'Nordeste', 'Centro-Oeste', 'Sudeste', 'Sul'][1 + range % 5] AS region,
  TIMESTAMPTZ '2026-01-01' + to_seconds(range * 7) AS sold_at, 1 + range % 9 AS quantity,
  (hash(range, 2) % 100000)::DOUBLE / 100 AS price, md5(range::VARCHAR) AS receipt
FROM range({rows})
"""
JOB = """
def transform(sales):
    sales["total"] = sales.quantity * sales.price
    sales["share"] = sales.total / sales.groupby("customer").total.transform("sum")
    sales["place"] = sales.groupby("product").total.rank(ascending=False)
    return sales
"""
BARE = f"""
import sys
from deltalake import DeltaTable, write_deltalake
{JOB}
write_deltalake(sys.argv[2], transform(DeltaTable(sys.argv[1]).to_pandas()), mode="overwrite")
"""


def totals(folder):
    rows = pa.RecordBatchReader.from_stream(DeltaTable(folder).scan()).read_pandas()
    return len(rows), *(round(rows[name].sum()) for name in ("total", "share", "place"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        project, bare_table = Project(folder), Path(folder, "bare")
        project.write("python_jobs/job.py", JOB)
        silver = {"sales": {"sql": SALES.format(rows=options.rows)}}
        gold = {"ranked": {"python_job": "job.py", "inputs": ["silver.sales"]}}
        project.pipeline("p", {"silver": silver, "gold": gold})
        project.run("silver.sales")
        source, table = (project.root / "lake" / name for name in ("02_silver/sales", "03_gold/ranked"))
        ours, bare = [], []
        for _ in range(options.rounds):  # They take turns, so that a busy moment falls on both.
            for written in (table, bare_table):
                shutil.rmtree(written, ignore_errors=True)
            ours.append(measure([*PILAKE, "run", "gold.ranked"], cwd=project.root))
            bare.append(measure([sys.executable, "-c", BARE, source, bare_table]))
        assert totals(table) == totals(bare_table)
    ours, bare = (min(costs, key=lambda cost: cost.cpu) for costs in (ours, bare))
    print(f"{options.rows:,} rows. Pilake: {ours}. The bare script: {bare}.")
    return target("CPU of a pandas job, over the bare script's", ours.cpu / bare.cpu, at_most=1.3)


if __name__ == "__main__":
    sys.exit(not main())
