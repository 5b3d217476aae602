"""A full load that equals the last one stores nothing, and any other is stored."""

from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from pilake.lake.management import restore_table
from pilake.sources.base import Checkpoint, Reject, Rows
from tests.connectors.conftest import on


def stored(project):
    return {entry.key for entry in project.lake.store.entries("01_bronze")}


@on("postgres", "mariadb", "sqlite", "http")  # MongoDB gives a document that is inserted again another _id.
def test_the_same_rows_in_another_order_store_nothing(origin):
    origin.create()
    origin.insert(*[(key, f"note {key}", 0) for key in range(60)])
    origin.declare()
    origin.load()
    before = stored(origin.project)
    origin.delete(7)
    origin.insert((7, "note 7", 0))
    report = origin.load()
    assert (report.changed, report.read, report.written, report.counts["unchanged rows"]) == (False, 60, 0, 60)
    assert stored(origin.project) == before
    origin.delete(7)
    origin.insert((7, "corrected", 0))
    assert origin.load().changed
    assert origin.project.rows("SELECT note, _load_id FROM bronze.orders WHERE id = 7") == [("corrected", 2)]


@pytest.fixture
def load(project, monkeypatch):
    """Loads these batches and rejects through the runner, and gives whether anything was stored."""

    def load(*events, run=None, **keys):
        given = [event if isinstance(event, Reject) else Rows(pa.table(event)) for event in events]
        monkeypatch.setattr("pilake.sources.http.read", lambda *_: (event for event in [*given, Checkpoint({})]))
        source = {"source": "http", "url": "http://127.0.0.1/", **keys}
        project.pipeline("p", {"params": {"shop": 1}, "bronze": {"t": source}})
        return project.run("p", **(run or {}))["bronze.t"].changed

    return load


def test_batch_boundaries_do_not_matter_and_rejects_do(any_lake, load):
    assert load({"n": [1, 2, 3]}, Reject("api", 1, "bad", b"x"))
    before = stored(any_lake)
    assert not load({"n": [3]}, Reject("api", 1, "bad", b"x"), {"n": [1, 2]})
    assert stored(any_lake) == before
    assert load({"n": [1, 2, 3]}, Reject("api", 1, "bad", b"y"))
    assert load({"n": [1, 2, 3]})
    assert load() and not load()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"n": [1, 1, 2]}, {"n": [1, 2, 2]}),
        ({"a": [1, 2], "b": [3, 4]}, {"a": [1, 2], "b": [4, 3]}),
        ({"a": ["x", None], "b": [None, "x"]}, {"a": ["x", None], "b": ["x", None]}),
        ({"a": ["x", None]}, {"a": ["x", ""]}),
        ({"a": [["x", "y"]]}, {"a": [["x, y"]]}),
        ({"a": [1]}, {"a": [1], "b": pa.nulls(1, pa.int64())}),
        # DuckDB gives the two values of each of these pairs the same hash.
        [{"a": pa.array([Decimal(text)], pa.decimal128(38, 2))} for text in ("0.00", "-0.01")],
        ({"a": ["2026-0102026-020"]}, {"a": ["2026-0192026-027"]}),
    ],
)
def test_the_smallest_difference_is_stored(load, before, after):
    assert load(before) and load(after) and not load(after)


def test_order_counts_only_where_a_key_repeats(project, load):
    load({"id": [1, 2], "n": [1, 2]}, key="id")
    assert not load({"id": [2, 1], "n": [2, 1]}, key="id")
    load({"id": [1, 1], "n": [1, 2]}, key="id")
    assert not load({"id": [1, 1], "n": [1, 2]}, key="id")
    assert load({"id": [1, 1], "n": [2, 1]}, key="id")
    assert project.rows("SELECT n FROM bronze.t") == [(1,)]


def test_it_is_compared_with_what_the_table_holds_now(project, load):
    load({"n": [1, 2]})
    load({"n": [3, 4]})
    restore_table(project.lake, "bronze.t", 0)
    assert load({"n": [3, 4]})
    DeltaTable(project.lake.uri("bronze.t")).update({"n": "5"}, predicate="n = 4")
    assert load({"n": [3, 4]})
    assert load({"n": [3, 4]}, mode="append") and load({"n": [3, 4]})
    assert load({"n": [3, 4]}, run={"rebuild": True})
    assert project.rows("SELECT n FROM bronze.t ORDER BY n") == [(3,), (4,)]


def test_a_date_is_compared_with_its_own_last_load(project, load):
    def day(number, *values):
        return load({"n": list(values)}, params={"day": "{{ ds }}"}, run={"date": f"2026-11-{number:02}"})

    assert [day(1, 1), day(2, 1), day(3, 2), day(1, 1), day(2, 2), day(2, 2)] == [True, True, True, False, True, False]
    assert project.rows("SELECT day(_date), n, _load_id FROM bronze.t ORDER BY 1") == [(1, 1, 1), (2, 2, 4), (3, 2, 3)]


@pytest.mark.parametrize("mode", ["overwrite", "replace"])
def test_the_same_rows_for_another_parameter_are_another_load(load, mode):
    def shop(number):
        run = {"params": {"shop": number}, "date": "2026-11-01"}
        return load({"n": [1]}, params={"shop": "{{ params.shop }}"}, mode=mode, run=run)

    assert [shop(1), shop(1), shop(2), shop(2)] == [True, False, True, False]
