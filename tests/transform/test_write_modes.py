"""Each test that tells a `story` runs on DuckDB and on Spark."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from pilake.errors import ConfigError, DataError, PilakeError

PAIR = [("id", pa.int64()), ("v", pa.string())]


def test_overwrite_replaces_rows_and_columns(story):
    story.declare(PAIR)
    story.load((1, "a"), (2, "b"))
    story.declare(PAIR, "SELECT CAST(id AS STRING) AS id, upper(v) AS Nome FROM bronze.src")
    report = story.load((3, "c"))
    assert story.project.sql("FROM silver.t") == [{"id": "3", "nome": "C"}]
    assert (report.read, report.written) == (1, 1)


def test_columns_whose_stored_names_collide_are_all_kept(project):
    project.pipeline("p", {"silver": {"t": {"sql": 'SELECT 1 AS "a b", 2 AS a_b_3, 3 AS "a-b"'}}})
    project.run("p")
    assert project.sql("FROM silver.t") == [{"a_b": 1, "a_b_3": 2, "a_b_3_3": 3}]


def test_an_incremental_append_takes_each_load_once(story):
    story.declare(PAIR, incremental=True, write="append")
    story.load((1, "a"))
    assert story.load((2, "b")).read == 1
    version = story.version
    assert not story.project.run("story")["silver.t"].changed
    assert (story.rows(), story.version) == ([(1, "a"), (2, "b")], version)


def test_a_retried_run_does_not_append_again(story):
    story.declare(PAIR, write="append")
    story.load((1, "a"), id="first")
    story.load((1, "a"), id="first")
    assert story.rows() == [(1, "a")]
    story.load((1, "a"), id="second")
    assert story.rows() == [(1, "a"), (1, "a")]


def test_upsert_updates_inserts_and_leaves_the_rest(story):
    story.declare(PAIR, write="upsert", key=["id"])
    story.load((1, "a"), (2, "b"), (3, None))
    assert story.load((2, None), (3, None), (4, "d")).written == 2
    assert story.rows() == [(1, "a"), (2, None), (3, None), (4, "d")]
    version = story.version
    story.load((4, "d"))
    assert story.version == version


@pytest.mark.parametrize(("rows", "cause"), [([(1, "x"), (1, "y")], "duplicated"), ([(None, "x")], "id is NULL")])
def test_duplicate_or_null_keys_stop_an_upsert_before_it_writes(story, rows, cause):
    story.declare(PAIR, write="upsert", key=["id"])
    story.load((1, "a"))
    with pytest.raises(DataError, match=cause):
        story.load((2, "b"), *rows)
    assert (story.rows(), story.version) == ([(1, "a")], 0)


def test_an_upsert_of_200_000_unique_keys_succeeds(story):
    story.declare(
        PAIR, "SELECT CAST(n AS BIGINT) AS id, v FROM range(200000) r(n), bronze.src", write="upsert", key=["id"]
    )
    story.load((0, "old"))
    story.load((0, "new"))
    assert story.rows("v, count(*), count(DISTINCT id)", "silver.t GROUP BY v") == [("new", 200_000, 200_000)]


@pytest.mark.parametrize("keys", [{"write": "append"}, {"write": "upsert", "key": ["id"]}], ids=["append", "upsert"])
def test_a_new_column_is_accepted_and_another_type_is_refused_by_name(story, keys):
    story.declare(PAIR, **keys)
    story.load((1, "a"))
    story.declare(PAIR, "SELECT CAST(id AS INT) AS id, v, 7 AS extra FROM bronze.src", **keys)
    story.load((2, "b"))
    for column, sql in (("v", "id, id AS v"), ("extra", "id, v, 'seven' AS extra")):
        story.declare(PAIR, f"SELECT {sql} FROM bronze.src", **keys)
        with pytest.raises(DataError, match=rf"silver\.t\.{column} is stored as"):
            story.load((3, "c"))
    assert story.rows() == [(1, "a", None), (2, "b", 7)]


def test_an_upsert_keeps_columns_that_its_result_no_longer_has(story):
    story.declare(PAIR, "SELECT id, v, 'kept' AS note FROM bronze.src", write="upsert", key=["id"])
    story.load((1, "a"))
    story.declare(PAIR, write="upsert", key=["id"])
    story.load((1, "b"), (2, "c"))
    assert story.rows() == [(1, "b", "kept"), (2, "c", None)]


def test_values_arrive_exactly_at_reader_version_1(story):
    schema = [
        ("big", pa.int64()),
        ("money", pa.decimal128(22, 2)),
        ("day", pa.date32()),
        ("moment", pa.timestamp("us")),
        ("cep", pa.string()),
        ("raw", pa.binary()),
        ("tags", pa.list_(pa.string())),
        ("place", pa.struct([("x", pa.int32()), ("names", pa.list_(pa.string()))])),
        ("labels", pa.map_(pa.string(), pa.int32())),
    ]
    moment = datetime(2024, 2, 29, 23, 59, 59, 123456)
    row = [2**53 + 1, Decimal("12345678901234567890.01"), date(1500, 1, 1), moment, "01310-100", b"\0\xff", ["a", None]]
    row += [{"x": 1, "names": ["é"]}, [("k", 2)]]
    story.declare(schema)
    story.load(row)
    row[3] = moment.replace(tzinfo=UTC)
    assert story.rows() == [tuple(row)]
    assert story.project.lake.require("silver.t").delta.protocol().min_reader_version == 1


def test_changed_code_on_an_incremental_table_warns_until_it_is_rebuilt(story):
    story.declare(PAIR, incremental=True, write="append")
    story.load((1, "a"))
    story.declare(PAIR, "SELECT id, upper(v) AS v FROM bronze.src", incremental=True, write="append")
    assert "pilake rebuild silver.t" in story.load((2, "b")).warnings[0]
    assert story.rows() == [(1, "a"), (2, "B")]
    story.project.run("story", only=["silver.t"], rebuild=True)
    assert story.rows() == [(1, "A"), (2, "B")]
    assert story.project.run("story")["silver.t"].warnings == []


@pytest.mark.parametrize("engine", ["duckdb"], indirect=True)
def test_a_failure_of_sql_names_no_value(story):
    story.declare(PAIR, "SELECT CAST(v AS INT) AS n FROM bronze.src")
    with pytest.raises(PilakeError, match=r"silver\.t") as raised:
        story.load((1, "Maria 123.456.789-09"))
    assert "Maria" not in str(raised.value)
    assert "789" not in str(raised.value)
    assert not raised.value.retryable


def test_a_key_that_the_result_lacks_is_named(story):
    story.declare(PAIR, write="upsert", key=["ids"])
    with pytest.raises(ConfigError, match="Did you mean `id`"):
        story.load((1, "a"))


def test_a_pivot_takes_its_columns_from_the_data(project):
    sql = "PIVOT (FROM (VALUES ('a', 'Sul', 1), ('a', 'Norte', 2)) t(item, area, n)) ON area USING sum(n);"
    project.pipeline("p", {"gold": {"t": {"sql": sql}}})
    project.run("p")
    assert project.sql("FROM gold.t") == [{"item": "a", "norte": 2, "sul": 1}]


def run_table(project, sql, **keys):
    project.pipeline("p", {"silver": {"t": {"sql": sql, **keys}}})
    project.run("p")
    return project.rows("FROM silver.t ORDER BY ALL")


def test_an_upsert_does_not_make_copies_of_a_key_that_was_stored_twice(project):
    run_table(project, "SELECT 1 AS id, range AS day FROM range(2)", write="upsert", key=["id", "day"])
    with pytest.raises(DataError, match=r"several rows for 1 value.*pilake rebuild silver\.t"):
        run_table(project, "SELECT 1 AS id, 5 AS day", write="upsert", key="id")


def test_a_column_may_be_called_file_index(project):
    run_table(project, "SELECT 1 AS id, 7 AS file_index", write="upsert", key="id")
    assert run_table(project, "SELECT 1 AS id, 8 AS file_index", write="upsert", key="id") == [(1, 8)]


def test_another_write_mode_does_not_destroy_a_history_table(project):
    run_table(project, "SELECT 1 AS id, 'a' AS v", write="history", key="id")
    for keys in ({"write": "upsert", "key": "id"}, {"write": "append"}, {}):
        with pytest.raises(ConfigError, match="would destroy its versions"):
            run_table(project, "SELECT 1 AS id, 'b' AS v", **keys)
    project.run("p", rebuild=True)
    assert run_table(project, "SELECT 1 AS id, 'c' AS v") == [(1, "c")]
