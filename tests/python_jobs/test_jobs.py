"""`python_job`: the forms of its inputs and results, its `run`, and how it fits the rest of a pipeline."""

import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import pilake
from pilake.errors import PilakeError
from tests.support.python_jobs import declare

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("python_project")]

EVERY_TYPE = """
SELECT 9007199254740993 AS big, 7::INTEGER AS small, true AS flag, 1.5::DOUBLE AS ratio, 12.30::DECIMAL(9,2) AS price,
  'São' AS name, DATE '2026-01-02' AS day, TIMESTAMPTZ '2026-01-02 03:04:05.678901+00' AS moment, 'a'::BLOB AS raw,
  [9007199254740993, NULL] AS ids, {'n': 1, 'm': NULL::INTEGER} AS pair, MAP {'k': 1} AS tags, NULL::DATE AS never
UNION ALL BY NAME SELECT NULL AS big
"""
FORMS = {
    "": "pandas",
    ": 'pd.DataFrame'": "pandas",
    ": pa.Table": "pyarrow",
    ": pa.RecordBatchReader": "pyarrow",
    ": 'pl.DataFrame'": "polars",
    ": 'pl.LazyFrame'": "polars",
}


@pytest.mark.parametrize("annotation", FORMS)
def test_an_input_comes_as_annotated_and_goes_back_unchanged(project, annotation):
    job = f"""
    import pyarrow as pa
    def transform(t{annotation}):
        assert type(t).__module__.startswith({FORMS[annotation]!r})
        assert {annotation.strip("'").rpartition(".")[2] or "DataFrame"!r} in [one.__name__ for one in type(t).__mro__]
        return t
    """
    declare(project, job, EVERY_TYPE + " LIMIT 2")
    project.run("p")
    assert project.arrow("FROM gold.t").equals(project.arrow("FROM silver.t"))


def test_no_rows_keep_their_types(project):
    declare(project, "def transform(t): return t", EVERY_TYPE + " LIMIT 0")
    project.run("p")
    assert project.lake.require("gold.t").schema.equals(project.lake.require("silver.t").schema)


SALES = """
FROM (VALUES ('Sul', DATE '2026-01-02', 1.50), ('Sul', DATE '2026-02-03', 9.25), ('Norte', DATE '2026-02-03', 2.00))
  t(region, day, total)
"""


@pytest.mark.parametrize(
    ("result", "first"),
    [
        ("t.groupby('region').total.sum()", {"region": "Norte", "total": Decimal("2.00")}),
        ("t.groupby('region').agg({'total': ['count']})", {"region": "Norte", "total_count": 1}),
        ("t[t.total > 5][['region']]", {"region": "Sul"}),
        ("t.set_index('region', drop=False)[['region']]", {"region": "Sul"}),
        ("t[['total']].astype(float).describe()", {"index": "count", "total": 3.0}),
        ("pd.to_datetime(t.day).dt.to_period('M')", {"day": "2026-01"}),
        ("pd.cut(t.total.astype(float), [0, 5, 10])", {"total": "(0, 5]"}),
        (
            "pd.DataFrame({'Preço Médio': [float('nan')], 2026: pd.Timestamp('2026-01-02 03:00-03:00')})",
            {"preco_medio": None, "2026": datetime(2026, 1, 2, 6, tzinfo=UTC)},
        ),
    ],
)
def test_what_pandas_gives_is_stored_as_a_person_would_read_it(project, result, first):
    declare(project, f"import pandas as pd\ndef transform(t): return {result}", SALES)
    project.run("p")
    assert project.sql("FROM gold.t")[0] == first


def test_a_job_may_yield_frames_whose_types_and_columns_differ(project):
    job = """
    import pandas as pd
    from decimal import Decimal
    def transform(t):
        yield pd.DataFrame({"n": [1], "day": [None], "price": [Decimal("1.5")]})
        yield pd.DataFrame({"n": [2.5], "day": [pd.Timestamp("2026-01-02").date()], "price": [Decimal("0.25")], "x": 1})
    """
    declare(project, job)
    project.run("p")
    assert project.rows("FROM gold.t") == [(1, None, Decimal("1.5"), None), (2.5, date(2026, 1, 2), Decimal("0.25"), 1)]


def test_a_dated_job_gets_its_run_prints_no_secret_and_adds_each_date_once(any_lake, capsys):
    job = """
    def transform(t, run):
        print("Password:", run.connection("erp").password)
        return t.assign(day=run.ds, region=run.params["region"], hours=run.data_interval_start.hour)
    """
    project = any_lake
    declare(project, job, write="append")
    path = project.root / "dags/pipelines/p.yml"
    path.write_text(path.read_text() + "params: {region: Sul}\nschedule: '@daily'\n")
    project.settings({"AIRFLOW_CONN_ERP": json.dumps({"conn_type": "http", "password": "hunter2!"})})
    for day in ("2026-11-01", "2026-11-02", "2026-11-01"):
        project.run("p", date=day)
    days = project.rows("SELECT day, region, hours, count(*) FROM gold.t GROUP BY ALL ORDER BY ALL")
    assert days == [("2026-11-01", "Sul", 0, 3), ("2026-11-02", "Sul", 0, 3)]
    assert capsys.readouterr().out == "gold.t: Password: ***\n" * 2
    assert not list(project.lake.store.entries("_work"))


def test_when_changed_follows_the_job_and_its_modules_but_not_a_column_called_ts(project):
    job = "import rules\ndef transform(t, run):\n    return t.assign(n=t.ts * rules.RATE)\n"
    declare(project, job, "SELECT 1 AS ts", when="changed")
    project.write("python_jobs/rules.py", "RATE = 2")
    assert not project.run("p", date="2026-11-01")["gold.t"].skipped
    project.write("python_jobs/job.py", f"# A comment.\n{job}")
    assert project.run("p", date="2026-11-02")["gold.t"].skipped
    project.write("python_jobs/rules.py", "RATE = 10")
    project.run("p")
    assert project.rows("SELECT n FROM gold.t") == [(10,)]


@pytest.mark.long
def test_a_dry_run_commits_nothing(project):
    declare(project, "def transform(t): return t", write="upsert", key=["id"])
    project.run("p")
    declare(project, "def transform(t): return t + 1", "SELECT range AS id FROM range(5)", write="upsert", key=["id"])
    shown = project.cli("run", "p", "--dry-run", check=True).stdout
    assert re.search(r"gold\.t.*\b3\b", shown), shown
    assert project.lake.require("gold.t").version == 0 and not list(project.lake.store.entries("_work"))


def test_a_job_may_be_named_as_a_library_and_use_other_processes(project):
    job = """
    import calendar, multiprocessing
    def days(month): return calendar.monthrange(2026, month)[1]
    def transform(t):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return t.assign(days=pool.map(days, [1, 2, 4]))
    """
    declare(project, job, python_job="calendar.py")
    (project.root / "python_jobs/job.py").rename(project.root / "python_jobs/calendar.py")
    project.run("p")
    assert project.rows("SELECT days FROM gold.t") == [(31,), (28,), (30,)]


@pytest.mark.parametrize(
    ("job", "keys", "mistake"),
    [
        ("", {"python_job": "jobs.py"}, r"p.yml:\d+: There is no file python_jobs/jobs.py. Did you mean `job.py`"),
        ("", {"python_job": "../job.py"}, "name a .py file within python_jobs/"),
        ("x = 1\ndef transform(:", {}, r"^python_jobs/job.py:2: The job of gold.t"),
        ("def main(t): ...", {}, r"has no function `transform`. Add `def transform\(t\):`"),
        ("def transform(spark, t): ...", {}, r"^python_jobs/job.py:1: .* `spark`, which is no input. Its inputs are t"),
        ("def transform(run): ...", {}, "has no parameter for its input `t`"),
        ("def transform(t): ...", {"memory": "lots"}, "memory"),
        ("def transform(t): ...", {"sql_file": "t.sql"}, "exactly one of"),
    ],
)
def test_check_finds_a_mistake_without_running_the_job(project, job, keys, mistake):
    declare(project, job, **keys)
    (found,) = pilake.open(project.root).check()
    assert re.search(mistake, found), found
    with pytest.raises(PilakeError):
        project.run("p")


@pytest.mark.parametrize("job", ["from other import transform", "def transform(*, rate=2, **inputs): raise SystemExit"])
def test_check_allows_other_ways_to_define_the_function(project, job):
    declare(project, job)
    assert pilake.open(project.root).check() == []
