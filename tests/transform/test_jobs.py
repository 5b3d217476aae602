"""What a job is given and what it tells, in Spark and in Sail alike."""

import json
import socket
import sys

import pytest

from pilake.cli.embedded import EmbeddedAirflow
from pilake.cli.template import write_workspace
from pilake.errors import ConfigError, PilakeError
from pilake.jobs.run import JobRun, offered_run
from pilake.workspace import Workspace
from tests.support.project import Project
from tests.support.spark import always_on_both, declare

SCRIPT = """
import os, sys
from pyspark.sql import SparkSession

spark = SparkSession.builder.master("local[*]").appName("plain").getOrCreate()
rows = spark.read.format(os.environ["source_format"]).load(os.environ["source_path"])
rows.select("id", "kind").write.format("FORMAT").mode("overwrite").partitionBy("kind").save(os.environ["target_path"])
sys.exit(0)
"""
HEAD = "import sys; from pyspark.sql import functions as F\ndef transform(spark, t):\n    "


@always_on_both
@pytest.mark.parametrize("form", ["delta", "parquet"])
def test_a_plain_script_reads_what_its_input_shows_and_is_checked(job_project, minio, form):
    project = job_project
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
        (f"{HEAD}return t.select('idd')", r"spark_jobs/job.py:3: AnalysisException.*idd"),
        (f"{HEAD}return t.select(F.col('name').cast('int'))", r"job.py:3: .*'Maria'"),
        (f"{HEAD}f = F.udf(lambda name: int(name))\n    return t.select(f('name'))", r"(?s)job.py:3: .*'Maria'"),
        (f"{HEAD}import helper\n    helper.fail()", "spark_jobs/helper.py:2: KeyError: 'rate'"),
        (f"{HEAD}sys.exit('no rates today')", "job.py:3: SystemExit: no rates today"),
        (f"{HEAD}return t.select('id', 'id')", "several columns called `id`"),
        (f"{HEAD}return None", "job.py:3: transform must return a DataFrame"),
        ("def transform(spark, orders):\n    return orders\n", "unexpected keyword argument 't'"),
        ("import os\ndef transform(rows): ...\nos.environ['TARGET_PATH']\n", "wrote no Delta or Parquet table"),
        ("def transform(:\n", r"spark_jobs/job.py:1"),
    ],
)
def test_a_job_that_is_wrong_says_where_and_why(job_project, job, message):
    declare(job_project, job)
    job_project.write("spark_jobs/helper.py", "def fail():\n    {}['rate']\n")
    job_project.write("t.csv", "id,name\n1,Maria\n")
    with pytest.raises(PilakeError, match=message) as raised:
        job_project.run("p")
    assert not raised.value.retryable
    assert "\tat " not in str(raised.value)
    assert job_project.lake.stored("silver.t") is None


@always_on_both
def test_a_job_gets_its_run_and_prints_without_secrets(job_project, capsys, caplog):
    caplog.set_level("INFO")
    erp = {"conn_type": "http", "host": "erp.example.org", "password": "hunter22", "extra": {"key": "top\nsecret line"}}
    job = """
import sys
from pyspark.sql import functions as F

def transform(spark, t, run):
    erp = run.connection("erp")
    print("to", erp.host, "with", erp.password, erp.extra["key"])
    print("aside", erp.password, file=sys.stderr)
    if t.count() > 1:
        raise ValueError(f"refused {erp.password}")
    late = run.data_interval_start <= run.data_interval_end and run.logical_date.isoformat() == run.ts
    print("no line break", end="")
    day = F.udf(lambda _: run.ds_nodash)("id")
    return t.select(day, F.lit(run.ds), F.lit(late), F.lit(len(erp.password)))
"""
    declare(job_project, job)
    job_project.settings({"AIRFLOW_CONN_ERP": json.dumps(erp).replace("\\", "\\\\")})
    job_project.write("t.csv", "id\n1\n")
    job_project.run("p")
    ((day, ds, late, length),) = job_project.rows("FROM silver.t")
    assert (day, late, length) == (ds.replace("-", ""), True, 8)
    job_project.write("t.csv", "id\n1\n2\n")
    with pytest.raises(PilakeError, match=r"job\.py:10: ValueError: refused \*\*\*"):
        job_project.run("p")
    printed = capsys.readouterr().out
    assert "silver.t: to erp.example.org with *** top\nsilver.t: ***\nsilver.t: no line break\n" in printed
    assert "aside ***" in caplog.text
    assert "hunter22" not in printed + caplog.text


def test_an_input_called_run_is_still_that_table(job_project):
    job_project.write("spark_jobs/job.py", "def transform(spark, run):\n    return run\n")
    gold = {"t": {"spark_job": "job.py", "inputs": ["silver.run"]}}
    job_project.pipeline("p", {"silver": {"run": {"sql": "SELECT 5 AS km"}}, "gold": gold})
    job_project.run("p")
    assert job_project.rows("FROM gold.t") == [(5,)]


def test_a_run_has_the_connections_of_the_task_and_gives_them_only_to_its_job(project):
    project.settings({"AIRFLOW_CONN_ERP": "postgres://ana:p%40ss@db:5433/shop?sslmode=require"})
    erp = project.workspace.connection("erp")
    workspace = Workspace(project.root, connections={"from_airflow": erp}.get)
    with offered_run(workspace, {"params": {"region": "Sul"}}) as offer:
        run = JobRun(json.loads(json.dumps(offer)))
        with socket.create_connection(("127.0.0.1", offer["port"])) as other:
            other.sendall(b"another token\n")
            assert other.recv(100) == b""
        assert run.connection("erp") == run.connection("from_airflow") == erp
        with pytest.raises(ConfigError, match="There is no connection 'epr'"):
            run.connection("epr")
    assert run.params == {"region": "Sul"}


@pytest.mark.slow
def test_pilake_run_uses_sail_with_no_java_in_a_folder_with_any_name(tmp_path):
    project = Project(tmp_path / "João [1]" / "my lake")
    script = SCRIPT.replace("FORMAT", "delta").replace("sys.exit(0)", "print(rows.count(), 'rows')\nspark.stop()")
    declare(project, script, spark={"master": "sail", "cores": 1, "memory": "512m"})
    project.write("t.csv", "id,kind\n1,a\n2,b\n")
    done = project.cli("run", "p", env={"PATH": "", "JAVA_HOME": ""}, check=True)
    assert "silver.t: 2 rows\n" in done.stdout
    assert project.rows("FROM silver.t ORDER BY id") == [(1, "a"), (2, "b")]
    assert [path.name for path in tmp_path.iterdir()] == ["João [1]"]


def test_neither_engine_stands_in_for_the_other(project, monkeypatch):
    project.write("t.csv", "id\n1\n")
    declare(project, f"{HEAD}return t")
    monkeypatch.setenv("JAVA_HOME", str(project.root))
    with pytest.raises(ConfigError, match=r"needs Java.*master: sail"):
        project.run("p")
    declare(project, f"{HEAD}return t", spark={"master": "sail"})
    monkeypatch.setitem(sys.modules, "pysail", None)
    with pytest.raises(ConfigError, match=r"Sail, which is not installed.*\[sail\]"):
        project.run("p")


@pytest.mark.long
def test_under_airflow_a_job_in_sail_gets_a_connection_from_airflows_database(project):
    write_workspace(project.root, examples=False)
    job = """
from pyspark.sql import functions as F

def transform(spark, t, run):
    erp = run.connection("erp")
    print("signing in with", erp.password)
    return t.select(F.expr("mask_cpf(cpf)"), F.lit(erp.password[::-1]), F.lit(run.ds))
"""
    declare(project, job, spark={"master": "sail"})
    project.write("t.csv", "cpf\n123.456.789-09\n")
    embedded = EmbeddedAirflow(project.workspace)
    embedded._call([sys.executable, "-m", "pilake.airflow.master.embedded"])
    embedded._call(
        [sys.executable, "-m", "airflow", "connections", "add", "erp", "--conn-uri", "http://a:hunter22@erp"]
    )
    project.cli("run", "p", "--airflow", "--date", "2026-11-01", check=True)
    assert project.rows("FROM silver.t") == [("***.456.789-**", "22retnuh", "2026-11-01")]
    logs = "".join(path.read_text() for path in embedded.home.rglob("*.log"))
    assert "silver.t: signing in with ***" in logs
    assert "hunter22" not in logs
