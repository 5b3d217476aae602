"""`pilake rebuild --where`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pilake.errors import ConfigError, DataError
from pilake.project.request import Request
from pilake.project.running import run_pipeline
from tests.support.engines import Engine, parquet
from tests.support.project import Project
from tests.transform.conftest import Story

SCHEMA = [("id", "int64"), ("month", "int64"), ("total", "int64")]
DOUBLED = "SELECT id, month, total * 2 AS total FROM bronze.src"
MODES = {
    "overwrite": {},
    "append": {"write": "append", "incremental": True},
    "replace": {"write": "replace", "by": "id", "incremental": True},
    "upsert": {"write": "upsert", "key": "id"},
    "incremental upsert": {"write": "upsert", "key": "id", "incremental": True},
}


def rebuild(project, condition, table="silver.t"):
    outcome = run_pipeline(project.workspace, table, Request(where=condition), spark=project.options.get("spark"))
    outcome.raise_failure()
    return outcome.reports[table]


@pytest.fixture
def tale(project):
    return Story(Engine("duckdb", project))


@pytest.mark.parametrize("mode", MODES)
def test_only_the_matching_rows_take_the_new_code(tale, mode):
    keys = {**MODES[mode], "checks": [{"unique": "id"}, {"row_count": {"min": 4, "max": 4}}]}
    tale.declare(SCHEMA, **keys)
    tale.load((1, 1, 10), (2, 2, 20), (3, 2, 30), (4, None, 40))
    tale.declare(SCHEMA, DOUBLED, **keys)
    for _ in range(2):
        assert rebuild(tale.project, "month = 2 -- February").counts["stored rows withdrawn"] == 2
        assert tale.rows() == [(1, 1, 10), (2, 2, 40), (3, 2, 60), (4, None, 40)]


def test_a_job_is_rebuilt_in_part_and_loads_that_were_waiting_are_read_once(story):
    story.declare(SCHEMA, **MODES["append"])
    story.load((1, 1, 10), (2, 2, 20))
    story.project.write("in/002.parquet", parquet([(3, 1, 30), (4, 2, 40)], SCHEMA))
    story.project.run("bronze.src")
    rebuild(story.project, "month = 2")
    story.project.run("story")
    assert story.rows("id") == [(1,), (2,), (3,), (4,)]


def test_the_result_is_computed_from_all_the_input(tale):
    sql = "SELECT id, month, (sum(total) OVER ())::BIGINT AS total FROM bronze.src"
    tale.declare(SCHEMA)
    tale.load((1, 1, 10), (2, 2, 20))
    tale.declare(SCHEMA, sql)
    rebuild(tale.project, "month = 2")
    assert tale.rows() == [(1, 1, 10), (2, 2, 30)]
    tale.declare(SCHEMA)  # The table is no longer what this code gave, so it is not skipped.
    tale.project.run("story")
    assert tale.rows() == [(1, 1, 10), (2, 2, 20)]


def test_rejects_are_judged_again_and_a_failed_check_changes_nothing(tale):
    def declare(sql, on_fail="reject"):
        tale.declare(SCHEMA, sql, **MODES["append"], checks=[{"condition": "total >= 20", "on_fail": on_fail}])

    declare(None)
    tale.load((1, 1, 10), (2, 2, 10), (3, 2, 5), (4, 2, 20))
    declare(DOUBLED, "fail")
    with pytest.raises(DataError, match="Nothing was written"):
        rebuild(tale.project, "month = 2")
    declare(DOUBLED)
    rebuild(tale.project, "month = 2")
    assert tale.rows() == [(2, 2, 20), (4, 2, 40)]
    assert tale.rows("id, total", "silver.t_rejects") == [(1, 10), (3, 10)]


def test_a_key_whose_loads_disagree_keeps_its_latest_row(tale):
    tale.declare(SCHEMA, **MODES["incremental upsert"])
    tale.load((1, 1, 10))
    tale.load((1, 2, 11))
    assert rebuild(tale.project, "month = 1").warnings == ["No row matches the condition."]
    assert tale.rows() == [(1, 2, 11)]


ROWS = st.dictionaries(st.integers(1, 5), st.tuples(st.sampled_from([1, 2, None]), st.integers(0, 2)), min_size=1)


@settings(max_examples=8)
@given(ROWS, ROWS)
def test_a_key_that_moves_into_or_out_of_the_condition_is_neither_doubled_nor_lost(tmp_path_factory, stored, now):
    tale = Story(Engine("duckdb", Project(tmp_path_factory.mktemp("keys"))))
    tale.declare(SCHEMA, "SELECT id, month, total, 0 AS part FROM bronze.src", write="upsert", key=["id", "part"])
    tale.load(*((key, *row) for key, row in stored.items()))
    tale.project.write("in/000.parquet", parquet([(key, *row) for key, row in now.items()], SCHEMA))
    tale.project.run("bronze.src")
    rebuild(tale.project, "month = 2")
    chosen = {key for rows in (stored, now) for key, (month, _) in rows.items() if month == 2}
    expected = {k: row for k, row in stored.items() if k not in chosen} | {k: now[k] for k in chosen & now.keys()}
    assert tale.rows("id, month, total") == [(key, *expected[key]) for key in sorted(expected)]


@pytest.mark.parametrize(
    ("table", "keys", "condition", "message"),
    [
        ("bronze.src", {}, "id = 1", "a source cannot be asked"),
        ("silver.t", {"write": "history", "key": "id"}, "id = 1", "is a history table"),
        ("silver.t", {"sql": "SELECT *, '{{ ds }}' AS day FROM bronze.src"}, "id = 1", "--from DATE"),
        ("silver.t", {}, "mnth = 1", 'column "mnth" not found'),
        ("silver.t", {}, "month =", "does not parse"),
        ("silver.t", {}, "id = 1) OR (true", "one SQL expression"),
        ("silver.t", {}, "id IN (FROM bronze.src SELECT id)", "other rows or tables"),
        ("silver.t", {}, "random() < 0.5", "chance"),
    ],
)
def test_what_cannot_be_rebuilt_in_part_is_refused(tale, table, keys, condition, message):
    tale.declare(SCHEMA, **keys)
    tale.load((1, 1, 10))
    with pytest.raises(ConfigError, match=message):
        rebuild(tale.project, condition, table)
    assert tale.version == 0


@pytest.mark.slow
def test_the_command_counts_first_and_rewrites_only_the_files_that_match(any_lake):
    tale = Story(Engine("duckdb", any_lake))
    tale.declare(SCHEMA, **MODES["append"])
    tale.load((1, 1, 10))
    (january,) = any_lake.lake.require("silver.t").files
    tale.load((2, 2, 20))
    tale.declare(SCHEMA, DOUBLED, **MODES["append"])
    asked = any_lake.cli("rebuild", "silver.t", "--where", "month = 2")
    assert asked.returncode == 2 and "replace 1 of the 2 row(s)" in asked.stdout and tale.version == 1
    any_lake.cli("rebuild", "silver.t", "--where", "month = 2", "--yes", check=True)
    assert tale.rows("total") == [(10,), (40,)] and january in any_lake.lake.require("silver.t").files
