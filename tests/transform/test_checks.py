"""Each test runs on DuckDB and on Spark."""

import pyarrow as pa
import pytest

from pilake.errors import DataError

ORDERS = [("id", pa.int64()), ("seller", pa.int64()), ("total", pa.int64())]
SELLERS = {"sellers": {"sql": "SELECT 7 AS id"}}


def test_rejected_rows_are_kept_with_every_reason(story):
    checks = [
        {"name": "it's positive", "condition": "total > 0 -- NULL fails", "on_fail": "reject"},
        {"not_null": "id", "on_fail": "reject"},
        {"unique": ["id"], "on_fail": "reject"},
        {"column": "seller", "references": "silver.sellers.id", "on_fail": "reject"},
    ]
    story.declare(ORDERS, others=SELLERS, checks=checks)
    report = story.load((1, 7, 5), (2, None, 5), (3, 7, None), (None, 8, -1), (4, 7, 1), (4, 7, 2))
    assert story.rows() == [(1, 7, 5), (2, None, 5)]
    assert story.rows("id, _reason", "silver.t_rejects") == [
        (3, "it's positive"),
        (4, "unique(id)"),
        (4, "unique(id)"),
        (None, "it's positive; not_null(id); seller references silver.sellers.id"),
    ]
    assert (report.read, report.written, report.rejected) == (6, 2, 4)
    story.load((3, 7, 1))
    assert story.rows(table="silver.t_rejects") == []


def test_warn_writes_the_row_and_fail_writes_nothing(story):
    checks = [{"condition": "total < 10", "on_fail": "warn"}, {"name": "positive", "condition": "total > 0"}]
    story.declare(ORDERS, checks=checks)
    assert story.load((1, 7, 50)).warnings == ["check total < 10 failed: 1 row(s)"]
    with pytest.raises(DataError, match="check positive failed: 2 row"):
        story.load((1, 7, 0), (2, 7, -1), (3, 7, 1))
    assert (story.rows(), story.version) == ([(1, 7, 50)], 0)


def test_row_count_is_of_the_table_after_the_write(story):
    story.declare(ORDERS, incremental=True, write="append", checks=[{"row_count": {"min": 2, "max": 3}}])
    story.load((1, 7, 1), (2, 7, 1))
    story.load((3, 7, 1))
    with pytest.raises(DataError, match="would have 4 row"):
        story.load((4, 7, 1))
    assert story.rows("id") == [(1,), (2,), (3,)]


def test_unique_sees_stored_rows_and_incremental_rejects_pile_up(story):
    checks = [{"unique": "seller", "on_fail": "reject"}]
    story.declare(ORDERS, incremental=True, write="upsert", key=["id"], checks=checks)
    story.load((1, 7, 1), (2, 8, 1), (3, 8, 1))
    story.load((4, 7, 2))
    story.load((1, 7, 3))
    assert story.rows() == [(1, 7, 3)]
    assert story.rows("id", "silver.t_rejects") == [(2,), (3,), (4,)]
