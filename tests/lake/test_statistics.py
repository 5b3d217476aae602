"""The statistics in the log let every engine skip files, never the wrong ones, and hold no personal value."""

import json
import random
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder

from pilake.lake.commits import Change
from pilake.lake.management import restore_table
from pilake.lake.scratch import scratch_folder
from pilake.lake.traits import Traits
from pilake.lake.types import TIMESTAMP
from pilake.lake.writing import writing
from pilake.upkeep.maintain import maintain
from tests.privacy.people import register

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
# Neighbours differ by less than a millisecond, or by less than a double can tell.
EDGES = {
    "moment": [
        datetime(1969, 12, 31, 23, 59, 59, 999_500, UTC),
        *(NOON + timedelta(microseconds=n) for n in (0, 1, 999, 1000, 1001, 999_999)),
        datetime.max.replace(tzinfo=UTC),
    ],
    "price": [Decimal(text) for text in ("-1.15", "0.00", "0.07", "0.29", "0.57", "1.15", "8.20", "9999999.99")],
    "wide": [
        Decimal(text)
        for text in (
            "-1e-10",
            "3e-10",
            "0.29",
            "1234567.1234567891",
            "1234567.1234567892",
            "1e20",
            "1" + "0" * 19 + "1",
        )
    ],
    "big": [-(2**63) + 1, -1, 2**53, 2**53 + 1, 2**53 + 3, 2**63 - 1],
    "day": [date(1600, 1, 1), date(1969, 12, 31), date(2024, 2, 29), date.max],
    "name": ["", "Ana", "Zé"],
}
TYPES = [TIMESTAMP, pa.decimal128(9, 2), pa.decimal128(38, 10), pa.int64(), pa.date32(), pa.string()]
SCHEMA = pa.schema([("n", pa.int64()), *zip(EDGES, TYPES, strict=True)])
OPERATORS = {"=": "__eq__", "<": "__lt__", "<=": "__le__", ">": "__gt__", ">=": "__ge__"}


def spelt(column, value):
    kind = SCHEMA.field(column).type
    if isinstance(value, datetime):
        return f"CAST('{value:%Y-%m-%d %H:%M:%S.%f}' AS TIMESTAMP)"
    if isinstance(value, Decimal):
        return f"CAST('{value:f}' AS DECIMAL({kind.precision}, {kind.scale}))"
    return f"DATE '{value}'" if isinstance(value, date) else repr(value)


def conditions(operators=OPERATORS):
    """Each as SQL, and as a function of a column's expression."""
    for column, values in EDGES.items():
        yield column, f"{column} IS NULL", lambda field, _: field.is_null()
        yield column, f"{column} IS NOT NULL", lambda field, _: ~field.is_null()
        for value in values:
            for sign in operators:
                scalar = pa.scalar(value, SCHEMA.field(column).type)
                yield (
                    column,
                    f"{column} {sign} {spelt(column, value)}",
                    lambda field, literal, sign=sign, scalar=scalar: getattr(field, OPERATORS[sign])(literal(scalar)),
                )


def edge_table(project, seed):
    """Files of one or two rows, so that each value is a bound. It passes through a restore and a checkpoint."""
    chance, rows = random.Random(seed), []
    columns = {name: chance.sample([*values, None], len(values) + 1) for name, values in EDGES.items()}
    with scratch_folder(project.workspace) as scratch:
        with writing(project.lake, "silver.edges", scratch, Traits(personal=False)) as writer:
            files = []
            for number in range(14):
                some = [{name: values[number % len(values)] for name, values in columns.items()}]
                some += [{name: chance.choice(values) for name, values in columns.items()}] * (number > 8)
                some = [{"n": 1 << len(rows) + place, **row} for place, row in enumerate(some)]
                files += writer.write("silver.edges", SCHEMA, [pa.Table.from_pylist(some, SCHEMA)])
                rows += some
            writer.commit(Change(schema=SCHEMA, add=files), writer.state)
            if seed % 2:
                writer.commit(Change(schema=SCHEMA, remove=files[::2]), writer.state)
        restore_table(project.lake, "silver.edges", 0)
    unskipped = duckdb.connect()
    unskipped.execute("SET TimeZone = 'UTC'")
    unskipped.register("rows", pa.Table.from_pylist(rows, SCHEMA))
    unskipped.execute("CREATE TABLE t AS FROM rows")
    # Each row's `n` is a power of two, so a sum says exactly which rows were read.
    return lambda condition: unskipped.sql(f"SELECT coalesce(sum(n), 0) FROM t WHERE {condition}").fetchall()[0][0]


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.long) for seed in (2, 3))])
def test_delta_rs_and_its_users_read_the_same_rows_as_with_no_skipping(project, seed):
    expected = edge_table(project, seed)
    delta = DeltaTable(project.lake.uri("silver.edges"))
    dataset, queries, frame = delta.to_pyarrow_dataset(), QueryBuilder().register("t", delta), pl.scan_delta(delta)
    for column, sql, test in conditions():
        precise = sql.replace("AS TIMESTAMP", "AS TIMESTAMP(6)")
        found = {
            "DataFusion": pa.table(queries.execute(f"SELECT n FROM t WHERE {precise}").read_all())["n"].to_pylist(),
            "Arrow": dataset.to_table(["n"], filter=test(ds.field(column), ds.scalar))["n"].to_pylist(),
            "Polars": frame.filter(test(pl.col(column), polars_value)).select("n").collect()["n"].to_list(),
        }
        assert {name: sum(rows) for name, rows in found.items()} == dict.fromkeys(found, expected(sql)), sql
    for column in ("moment", "price", "wide", "big", "day"):
        value = pa.scalar(EDGES[column][2], SCHEMA.field(column).type)
        assert len(list(dataset.get_fragments(ds.field(column) == value))) <= 11, column


def polars_value(scalar):
    return pl.lit(scalar.as_py(), pl.from_arrow(pa.array([], scalar.type)).dtype)


def test_spark_and_sail_read_the_same_rows_as_with_no_skipping(job_project):
    project = job_project
    expected = edge_table(project, 1)
    wanted = [sql for _, sql, _ in conditions("=") if not sql.startswith(("name =", "day ="))]
    job = f"""
def transform(spark):
    edges = spark.read.format("delta").load({project.lake.uri("silver.edges")!r})
    found = [(sql, sum(row.n for row in edges.where(sql).select("n").collect())) for sql in {wanted!r}]
    ends = edges.where("year(moment) = 2024").selectExpr("unix_micros(max(moment))").first()
    return spark.createDataFrame([*found, ("last", ends[0])], "condition string, total long")
"""
    project.write("spark_jobs/read.py", job)
    project.pipeline("p", {"gold": {"found": {"spark_job": "read.py"}}})
    project.run("p")
    last = int(NOON.timestamp()) * 10**6 + 999_999
    assert dict(project.rows("FROM gold.found")) == {"last": last, **{sql: expected(sql) for sql in wanted}}


def logged(project, table):
    """The text of a table's commits, and the statistics in them."""
    folder = project.root / "lake" / table / "_delta_log"
    text = "".join(path.read_text() for path in sorted(folder.glob("*.json")))
    return text, [
        json.loads(one["add"]["stats"])
        for one in map(json.loads, text.replace("}{", "}\n{").splitlines())
        if "add" in one
    ]


def test_the_log_has_bounds_in_the_forms_that_the_protocol_gives(project):
    sql = """
        SELECT * FROM (VALUES (TIMESTAMP '2024-05-01 12:00:00.123456', 0.10, 'Ana', [1], 1.5::DOUBLE),
            (TIMESTAMP '2024-05-01 12:00:01.999001', 12.50, NULL, NULL, NULL)) v(moment, price, name, list, ratio)"""
    project.pipeline("p", {"silver": {"t": {"sql": sql}}})
    project.run("p")
    assert logged(project, "02_silver/t")[1] == [
        {
            "numRecords": 2,
            "minValues": {"moment": "2024-05-01T12:00:00.123Z", "price": 0.1},
            "maxValues": {"moment": "2024-05-01T12:00:02.000Z", "price": 12.5},
            "nullCount": {"moment": 0, "price": 0, "name": 1, "ratio": 1},
        }
    ]
    script = "import sys, pilake.project.tables as t; t.list_tables(t.Workspace.find()); print(*sys.modules)"
    assert "pandas" not in subprocess.check_output([sys.executable, "-c", script], cwd=project.root, text=True).split()


def test_text_in_no_order_has_a_count_of_nulls_and_no_bounds(project, monkeypatch):
    monkeypatch.setattr("pilake.lake.parquet.GROUP_BYTES", 1)
    sql = """
        SELECT CASE WHEN n % 7 > 0 THEN md5(n::TEXT) END AS scattered, printf('%06d', n) AS rising,
            printf('%06d', 999999 - n) AS falling, 'Sul' AS constant, NULL::TEXT AS empty
        FROM range(70000) t(n)"""
    project.pipeline("p", {"silver": {"t": {"sql": sql}}})
    project.run("p")
    [statistics] = logged(project, "02_silver/t")[1]
    assert statistics["nullCount"] == {"scattered": 10_000, "rising": 0, "falling": 0, "constant": 0, "empty": 70_000}
    footer = pq.read_metadata(next(project.root.glob("lake/02_silver/t/*.parquet")))
    assert footer.num_row_groups > 1
    assert [footer.row_group(1).column(place).is_stats_set for place in range(5)] == [False, True, True, True, True]
    assert project.rows("SELECT count(*) FROM silver.t WHERE scattered IS NULL OR scattered = md5('1')") == [(10_001,)]


def test_the_parts_of_nested_columns_have_bounds_beside_text_in_no_order(project):
    sql = "SELECT {'id': n} AS record, [n] AS items, md5(n::TEXT) AS scattered FROM range(10000) t(n)"
    project.pipeline("p", {"silver": {"t": {"sql": sql}}})
    project.run("p")
    group = pq.read_metadata(next(project.root.glob("lake/02_silver/t/*.parquet"))).row_group(0)
    assert [group.column(place).statistics.max for place in range(2)] == [9999, 9999]


@pytest.mark.parametrize("pipeline", ["kept", "lost", "recoded"])
def test_no_value_of_a_personal_table_reaches_the_log(project, pipeline):
    source = {"source": "file", "path": "in/*.csv", "mode": "incremental", "personal": {"subject": "id"}}
    silver = {"sql": "SELECT id, born, pay FROM bronze.staff", "purpose": "payroll", "write": "upsert", "key": "id"}
    file = project.pipeline("p", {"bronze": {"staff": source}, "silver": {"staff": silver}})
    register(project, "purposes", ("staff", "payroll", "contract"))
    register(project, "contracts", ("c1", "staff", "payroll", "2020-01-01", "2099-01-01"))
    for number in range(4):
        project.write(f"in/{number}.csv", f"id,born,pay\n7654321{number},1987-06-0{number + 1},4321.98\n")
        project.run("p")
    if pipeline == "lost":
        file.unlink()
    elif pipeline == "recoded":
        project.pipeline("p", {"bronze": {"staff": source}, "silver": {"staff": {"sql": "SELECT 1 AS id"}}})
    assert sum(done.merged_files for done in maintain(project.workspace, timedelta(days=7))) == 8
    for table in ("01_bronze/staff", "02_silver/staff"):
        text, statistics = logged(project, table)
        assert not [value for value in ("7654321", "1987-06", "4321.98") if value in text]
        assert statistics[-1]["nullCount"]["born"] == 0
    assert project.lake.require("bronze.staff").files[0].bounds["_load_id"] == (1, 4)


def test_columns_past_the_thirty_second_have_bounds_also_in_an_older_table(project, monkeypatch):
    header = ",".join(f"c{number}" for number in range(40))
    project.pipeline("p", {"bronze": {"t": {"source": "file", "path": "in/*.csv", "mode": "incremental"}}})
    with monkeypatch.context() as patch:
        patch.setattr("pilake.lake.commits._CONFIGURATION", {})
        project.write("in/1.csv", f"{header}\n{','.join('2' * 40)}\n")
        project.run("p")
    assert "_load_id" not in project.lake.require("bronze.t").files[0].bounds
    project.write("in/2.csv", f"{header}\n{','.join('3' * 40)}\n")
    project.run("p")
    assert [file.bounds["_load_id"] for file in project.lake.require("bronze.t").files] == [(1, 1), (2, 2)]
    assert project.rows("SELECT c39 FROM bronze.t ORDER BY 1") == [(2,), (3,)]
