"""What only Spark has: plain scripts, jars, S3, and commits of its own."""

import os
import threading

import pytest

from pilake.engines.spark import jars
from pilake.errors import ConfigError, PilakeError
from tests.support.spark import spark_settings

SCRIPT = """
import os
from pyspark.sql import SparkSession

spark = SparkSession.builder.appName("plain").getOrCreate()
rows = spark.read.format(os.environ["source_format"]).load(os.environ["source_path"])
rows.select("id", "kind").write.format("FORMAT").mode("overwrite").partitionBy("kind").save(os.environ["target_path"])
"""


def declare(project, job, **keys):
    project.write("spark_jobs/job.py", job)
    table = {"spark_job": "job.py", "inputs": ["bronze.t"], **keys}
    project.pipeline("p", {"bronze": {"t": {"source": "file", "path": "t.csv"}}, "silver": {"t": table}})


@pytest.mark.parametrize("form", ["delta", "parquet"])
def test_a_plain_script_reads_what_its_input_shows_and_is_checked(spark_project, minio, form):
    project = spark_project
    project.settings(minio.new_lake())
    declare(project, SCRIPT.replace("FORMAT", form), checks=[{"condition": "id > 0", "on_fail": "reject"}])
    project.write("t.csv", "id,kind\n9,old\n")
    project.run("p", only=["bronze.t"])
    project.write("t.csv", "id,kind\n1,a b\n2,\n-1,c\n")
    assert project.run("p")["silver.t"].rejected == 1
    assert project.rows("SELECT id, kind FROM silver.t ORDER BY id") == [(1, "a b"), (2, None)]
    assert list(project.lake.store.entries("_work")) == []


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("def transform(spark, t):\n    return t.select('idd')\n", r"job.py:2: AnalysisException.*`idd`"),
        ("def transform(spark, t):\n    return None\n", "must return a DataFrame"),
        ("def transform(spark, orders):\n    return orders\n", "unexpected keyword argument 't'"),
        ("def transform(spark, t):\n    raise AttributeError\n", "job.py:2: AttributeError"),
        ("import os\ndef transform(rows): ...\nos.environ['TARGET_PATH']\n", "wrote no Delta or Parquet table"),
        ("def transform(:\n", r"spark_jobs/job.py:1"),
        ("print('nothing')\n", "wrote no Delta or Parquet table to target_path"),
    ],
)
def test_a_job_that_is_wrong_says_where(spark_project, job, message):
    declare(spark_project, job)
    spark_project.write("t.csv", "id\n1\n")
    with pytest.raises(PilakeError, match=message) as raised:
        spark_project.run("p")
    assert not raised.value.retryable
    assert spark_project.lake.stored("silver.t") is None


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
