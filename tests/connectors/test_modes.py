"""The four sync modes, on every kind of source."""

import json

import psycopg
import pytest
from deltalake import DeltaTable

from pilake.errors import ConfigError, TransientError
from tests.connectors.conftest import on
from tests.connectors.servers import Relay, serving

INCREMENTAL = {"mode": "incremental", "cursor": "updated_at"}
NETWORKED = ("postgres", "mysql", "mongodb", "http")


@pytest.fixture
def orders(origin):
    origin.create()
    return origin


@on()
def test_overwrite_shows_the_newest_load_and_append_every_load(orders):
    orders.insert((1, "a", 0), (2, "b", 1))
    orders.declare()
    orders.load()
    orders.delete(1)
    orders.load()
    assert orders.loaded() == [(2, "b")]
    assert len(orders.loaded("bronze_all")) == 3
    orders.declare(mode="append")
    orders.load()
    assert orders.loaded() == [(2, "b"), (2, "b")]
    orders.declare()
    orders.delete(2)
    orders.load()
    assert orders.loaded() == []


@on()
def test_a_later_row_with_the_saved_cursor_value_is_loaded_exactly_once(orders):
    orders.declare(**INCREMENTAL)
    orders.insert((0, "old", 0), *[(key, "tie", 1.5) for key in range(1, 22)])
    assert orders.load().written == 22
    orders.insert(*[(key, "tie", 1.5) for key in range(22, 61)])
    assert orders.load().written == 39
    idle = orders.load()
    assert (idle.written, idle.changed) == (0, False)
    assert [key for key, _ in orders.loaded()] == list(range(61))


@on()
def test_a_row_committed_late_within_the_lookback_arrives_once(orders):
    orders.declare(**INCREMENTAL, lookback="10m")
    orders.insert((1, "a", 0), (2, "b", 900), (3, "c", 1000))
    orders.load()
    orders.insert((4, "late", 400), (5, "too late", 200), (6, "new", 1001))
    assert orders.load().written == 2
    assert orders.load().written == 0
    assert [key for key, _ in orders.loaded()] == [1, 2, 3, 4, 6]


@on("postgres")
def test_a_transaction_that_was_open_during_a_load_arrives_on_the_next(orders):
    orders.declare(**INCREMENTAL, lookback="1m")
    with psycopg.connect(orders.server.url) as slow:
        slow.execute(f"INSERT INTO {orders.name}.orders VALUES (1, 'slow', now())")
        orders.execute("INSERT INTO orders VALUES (2, 'quick', now())")
        assert orders.load().written == 1
    assert orders.load().written == 1
    assert orders.loaded() == [(1, "slow"), (2, "quick")]


@on()
def test_with_a_key_readers_see_the_newest_row(orders):
    orders.declare(**INCREMENTAL, key="id")
    orders.insert((1, "first", 0), (2, "first", 5), (3, "second", 3), (3, "first", 2))
    orders.load()
    orders.delete(1)
    orders.delete(2)
    orders.insert((1, "second", 9), (2, "same instant", 5))
    assert orders.load().written == 2
    assert orders.loaded() == [(1, "second"), (2, "same instant"), (3, "second")]


@on()
def test_identical_rows_and_rows_without_a_cursor_are_each_loaded_once(orders):
    orders.declare(**INCREMENTAL)
    orders.insert((1, "twin", 0), (1, "twin", 0), (2, "blank", None))
    assert orders.load().written == 3
    orders.insert((1, "twin", 0), (2, "blank", None), (3, None, None))
    assert orders.load().written == 3
    assert orders.load().written == 0
    assert orders.loaded() == [*[(1, "twin")] * 3, *[(2, "blank")] * 2, (3, None)]


@on()
def test_a_row_dated_in_the_future_does_not_hide_the_rows_that_follow(orders):
    orders.declare(**INCREMENTAL)
    orders.insert((1, "a", 0), (2, "typo", 200 * 365 * 86400))
    assert "future" in orders.load().warnings[0]
    orders.insert((3, "c", 10))
    assert orders.load().written == 1
    assert len(orders.loaded()) == 3


@on()
def test_more_ties_than_can_be_remembered_are_loaded_once_with_a_warning(orders, monkeypatch):
    monkeypatch.setattr("pilake.sources.cursor.MAX_REMEMBERED", 5)
    orders.declare(**INCREMENTAL)
    orders.insert(*[(key, "tie", 0) for key in range(9)])
    assert "More than 5 rows share" in orders.load().warnings[0]
    orders.insert((9, "later", 0.001))
    assert not orders.load().warnings
    assert [key for key, _ in orders.loaded()] == list(range(10))


@on()
def test_an_empty_source_can_be_filled_later(orders):
    orders.declare(**INCREMENTAL)
    assert orders.load().written == 0
    orders.insert((1, "a", 0))
    orders.load()
    assert orders.loaded() == [(1, "a")]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("pilake.sources.sql.postgres.BATCH_BYTES", 50_000)
    monkeypatch.setattr("pilake.sources.sql.alchemy.BATCH_BYTES", 50_000)
    monkeypatch.setattr("pilake.sources.mongodb.BATCH_DOCUMENTS", 200)
    monkeypatch.setattr("pilake.sources.http.BATCH_PAGES", 4)


@on(*NETWORKED)
@pytest.mark.usefixtures("small_batches")
def test_a_cut_connection_fails_the_load_and_a_first_load_resumes(orders):
    rows = [(key, "x" * 400, key // 70) for key in range(2000)]
    orders.insert(*rows)
    orders.project.settings({"PILAKE_COMMIT_ROWS": 300})
    with serving(Relay(orders.port)) as relay:
        orders.connect(relay.port)
        orders.declare(**INCREMENTAL)
        relay.allowance = 500_000
        with pytest.raises(TransientError):
            orders.load()
        kept = len(orders.loaded())
        assert 300 <= kept < 2000

        relay.allowance, relay.passed = None, 0
        assert orders.load().written == 2000 - kept
        assert relay.passed < 200_000 + (2000 - kept) * 520  # the log-in, and not the rows already kept
        assert [key for key, _ in orders.loaded()] == list(range(2000))

        orders.declare(mode="overwrite")
        orders.delete(0)
        relay.allowance, relay.passed = 500_000, 0
        with pytest.raises(TransientError):
            orders.load()
        assert len(orders.loaded("bronze_all")) == len(orders.loaded()) == 2000


@on("sqlite")
def test_a_locked_sqlite_file_can_be_retried(orders):
    orders.declare()
    orders.execute("BEGIN EXCLUSIVE")
    with pytest.raises(TransientError, match="locked"):
        orders.load()


def by_pilake(project):
    project.cli("maintain", "--retention", "0s", "--yes", check=True)


def by_another_program(project):
    table = DeltaTable(project.root / "lake/01_bronze/orders")
    table.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    table.optimize.compact()
    table.create_checkpoint()
    table.cleanup_metadata()


@on("sqlite")
@pytest.mark.parametrize("maintain", [pytest.param(by_pilake, marks=pytest.mark.slow), by_another_program])
def test_state_survives_compaction_and_log_clean_up(orders, maintain):
    orders.declare(**INCREMENTAL)
    for key in range(5):
        orders.insert((key, "tie", 0))
        orders.load()
    maintain(orders.project)
    folder = orders.project.root / "lake/01_bronze/orders"
    assert len(DeltaTable(folder).file_uris()) == 1
    assert not (folder / "_delta_log" / f"{4:020}.json").exists()
    orders.insert((5, "tie", 0))
    assert orders.load().written == 1
    assert len(orders.loaded()) == 6


@on("sqlite")
@pytest.mark.slow
def test_state_can_be_shown_and_reset(orders):
    orders.declare(**INCREMENTAL)
    orders.insert((1, "a", 0), (2, "b", 60))
    orders.load()
    shown = json.loads(orders.project.cli("state", "bronze.orders", check=True).stdout)["state"]
    assert shown["cursor"] == "updated_at" and "2024-05-01 12:01:00" in str(shown["value"])

    orders.declare(mode="incremental", cursor="id")
    with pytest.raises(ConfigError, match=r"pilake state bronze\.orders --reset"):
        orders.load()
    orders.project.cli("state", "bronze.orders", "--reset", "--yes", check=True)
    orders.delete(1)
    assert orders.load().written == 1
    assert orders.loaded() == [(2, "b")]
    assert len(orders.loaded("bronze_all")) == 3


@on("sqlite")
def test_changing_to_incremental_doubles_no_row(orders):
    orders.insert((1, "a", 0))
    orders.declare()
    orders.load()
    orders.declare(**INCREMENTAL)
    orders.load()
    assert orders.loaded() == [(1, "a")]


@on("sqlite")
def test_a_longer_lookback_or_a_new_column_doubles_no_row(orders):
    orders.insert((1, "a", 0), (2, "b", 60), (3, "c", None))
    orders.declare(**INCREMENTAL)
    orders.load()
    orders.declare(**INCREMENTAL, lookback="1h")
    orders.execute("ALTER TABLE orders ADD COLUMN shop text DEFAULT 'main'")
    assert orders.load().written == 0
    orders.execute("INSERT INTO orders VALUES (4, 'd', '2024-05-01 12:01:00', 'other')")
    assert orders.load().written == 1
    assert orders.load().written == 0
