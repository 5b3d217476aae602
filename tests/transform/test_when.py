"""`when`: which tables a run skips, and which changes end that."""

import json
from datetime import timedelta

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from pilake.errors import DataError
from pilake.lake.management import drop_table, reset_state, restore_table
from pilake.lake.summaries import summary_key
from pilake.pipeline.code import Sql
from pilake.pipeline.loading import load_plan
from pilake.pipeline.when import when_of
from pilake.upkeep.maintain import maintain
from tests.test_docs import blocks, shell

TOTAL = {"sql": "SELECT sum(n)::BIGINT AS total FROM bronze.src"}


class Numbers:
    """Files of numbers, loaded as they come, and the table `silver.t`."""

    def __init__(self, project):
        self.project, self.files = project, 0

    def declare(self, table=TOTAL, source=None, silver=None, **pipeline):
        bronze = {
            "src": {"source": "file", "path": "in/*.csv", "mode": "incremental", **(source or {})},
            "known": {"source": "file", "path": "known.csv"},
        }
        self.project.pipeline("p", {**pipeline, "bronze": bronze, "silver": {**(silver or {}), "t": table}})

    def add(self, *numbers):
        self.files += 1
        self.project.write(f"in/{self.files:03}.csv", "n\n" + "".join(f"{n}\n" for n in numbers))

    def run(self, **options):
        return self.project.run("p", **options)["silver.t"]

    def rows(self):
        return self.project.rows("FROM silver.t ORDER BY ALL")

    def upkeep(self, retention=timedelta(days=7)):
        return {done.table: done for done in maintain(self.project.workspace, retention)}


@pytest.fixture
def numbers(project):
    numbers = Numbers(project)
    project.write("known.csv", "n\n1\n2\n")
    numbers.declare()
    numbers.add(1, 2)
    return numbers


def stored(project):
    return {entry.key for layer in ("01_bronze", "02_silver") for entry in project.lake.store.entries(layer)}


def test_a_run_with_nothing_new_stores_nothing_and_says_why(any_lake, numbers):
    assert not numbers.run().skipped
    before = stored(any_lake)
    report = numbers.run()
    assert (report.skipped, report.changed) == ("its inputs and code are as at its last build", False)
    assert stored(any_lake) == before
    assert report.skipped in str(report)
    summary = json.loads(any_lake.lake.store.get(summary_key("silver.t")))
    assert (summary["run"]["skipped"], summary["rows"]) == (report.skipped, 1)
    assert numbers.run(force=True).changed
    assert numbers.run().skipped


@pytest.mark.slow
def test_the_documented_example(project):
    project.write("data/rates.csv", "currency,rate,quoted_on\nUSD,5.4,2026-01-31\n")
    project.pipeline("rates", blocks("docs/skipping.md", "yaml")[0])
    output = shell(project, blocks("docs/skipping.md", "sh")[0])
    (line,) = [line for line in output.splitlines() if "skipped" in line]
    assert line.startswith("silver.rates") and "skipped: its inputs and code are as at its last build" in line
    assert [project.lake.require(table).version for table in ("silver.rates", "silver.ages")] == [1, 2]


def test_upkeep_and_a_saved_cursor_are_no_change(numbers):
    numbers.declare(
        {"sql": "SELECT sum(n)::BIGINT FROM (SELECT n FROM bronze.src UNION ALL FROM silver.copy)"},
        silver={"copy": {"sql": "SELECT n FROM bronze.src", "incremental": True, "write": "append"}},
    )
    for _ in range(2):
        for number in range(4):
            numbers.add(number)
            numbers.run()
        done = numbers.upkeep(timedelta(0))
        assert done["bronze.src"].merged_files and done["silver.copy"].merged_files
        assert numbers.run().skipped
    reset_state(numbers.project.lake, "bronze.src")
    assert numbers.run(only=["silver.t"]).skipped


def test_a_restore_a_drop_and_a_trim_of_an_input_are_changes(numbers):
    lake = numbers.project.lake
    numbers.run()
    numbers.add(10)
    numbers.run()
    restore_table(lake, "bronze.src", 0)
    assert numbers.run(only=["silver.t"]).changed and numbers.rows() == [(3,)]
    drop_table(lake, "bronze.src")
    numbers.run()
    assert numbers.rows() == [(13,)]
    numbers.declare(source={"keep": "0s"})
    assert numbers.run().skipped
    assert numbers.upkeep()["bronze.src"].trimmed_rows == 3
    assert numbers.run().changed and numbers.rows() == [(None,)]


def test_a_new_key_on_an_input_is_a_change(numbers):
    numbers.add(2)
    numbers.run()
    numbers.declare(source={"key": "n"})
    numbers.run()
    assert numbers.rows() == [(3,)]


def test_another_tools_write_is_a_change_in_an_input_and_in_the_table(numbers):
    numbers.declare(
        {"sql": "SELECT sum(n)::BIGINT AS total FROM silver.copy"}, silver={"copy": {"sql": "SELECT n FROM bronze.src"}}
    )
    numbers.run()
    write_deltalake(numbers.project.lake.uri("silver.copy"), pa.table({"n": [100]}), mode="append")
    numbers.run(only=["silver.t"])
    assert numbers.rows() == [(103,)]
    numbers.run()
    assert numbers.rows() == [(3,)]
    DeltaTable(numbers.project.lake.uri("silver.t")).delete()
    numbers.run()
    assert numbers.rows() == [(3,)]


def test_code_and_checks_are_changes_and_a_description_is_not(numbers):
    numbers.declare({"sql": "SELECT 'a b' FROM bronze.src LIMIT 1"})
    numbers.run()
    table = {"sql": "SELECT 'a  b' FROM bronze.src LIMIT 1"}
    numbers.declare(table)
    assert numbers.run().changed and numbers.rows() == [("a  b",)]
    numbers.declare({**table, "description": "Two spaces", "timeout": "1h"})
    assert numbers.run().skipped
    numbers.declare({**table, "checks": [{"row_count": {"min": 2}}]})
    for _ in range(2):
        with pytest.raises(DataError, match="row_count"):
            numbers.run()
    numbers.declare(table)
    assert numbers.run().skipped
    assert json.loads(numbers.project.lake.store.get(summary_key("silver.t")))["checks"] == []


def test_a_table_that_only_a_check_reads_counts_and_its_warning_stands(numbers):
    check = {"column": "n", "references": "bronze.known.n", "on_fail": "warn"}
    numbers.declare({"sql": "SELECT n FROM bronze.src", "checks": [check]})
    assert not numbers.run().warnings
    numbers.project.write("known.csv", "n\n1\n")
    (warning,) = numbers.run().warnings
    report = numbers.run()
    assert report.skipped and report.warnings == [f"At its last build: {warning}"]


def test_a_build_that_changed_no_row_is_remembered(numbers):
    numbers.declare({"sql": "SELECT DISTINCT n FROM bronze.src", "write": "upsert", "key": "n"})
    numbers.run()
    numbers.add(2)
    report = numbers.run()
    assert not (report.changed or report.skipped)
    assert numbers.run().skipped
    assert numbers.project.lake.require("silver.t").version == 0


def test_an_incremental_table_is_skipped_until_a_load_comes(numbers):
    numbers.declare({"sql": "SELECT n, now() AS at FROM bronze.src", "incremental": True, "write": "append"})
    numbers.run()
    numbers.declare({"sql": "SELECT -n AS n, now() AS at FROM bronze.src", "incremental": True, "write": "append"})
    report = numbers.run()
    assert report.skipped == "no new load to read" and "code has changed" in report.warnings[0]
    numbers.add(3)
    numbers.run()
    assert [row[0] for row in numbers.rows()] == [-3, 1, 2]


def test_what_relied_on_running_each_time_still_does(numbers):
    numbers.project.write("rate.csv", "rate\n2\n")
    numbers.declare({"sql": "SELECT sum(n * rate)::BIGINT FROM bronze.src, 'rate.csv'"})
    numbers.run()
    numbers.project.write("rate.csv", "rate\n3\n")
    assert numbers.run().changed and numbers.rows() == [(9,)]

    drop_table(numbers.project.lake, "silver.t")
    numbers.declare({**TOTAL, "write": "append"})
    numbers.run()
    numbers.run()
    assert numbers.rows() == [(3,), (3,)]
    numbers.declare({**TOTAL, "write": "append"}, when="changed")
    numbers.run()
    assert numbers.run().skipped and len(numbers.rows()) == 3


def test_a_job_is_built_again_for_a_module_that_it_imports_and_for_what_it_reads_of_the_run(sail_project, numbers):
    def builds(day, **params):
        return numbers.run(date=f"2026-11-{day:02}", params=params).changed

    job = "from rules import tax\ndef transform(spark, src, run):\n"
    job += "    return src.selectExpr(f'n * {tax.RATE} + {EXTRA} AS n')"
    sail_project.write("spark_jobs/job.py", job.replace("EXTRA", 'run.params["extra"]'))
    sail_project.write("spark_jobs/rules/tax.py", "RATE = 2")
    numbers.declare({"spark_job": "job.py", "inputs": ["bronze.src"]}, when="changed", params={"extra": 0})
    assert [builds(1), builds(2), builds(2, extra=1)] == [True, False, True]
    assert numbers.rows() == [(3,), (5,)]
    sail_project.write("spark_jobs/rules/tax.py", "RATE = 10")
    assert builds(2, extra=1)
    sail_project.write("spark_jobs/job.py", job.replace("EXTRA", 'getattr(run, "ds")[-1]'))
    assert [builds(2), builds(2), builds(3)] == [True, False, True]


@pytest.mark.parametrize(
    ("table", "pipeline", "expected"),
    [
        (TOTAL, None, "changed"),
        (TOTAL, "always", "always"),
        ({**TOTAL, "when": "changed"}, "always", "changed"),
        ({**TOTAL, "when": "always"}, "changed", "always"),
        ({"sql": "SELECT now()"}, None, "always"),
        ({"sql": "SELECT now()"}, "changed", "changed"),
        ({**TOTAL, "checks": [{"condition": "total > epoch(now())"}]}, None, "always"),
        ({**TOTAL, "write": "history", "key": "total", "deleted_when": "total < random()"}, None, "always"),
        ({"spark_job": "job.py", "inputs": ["bronze.src"]}, None, "always"),
    ],
)
def test_the_default_is_changed_only_for_what_is_provably_repeatable(numbers, table, pipeline, expected):
    numbers.project.write("spark_jobs/job.py", "def transform(spark, src): return src")
    numbers.declare(table, **({"when": pipeline} if pipeline else {}))
    assert when_of(load_plan(numbers.project.workspace).step("silver.t")) == expected


@pytest.mark.parametrize(
    "sql",
    [
        *(f"SELECT {word}" for word in ("current_date", "CURRENT_TIMESTAMP", "localtime", '"current_date"', '"now"()')),
        *("SELECT main.now ()", "SELECT age(born) FROM bronze.t", "SELECT born.age() FROM bronze.t"),
        *(
            "SELECT age(make_date(y, m, d)) FROM bronze.t",
            "FROM bronze.t USING SAMPLE 5",
            "FROM bronze.t TABLESAMPLE 5%",
        ),
        *("FROM (FROM bronze.t) USING SAMPLE 5", "FROM 'a.csv'", "FROM bronze.t, glob('*')", "FROM read_text('a')"),
        *("FROM bronze.t, LATERAL glob('*')", "FROM bronze.t WHERE n IN (FROM query('SELECT 1'))"),
    ],
)
def test_the_clock_chance_and_files_are_not_repeatable(sql):
    assert Sql(sql).repeatable() is False


@pytest.mark.parametrize(
    "sql",
    [
        *("SELECT 'now()', 'current_date', now, random, age FROM bronze.t -- now()", "SELECT age(a, b) FROM bronze.t"),
        *("FROM range(3), generate_series(1, 2), unnest([1]), json_each('[]')", "SELECT if(n, 1, error('no'))"),
        *("FROM bronze.t, LATERAL unnest(items)", "FROM bronze.t, LATERAL (SELECT year(day))", "VALUES (1)"),
    ],
)
def test_words_that_only_look_so_are_repeatable(sql):
    assert Sql(sql).repeatable() is True


def test_every_function_that_duckdb_knows_to_vary_is_known():
    def names(condition):
        return {
            row[0] for row in duckdb.sql(f"SELECT function_name FROM duckdb_functions() WHERE {condition}").fetchall()
        }

    # These vary only with the time zone, the calendar or the search path, which are the same in every session.
    zoned = names("regexp_matches(parameter_types::VARCHAR || return_type, 'TIME ZONE') AND len(parameter_types) > 0")
    fixed = {"current_database", "current_schema", "current_schemas", "in_search_path", "error", *zoned} - {"age"}
    varying = names("stability <> 'CONSISTENT'") - fixed
    used = "|".join([*(f"\\b{name}\\(" for name in varying - {"age"}), "current_timestamp", "current_date"])
    varying |= names(f"regexp_matches(macro_definition, '{used}')")
    assert {"now", "random", "age", "ago"} <= varying
    assert [name for name in varying if Sql(f"SELECT {name}(x)").repeatable()] == []
    pure = {name for name in names("function_type LIKE 'table%'") if Sql(f"FROM {name}(x, y)").repeatable()}
    assert pure == {"range", "generate_series", "unnest", "repeat", "repeat_row", "json_each", "json_tree"}
