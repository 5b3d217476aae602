"""What only Apache Spark has: Java, jars, executors, and commits of its own."""

import os
import threading

import pytest

from pilake.engines.spark import jars
from pilake.engines.spark.engine import SparkRunner
from pilake.errors import ConfigError, PilakeError
from tests.support.spark import declare, spark_settings


@pytest.mark.spark
@pytest.mark.parametrize(
    ("options", "message", "retryable"),
    [
        ("-XX:+UseSerialGC -XX:+UseG1GC", "Java does not start with PILAKE_SPARK_JAVA_OPTIONS", False),
        ("-Xmx2g", "`spark.memory`", False),
        ('-Dname="open', "unclosed quote", False),
        ("-XX:IgnoredBySpark", "Spark stopped before the job", True),
    ],
)
def test_a_spark_that_does_not_start_is_retried_unless_the_java_options_are_wrong(project, options, message, retryable):
    project.settings({**spark_settings(), "PILAKE_SPARK_JAVA_OPTIONS": options})
    if retryable:
        project.settings({"PILAKE_SPARK_MASTER": "nowhere"})
    declare(project, "def transform(spark, t):\n    return t\n")
    project.write("t.csv", "id\n1\n")
    with pytest.raises(PilakeError, match=message) as raised:
        project.run("p")
    assert raised.value.retryable == retryable


def test_spark_racing_delta_rs_on_minio_loses_no_commit(spark_project, minio, tmp_path, monkeypatch):
    """Two machines append to one table, one with each engine, and the lock that would order them is broken."""
    from pilake.lake import locks
    from tests.support.project import Project

    for method in ("acquire", "confirm", "release"):
        monkeypatch.setattr(locks._Lease, method, lambda self: True)
    monkeypatch.setattr("pilake.runner.step.CONFLICT_ATTEMPTS", 50)
    settings = minio.new_lake()
    other = Project(tmp_path / "other")
    other.pipeline("p", {"silver": {"t": {"sql": "SELECT 'duckdb' AS engine", "write": "append"}}})
    spark_project.write(
        "spark_jobs/job.py", "def transform(spark):\n    return spark.sql(\"SELECT 'spark' AS engine\")\n"
    )
    spark_project.pipeline("p", {"silver": {"t": {"spark_job": "job.py", "write": "append"}}})
    for project in (spark_project, other):
        project.settings(settings)
    warm, races = spark_project.options["spark"], []

    def submit_while_delta_rs_commits(job):
        rival = threading.Thread(target=other.run, args=["p"])
        races.append(len(races) % 2 == 0)  # every other job is overtaken, and has to run again
        if races[-1]:
            rival.start()
        warm.submit(job)
        if races[-1]:
            rival.join()

    for _ in range(3):
        spark_project.run("p", spark=type(warm)(submit=submit_while_delta_rs_commits))
    assert races == [True, False] * 3
    assert other.rows("SELECT engine, count(*) FROM silver.t GROUP BY ALL ORDER BY ALL") == [
        ("duckdb", 3),
        ("spark", 3),
    ]


@pytest.mark.long
def test_delta_spark_reads_the_tables_and_its_own_commit_is_kept(spark_project, minio):
    project = spark_project
    project.settings(minio.new_lake())
    project.pipeline("p", {"silver": {"t": {"sql": "SELECT 1.50 AS n, DATE '2024-01-02' AS d", "write": "append"}}})
    for _ in range(12):  # past a checkpoint
        project.run("p")
    path = project.lake.uri("silver.t").replace("s3:", "s3a:")
    job = f"""
def transform(spark):
    table = spark.read.format("delta").load("{path}")
    table.limit(1).write.format("delta").mode("append").save("{path}")
    return table.where("d = '2024-01-02'").selectExpr("count(*) AS n")
"""
    project.write("spark_jobs/job.py", job)
    project.pipeline("q", {"gold": {"n": {"spark_job": "job.py"}}})
    project.run("q")
    project.run("p")
    assert project.rows("FROM gold.n") == [(13,)]
    assert project.rows("SELECT count(*) FROM silver.t") == [(14,)]


@pytest.mark.spark
def test_a_jar_for_another_spark_is_refused_with_both_versions(tmp_path):
    real = spark_settings()["PILAKE_SPARK_JARS"]
    hadoop = jars.wanted()[1]
    for name in os.listdir(real):
        (tmp_path / name.replace(hadoop.file, "hadoop-aws-3.3.4.jar")).touch()
    with pytest.raises(ConfigError, match=rf"needs {hadoop.file}.*has hadoop-aws-3.3.4.jar.*pilake spark install"):
        jars.installed(tmp_path, required=True)


DYING = """
import os, signal, time
import psutil

def written():
    return sum(name.endswith(".parquet") for _, _, names in os.walk(WORK) for name in names)

def transform(spark):
    def rows(batches):
        for batch in batches:
            if batch["id"][0].as_py() >= 180_000 and not os.path.exists(FLAG):
                deadline = time.monotonic() + 60
                while written() < 13 and time.monotonic() < deadline:  # Java writes what was yielded earlier.
                    time.sleep(0.1)
                open(FLAG, "w").write(str(written()))
                executor = next(one for one in psutil.Process().parents() if one.name() == "java")
                executor.send_signal(signal.SIGKILL)
            yield batch

    spark.conf.set("spark.sql.files.maxRecordsPerFile", 10_000)
    return spark.range(0, 200_000, 1, 2).mapInArrow(rows, "id long")
"""


@pytest.mark.spark
@pytest.mark.long
def test_an_executor_that_dies_while_writing_doubles_and_loses_no_row(project, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("SPARK_SCALA_VERSION", "2.13")
    project.settings({**spark_settings(), "PILAKE_SPARK_JARS": str(tmp_path / "none")})
    flag, work = tmp_path / "killed", project.lake.store.uri("_work")
    project.write("spark_jobs/job.py", f"FLAG, WORK = {str(flag)!r}, {work!r}\n{DYING}")
    table = {"spark_job": "job.py", "spark": {"master": "local-cluster[1,1,1024]"}}
    project.pipeline("p", {"silver": {"t": table}})
    project.run("p", spark=SparkRunner(conf={"spark.ui.enabled": "false"}))
    assert int(flag.read_text()) >= 13  # The first task had written its ten files, and the second some.
    assert project.rows("SELECT count(*), count(DISTINCT id) FROM silver.t") == [(200_000, 200_000)]
    assert len(project.lake.require("silver.t").files) == 20
