"""A job's own files become the table's, and the table is what rewriting them would have made."""

import json
import re
import subprocess
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from pilake.errors import DataError, PilakeError
from pilake.lake.staged import StagedFile
from pilake.lake.store import BucketStore
from pilake.upkeep.maintain import maintain
from tests.support.spark import always_on_both

EVERY_TYPE = """
SELECT id, CAST(id AS TINYINT) AS `Preço (R$)`, CAST(id AS SMALLINT) AS `preco r`, id / 2 AS `a.b`, id > 0 AS `?`,
    CAST(id AS FLOAT) AS f, CAST(id AS DECIMAL(5, 2)) AS small, CAST(id AS DECIMAL(30, 2)) AS large, X'00ff' AS bytes,
    DATE '1500-01-02' AS day, TIMESTAMP '2024-01-02 03:04:05.678901' AS zoned,
    TIMESTAMP_NTZ '2024-01-02 03:04:05' AS naive,
    NULL AS nothing, nullif(id, 0) AS gaps, array(id, 1) AS list, map('k', id) AS pairs,
    named_struct('A b', id, 'inner', array(named_struct('at', TIMESTAMP '2024-01-02 00:00:00'))) AS nested
FROM range(3)
"""
SCRIPT = """
import os
from pyspark.sql import SparkSession

spark, target = SparkSession.builder.getOrCreate(), os.environ["target_path"]
"""


def build(project, sql, name="t", **keys):
    project.write(f"spark_jobs/{name}.py", f"def transform(spark):\n    return spark.sql({sql!r})\n")
    project.pipeline(name, {"silver": {name: {"spark_job": f"{name}.py", **keys}}})
    return project.run(name)[f"silver.{name}"]


def by_the_job(project, table="silver.t"):
    """For each of a table's files, oldest first, whether the job wrote it and the worker did not."""
    stored, store = project.lake.require(table), project.lake.store
    entries = {entry.key: entry for entry in store.entries()}
    footers = [StagedFile.read(store, entries[stored.key(file)]).footer for file in stored.files]
    return ["parquet-cpp" not in footer.created_by for footer in footers]


@always_on_both
def test_every_reader_sees_the_same_as_if_the_worker_had_written_the_rows(job_project, any_lake, monkeypatch):
    project = job_project
    report = build(project, EVERY_TYPE)
    assert (report.read, report.written, set(by_the_job(project))) == (3, 3, {True})
    with monkeypatch.context() as patch:
        patch.setattr("pilake.writes.append.can_adopt", lambda *_: False)
        build(project, EVERY_TYPE, "old")
    new, old = project.lake.require("silver.t"), project.lake.require("silver.old")
    assert by_the_job(project, "silver.old") == [False]
    assert new.schema == old.schema
    assert new.schema.names[:5] == ["id", "preco_r", "preco_r_3", "a_b", "column_5"]
    assert [new.schema.field(name).type for name in ("naive", "nothing")] == [pa.timestamp("us", "UTC"), pa.string()]
    assert new.delta.protocol().min_reader_version == 1
    assert new.rows == 3
    for column, (low, high) in old.files[0].bounds.items():
        pairs = [file.bounds[column] for file in new.files if column in file.bounds]
        assert (min(pairs)[0], max(pair[1] for pair in pairs)) == (low, high)
    expected = project.sql("FROM silver.old ORDER BY id")
    assert project.sql("FROM silver.t ORDER BY id") == expected
    delta = DeltaTable(project.lake.uri("silver.t"), storage_options=project.lake.store.delta_options())
    assert pa.table(delta.scan()).cast(new.schema).sort_by("id").to_pylist() == expected
    assert delta.to_pyarrow_dataset().to_table().sort_by("id").to_pylist() == expected
    project.write("spark_jobs/again.py", "def transform(spark, t):\n    return t\n")
    project.pipeline("again", {"gold": {"t": {"spark_job": "again.py", "inputs": ["silver.t"]}}})
    project.run("again")
    assert project.sql("FROM gold.t ORDER BY id") == expected
    assert list(project.lake.store.entries("_work")) == []


def test_an_empty_result_has_its_columns_and_no_file(job_project):
    build(job_project, EVERY_TYPE)
    schema = job_project.lake.require("silver.t").schema
    assert build(job_project, f"{EVERY_TYPE} WHERE id > 9").written == 0
    stored = job_project.lake.require("silver.t")
    assert (stored.schema, stored.files) == (schema, [])


def test_an_append_keeps_the_stored_types_and_gains_columns(job_project):
    project = job_project
    build(project, "SELECT 1L AS n, 'a' AS v", write="append")
    build(project, "SELECT true AS new, 2L AS n", write="append")
    build(project, "SELECT 3 AS n", write="append")
    with pytest.raises(DataError, match="stored as bigint"):
        build(project, "SELECT 'four' AS n", write="append")
    assert not build(project, "SELECT 5L AS n WHERE false", write="append").changed
    build(project, "SELECT 6L AS n", write="append")
    assert by_the_job(project) == [True, True, False, True]
    expected = [(1, "a", None), (2, None, True), (3, None, None), (6, None, None)]
    assert project.rows("FROM silver.t") == expected
    assert [done.merged_files for done in maintain(project.workspace, timedelta(0), tables=["silver.t"])] == [4]
    assert project.rows("FROM silver.t") == expected


def test_checks_read_only_their_columns_and_a_rejected_row_is_left_out(job_project, minio, monkeypatch):
    project, fetched = job_project, []
    project.settings(minio.new_lake())
    get_range = BucketStore.get_range
    monkeypatch.setattr(BucketStore, "get_range", lambda *call: fetched.append(call[-1]) or get_range(*call))
    wide = ", ".join(f"sha2(CAST(id + {n} AS STRING), 512) AS text_{n}" for n in range(4))
    checks = [{"unique": "id"}, {"condition": "id >= 0", "on_fail": "reject"}, {"row_count": {"min": 1}}]

    report = build(project, f"SELECT id, {wide} FROM range(-1, 3)", checks=checks)
    assert (report.read, report.written, report.rejected) == (4, 3, 1)
    assert project.rows("SELECT min(id), count(*) FROM silver.t") == [(0, 3)]

    fetched.clear()
    # A preview would read the first page of every column, which is much of so small a table.
    report = build(project, f"SELECT id, {wide} FROM range(40000)", checks=checks, preview=False)
    assert sum(fetched) < 0.1 * project.lake.require("silver.t").size
    assert (report.read, report.written, report.rejected, set(by_the_job(project))) == (40000, 40000, 0, {True})
    assert project.rows("FROM silver.t_rejects") == []

    with pytest.raises(DataError, match="unique"):
        build(project, "SELECT 1 AS id FROM range(2)", checks=checks)
    assert project.lake.require("silver.t").rows == 40000


@pytest.mark.parametrize("form", ["delta", "parquet"])
def test_a_script_reads_its_input_in_place_and_only_its_last_result_counts(job_project, any_lake, monkeypatch, form):
    project = job_project
    script = f"""{SCRIPT}
spark.range(7).write.format("{form}").save(target)
spark.read.format("delta").load(os.environ["source_path"]).write.format("{form}").mode("overwrite").save(target)
"""
    project.write("spark_jobs/job.py", script)
    gold = {"t": {"spark_job": "job.py", "inputs": ["silver.t"]}}
    for sql, rows in (("FROM range(3) t(id)", [(0,), (1,), (2,)]), ("FROM range(0) t(id)", [])):
        project.pipeline("p", {"silver": {"t": {"sql": sql}}, "gold": gold})
        project.run("p", only=["silver.t"])
        with monkeypatch.context() as patch:
            patch.delattr("pilake.lake.parquet.ParquetFiles.write")
            project.run("p", only=["gold.t"])
        assert project.rows("FROM gold.t ORDER BY id") == project.rows("FROM silver.t") == rows


def test_an_input_that_has_lost_a_file_is_not_read_as_fewer_rows(job_project):
    project = job_project
    project.write("spark_jobs/job.py", "def transform(spark, t):\n    return t\n")
    silver = {"t": {"sql": "SELECT 1 AS n", "write": "append"}}
    project.pipeline("p", {"silver": silver, "gold": {"t": {"spark_job": "job.py", "inputs": ["silver.t"]}}})
    for _ in range(2):
        project.run("p", only=["silver.t"])
    stored = project.lake.require("silver.t")
    project.lake.store.delete([stored.key(stored.files[0])])
    with pytest.raises(PilakeError, match=stored.files[0].path):
        project.run("p", only=["gold.t"])
    assert project.lake.stored("gold.t") is None


def test_the_files_of_an_attempt_that_was_not_committed_are_left_out(sail_project):
    runner = sail_project.options["spark"]

    def submit(job):
        runner.submit_to_sail(job)
        for attempt in ("_temporary/0/_temporary/attempt_1_m_000000_0", "_temporary/0/task_1_m_000000"):
            folder = Path(json.loads(job.manifest.read_text())["target"], attempt)
            folder.mkdir(parents=True)
            pq.write_table(pa.table({"id": [0]}), folder / "part-00000-c000.snappy.parquet")

    sail_project.options["spark"] = replace(runner, submit_to_sail=submit)
    build(sail_project, "SELECT id FROM range(2)")
    assert sail_project.rows("FROM silver.t ORDER BY id") == [(0,), (1,)]


@pytest.mark.slow
def test_upkeep_removes_what_a_worker_leaves_that_dies_between_two_moves(sail_project):
    project = sail_project
    build(project, "SELECT id FROM range(2)")
    before = {entry.key for entry in project.lake.store.entries("02_silver") if "/part-" in entry.key}
    project.write("spark_jobs/t.py", "def transform(spark):\n    return spark.range(100_000)\n")
    dying = (
        "import os, pilake\nfrom pilake.lake.store import FolderStore\nmove = FolderStore.move\n"
        "FolderStore.move = lambda *call: (move(*call), os._exit(9))\npilake.open().run('t')"
    )
    assert subprocess.run([project.command()[0], "-c", dying], cwd=project.root).returncode == 9

    def left():
        return {
            entry.key for entry in project.lake.store.entries() if re.search(r"(_work.*|part-.*)\.parquet", entry.key)
        } - before

    assert {key.partition("/")[0] for key in left()} == {"_work", "02_silver"}
    assert project.rows("SELECT count(*) FROM silver.t") == [(2,)]
    assert not any(done.error for done in maintain(project.workspace, timedelta(days=7)))
    assert left() == set()
