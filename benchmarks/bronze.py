"""A CSV file into bronze on MinIO, beside a bare pyarrow-to-delta-rs loop and dlt's fastest path to Delta.

python -m benchmarks.bronze [--scale 0.1]
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.files import BLOCK_ROWS, encoded, make_rows, write
from benchmarks.measure import PILAKE, measure, peer_python, target
from tests.support.project import Project
from tests.support.servers import minio_server

TYPED_READER = """
import os, sys, pyarrow as pa
from pyarrow import csv
types = dict.fromkeys(["nome", "email", "endereco", "cidade", "cpf"], pa.string())
types.update(id=pa.int64(), quantidade=pa.int64(), valor=pa.decimal128(18, 2), nascimento=pa.date32())
types.update(criado_em=pa.timestamp("us"))
reader = csv.open_csv(sys.argv[1], convert_options=csv.ConvertOptions(column_types=types))
"""
BARE = f"""{TYPED_READER}
from deltalake import write_deltalake
options = {{"allow_http": "true", "aws_region": "us-east-1"}}
write_deltalake(os.environ["PILAKE_LAKE"], reader, storage_options=options, target_file_size=32 << 20)
"""
DLT = f"""{TYPED_READER}
import dlt
credentials = {{
    "aws_access_key_id": os.environ["AWS_ACCESS_KEY_ID"],
    "aws_secret_access_key": os.environ["AWS_SECRET_ACCESS_KEY"],
    "endpoint_url": os.environ["AWS_ENDPOINT_URL"],
    "region_name": "us-east-1",
}}
bucket = dlt.destinations.filesystem(os.environ["PILAKE_LAKE"], credentials=credentials)
rows = dlt.resource((batch for batch in reader), name="people", table_format="delta")
dlt.pipeline("bench", pipelines_dir="dlt", destination=bucket, dataset_name="bronze").run(rows)
"""


class Bench:
    def __init__(self, folder, minio):
        self.folder, self.minio = folder, minio
        self.lines = encoded(make_rows(), ",", "utf-8")

    def csv(self, path, megabytes):
        """Write a file of about this size, and give its number of rows."""
        blocks = max(1, round(megabytes * 1e6 / (sum(map(len, self.lines)) + 8 * BLOCK_ROWS)))
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, self.lines, ",", blocks)
        return blocks * BLOCK_ROWS

    def project(self, name, pipeline):
        project = Project(self.folder / name)
        project.settings(self.minio.new_lake())
        project.pipeline("p", pipeline)
        return project

    def load(self, megabytes):
        path = self.folder / "people.csv"
        rows = self.csv(path, megabytes)
        project = self.project(f"load-{megabytes}", {"bronze": {"people": {"source": "file", "path": str(path)}}})
        cost = measure([*PILAKE, "run", "p"], project.root)
        assert project.rows("SELECT count(*), sum(id), count(_rescued) FROM bronze.people") == [
            (rows, rows * (rows + 1) // 2, 0)
        ]
        print(f"Pilake, {path.stat().st_size / 1e6:.0f} MB, {rows:,} rows: {cost}", flush=True)
        return cost

    def peer(self, label, python, script):
        cost = measure([python, "-c", script, self.folder / "people.csv"], self.folder, self.minio.new_lake())
        print(f"{label}: {cost}", flush=True)
        return cost

    def increment(self, files):
        """One more file, loaded and upserted, in a lake that holds this many."""
        silver = {"people": {"sql": "FROM bronze.people", "incremental": True, "write": "upsert", "key": "id"}}
        bronze = {"people": {"source": "file", "path": "in/*.csv", "mode": "incremental"}}
        project = self.project(f"lake-{files}", {"bronze": bronze, "silver": silver})
        self.csv(project.root / "all.csv", 0)
        header, *lines = (project.root / "all.csv").read_bytes().splitlines(keepends=True)

        def add(number):
            rows = b"".join(b"%d%06d,%b" % (number + 1, row, line.partition(b",")[2]) for row, line in enumerate(lines))
            project.write(f"in/{number:03}.csv", header + rows)

        for number in range(files):
            add(number)
            project.run("p")
        costs = []
        for number in range(files, files + 3):
            add(number)
            costs.append(measure([*PILAKE, "run", "p"], project.root))
        assert project.rows("SELECT count(*) FROM silver.people") == [((files + 3) * BLOCK_ROWS,)]
        best = min(costs, key=lambda cost: cost.cpu)
        print(f"{BLOCK_ROWS:,} new rows in a lake of {files * BLOCK_ROWS:,}: {best}", flush=True)
        return best


def loads_airflow(folder, *args):
    """The number of Airflow's modules that a command imports."""
    project = Project(folder / "examples")
    project.cli("init", ".", check=True)
    imports = project.cli(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}, check=True).stderr
    print(f"pilake {args[0]}: {measure([*PILAKE, *args], project.root)}")
    return sum(line.rpartition("|")[2].strip().partition(".")[0] == "airflow" for line in imports.splitlines())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes of the files")
    scale = parser.parse_args().scale
    dlt = peer_python("dlt-delta", "dlt[deltalake,s3,parquet]==1.31.0")
    with tempfile.TemporaryDirectory() as temporary, minio_server() as minio:
        bench = Bench(Path(temporary), minio)
        small, large = (bench.load(size * scale) for size in (100, 2000))
        to_bare, to_dlt = [], []
        for _ in range(3):  # a shared machine's speed drifts, so the three take turns
            ours = bench.load(1000 * scale).cpu
            to_bare.append(ours / bench.peer("Bare loop", sys.executable, BARE).cpu)
            to_dlt.append(ours / bench.peer("dlt fed Arrow batches", dlt, DLT).cpu)
        few, many = bench.increment(3), bench.increment(30)
        met = [
            target("CPU against the bare loop", median(to_bare), at_most=1.5),
            target("CPU against dlt", median(to_dlt), at_most=2 / 3),
            target("peak MiB, smallest file", small.peak_mib, at_most=600),
            target("peak MiB, largest file", large.peak_mib, at_most=600),
            target("CPU of an incremental run on ten times the lake", many.cpu / few.cpu, at_most=1.5),
            *(
                target(f"Airflow modules in {arg}", loads_airflow(bench.folder, arg), at_most=0)
                for arg in ("--help", "check")
            ),
        ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
