"""A job that keeps every row of TPC-H lineitem on MinIO, beside a bare spark-submit; and a small job on each engine.

python -m benchmarks.spark [--scale 1]
"""

import argparse
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.measure import PILAKE, measure, peer_python, target
from pilake.engines.spark import jars
from pilake.engines.spark.submit import configuration, environment, write_properties
from pilake.pipeline.derived import SparkSettings
from tests.support.project import Project
from tests.support.servers import minio_server
from tests.support.spark import spark_settings

JOB = """
def transform(spark, lineitem):
    return lineitem.withColumn("revenue", lineitem.l_extendedprice * (1 - lineitem.l_discount))
"""
BARE = f"""
import sys
from pyspark.sql import SparkSession
{JOB}
spark = SparkSession.builder.getOrCreate()
transform(spark, spark.read.parquet(sys.argv[1])).write.parquet(sys.argv[2])
"""
SMALL = """
def transform(spark, readings):
    return readings.groupBy("station").sum("millimetres")
"""
# The worker reaches MinIO through a relay that counts its bytes, and Spark reaches it directly.
COUNTED = """
import sys
import pilake
from pilake.engines.spark.engine import SparkRunner
project = pilake.open(".")
project._spark = SparkRunner(conf={"spark.hadoop.fs.s3a.endpoint": sys.argv[1]})
project.run("p", tables=["silver.spark"])
"""
TOTALS = "SELECT count(*), sum({}) FROM {}"


@contextmanager
def relay(port):
    """Gives an address that leads to a port on loopback, and the sizes of all that passes either way."""
    sizes = []

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sizes.append(len(data))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Connection(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=pump, args=(self.request, server), daemon=True).start()
                pump(server, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", sizes
        server.shutdown()


def both_engines(job, table):
    tables = {name: {"spark_job": job, "inputs": [table]} for name in ("spark", "sail")}
    tables["sail"]["spark"] = {"master": "sail"}
    return tables


def bare_spark_submit(project):
    """It has Pilake's settings for S3 and for Parquet, and does without Delta."""
    found = jars.installed(project.workspace.spark_jars_dir, required=True)
    conf = configuration("local[*]", SparkSettings(), project.lake.store, found, {})
    write_properties(project.root / "bare.properties", {k: v for k, v in conf.items() if ".delta." not in f"{k}.{v}"})
    paths = [
        uri.replace("s3:", "s3a:") for uri in (project.lake.uri("bronze.lineitem"), project.lake.store.uri("bare"))
    ]
    command = [
        jars.spark_home() / "bin" / "spark-submit",
        "--master",
        "local[*]",
        "--properties-file",
        "bare.properties",
    ]
    return measure([*command, project.write("bare.py", BARE), *paths], project.root, environment())


def large(project, minio, scale):
    generator = peer_python("tpchgen", "tpchgen-cli").with_name("tpchgen-cli")
    options = ["--scale-factor", str(scale), "--tables", "lineitem", "--output-dir", project.root]
    subprocess.run([generator, "parquet", *options], check=True, capture_output=True)
    project.write("spark_jobs/job.py", JOB)
    bronze = {"lineitem": {"source": "file", "path": "lineitem.parquet"}}
    project.pipeline("p", {"bronze": bronze, "silver": both_engines("job.py", "bronze.lineitem")})
    project.run("p", only=["bronze.lineitem"])

    bare = bare_spark_submit(project)
    print(f"Bare spark-submit: {bare}", flush=True)
    with relay(minio.port) as (address, sizes):
        spark = measure([sys.executable, "-c", COUNTED, minio.url], project.root, {"AWS_ENDPOINT_URL": address})
    size = project.lake.require("silver.spark").size
    print(f"Pilake on Spark: {spark}; {sum(sizes):,} bytes through the worker, for a result of {size:,}", flush=True)
    print(f"Pilake on Sail: {measure([*PILAKE, 'run', 'silver.sail'], project.root)}", flush=True)
    expected = project.rows(TOTALS.format("l_extendedprice * (1 - l_discount)", "bronze.lineitem"))
    assert all(project.rows(TOTALS.format("revenue", f"silver.{name}")) == expected for name in ("spark", "sail"))
    return [
        target("CPU against a bare spark-submit", spark.cpu / bare.cpu, at_most=1.1),
        target("share of the result's bytes through the worker", sum(sizes) / size, at_most=0.05),
    ]


def small(project):
    project.write("spark_jobs/small.py", SMALL)
    silver = {"readings": {"sql": "SELECT range % 3 AS station, range AS millimetres FROM range(9)"}}
    project.pipeline("q", {"silver": silver, "gold": both_engines("small.py", "silver.readings")})
    project.run("q", only=["silver.readings"])
    costs = {}
    for name in ("spark", "sail"):
        costs[name] = measure([*PILAKE, "run", f"gold.{name}"], project.root)
        print(f"Nine rows on {name.title()}: {costs[name]}", flush=True)
        assert project.rows(f"FROM gold.{name} ORDER BY 1") == [(0, 9), (1, 12), (2, 15)]
    return [target("CPU of a small job on Sail against Spark", costs["sail"].cpu / costs["spark"].cpu, at_most=0.2)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="TPC-H's scale factor: 1 gives 6 million rows")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, minio_server() as minio:
        project = Project(Path(folder))
        project.settings({**minio.new_lake(), "PILAKE_SPARK_JARS": spark_settings()["PILAKE_SPARK_JARS"]})
        met = large(project, minio, options.scale) + small(project)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
