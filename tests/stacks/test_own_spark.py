"""A job on a Spark cluster that Pilake did not start: a standalone master and one worker, on loopback."""

import os
from contextlib import suppress

import pytest
import requests

from pilake.engines.spark.jars import spark_home
from tests.support.spark import spark_settings
from tests.support.tools import free_port, running

pytestmark = [pytest.mark.spark, pytest.mark.long]

JOB = """
import os

from pyspark.sql import functions as F


def transform(spark, sales):
    folder = F.udf(lambda: os.getcwd())
    return sales.groupBy("shop").agg(F.sum("amount").alias("total")).withColumn("folder", folder())
"""


def test_a_job_reads_and_writes_the_lake_from_a_cluster_of_ones_own(project, minio, tmp_path):
    project.settings(spark_settings() | minio.new_lake())
    port, page, work = free_port(), free_port(), tmp_path / "executors"
    url = f"spark://127.0.0.1:{port}"
    env = {**os.environ, "SPARK_HOME": str(spark_home()), "SPARK_LOCAL_IP": "127.0.0.1"}
    env["SPARK_DAEMON_JAVA_OPTS"] = "-Dspark.master.rest.enabled=false -XX:TieredStopAtLevel=1"

    def daemon(kind, *arguments):
        return [spark_home() / "bin/spark-class", f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1", *arguments]

    def status():
        with suppress(requests.RequestException), requests.Session() as session:
            session.trust_env = False
            return session.get(f"http://127.0.0.1:{page}/json/", timeout=60).json()
        return {}

    master = daemon("master.Master", "--port", port, "--webui-port", page)
    worker = daemon("worker.Worker", "--webui-port", free_port(), "--cores", 1, "--work-dir", work, url)
    project.write("data/sales.csv", "shop,amount\n" + "".join(f"{n % 3},{n}\n" for n in range(300)))
    project.write("spark_jobs/totals.py", JOB)
    totals = {"spark_job": "totals.py", "inputs": ["bronze.sales"], "spark": {"master": url}}
    project.pipeline("p", {"bronze": {"sales": {"source": "file", "path": "data/sales.csv"}}, "silver": {"t": totals}})
    with (
        running(master, tmp_path / "master.log", status, env=env),
        running(worker, tmp_path / "worker.log", lambda: status().get("aliveworkers"), env=env),
    ):
        project.cli("run", "p", env={"SPARK_LOCAL_IP": "127.0.0.1"}, check=True)
        after = status()
    assert [app["name"] for app in after["completedapps"]] == ["pilake silver.t"]
    assert (after["activeapps"], after["aliveworkers"]) == ([], 1)
    rows = project.rows("SELECT shop::INT, total::INT, folder FROM silver.t ORDER BY 1")
    assert [row[:2] for row in rows] == [(shop, sum(range(shop, 300, 3))) for shop in range(3)]
    assert all(row[2].startswith(str(work)) for row in rows)
