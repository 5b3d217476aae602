"""DuckDB learns each table's size from the log, and uses it only to plan."""

import json
from dataclasses import replace

import pytest

from pilake.lake.selection import select
from pilake.lake.session import Session


@pytest.fixture
def session(any_lake, tmp_path):
    tables = {"sales": {"sql": "SELECT range AS n, n % 7 AS shop FROM range(50000)"}}
    any_lake.pipeline("p", {"silver": {**tables, "shops": {"sql": "SELECT range AS shop FROM range(7)"}}})
    any_lake.run("p")
    with Session(any_lake.lake, tmp_path) as session:
        yield session


def scanned_sizes(node):
    """In a hash join, the last one is the side that is held in memory."""
    own = [int(node["extra_info"]["Estimated Cardinality"])] if "PARQUET" in node["name"] else []
    return own + [size for child in node["children"] for size in scanned_sizes(child)]


@pytest.mark.parametrize("tables", ["sales JOIN shops", "shops JOIN sales"])
def test_a_join_holds_the_smaller_table_in_memory(session, tables):
    for name in ("sales", "shops"):
        session.define(name, session.selected(select(session.lake, f"silver.{name}")))
    _, plan = session.row(f"EXPLAIN (FORMAT json) FROM {tables} USING (shop)")
    assert scanned_sizes(json.loads(plan)[0]) == [50000, 7]


@pytest.mark.parametrize("logged", [0, 1, 10**9])
def test_a_wrong_count_in_the_log_changes_no_result(session, logged):
    table = session.lake.require("silver.sales")
    session.define("sales", session.scan(table, [replace(file, rows=logged) for file in table.files], table.schema))
    assert session.count("sales") == 50000
    assert session.count("(FROM sales ORDER BY n LIMIT 5)") == 5
    assert session.count("sales a JOIN sales b USING (n)") == 50000
