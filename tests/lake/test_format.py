"""A lake that format 1's first release stored, with its workspace. The archive is never made again.

It holds the example pipelines after their runs, and in `rows.json` what each table showed then.
"""

import gzip
import json
import subprocess
from pathlib import Path

import pytest

from tests.support.project import Project

PIPELINES = ("shop", "salespeople", "invoices", "vaccines")


@pytest.fixture
def stored(tmp_path):
    subprocess.run(["tar", "-xzf", Path(__file__).with_name("format-1.tar.gz"), "-C", tmp_path], check=True)
    return Project(tmp_path)


def rows_as_text(project, tables):
    return {table: sorted(row for (row,) in project.rows(f"SELECT t::VARCHAR FROM {table} t")) for table in tables}


def test_every_table_opens_whole(stored):
    saved = json.loads((stored.root / "rows.json").read_text())
    assert set(saved) == set(stored.lake.names())
    assert rows_as_text(stored, saved) == saved


def test_its_pipelines_go_on_from_their_state_and_its_versions_come_back(stored):
    tables = [name for name in stored.lake.names() if not name.startswith("gold.")]
    before = rows_as_text(stored, tables)
    for name in PIPELINES:
        stored.run(name)
    # Invoices' events have one more field than they had then.
    before["bronze.nfe_events"] = [row[:-1] + ", 'csitnfe': NULL}" for row in before["bronze.nfe_events"]]
    assert rows_as_text(stored, tables) == before

    header = "id,store_id,ordered_on,product,quantity,unit_price\n"
    stored.write("examples/shop/orders/new.csv", f"{header}61,1,2026-04-01,x,1,2.00\n")
    assert stored.run("shop")["silver.orders"].read == 1
    assert stored.rows("SELECT sum(orders) FROM gold.revenue") == [(60,)]
    stored.cli("restore", "silver.orders", "--version", 0, check=True)
    assert stored.rows("SELECT count(*) FROM silver.orders") == [(59,)]


def test_the_first_write_raises_the_format_and_reading_does_not(stored):
    marker = stored.root / "lake" / "_pilake.json"
    stored.rows("FROM gold.revenue")
    assert json.loads(marker.read_text()) == {"format": 1}
    stored.run("shop")
    assert json.loads(marker.read_text()) == {"format": 2}


def test_fields_that_a_later_release_adds_to_a_state_are_passed_over_and_kept(stored):
    for path in stored.root.glob("lake/*/*/_pilake/*.json.gz"):
        state = json.loads(gzip.decompress(path.read_bytes()))
        privacy = {**state["privacy"], "later": 1} if state["privacy"] else {}
        path.write_bytes(gzip.compress(json.dumps({**state, "privacy": privacy, "later": [1]}).encode()))
    before = stored.lake.stored("gold.doses_by_city").version
    stored.run("vaccines")
    after = stored.lake.stored("gold.doses_by_city")
    assert (after.version > before, after.state.unknown) == (True, {"later": [1]})
