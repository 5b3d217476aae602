"""`deletes: detect`: what each kind of database lists as its keys, and the rows that come back."""

import uuid
from datetime import date

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pilake.errors import ConfigError, DataError
from pilake.sources import presence
from tests.connectors.conftest import on
from tests.connectors.origins import Sqlite, at
from tests.support.project import Project

DETECT = {"mode": "incremental", "cursor": "updated_at", "key": "id", "deletes": "detect"}
DATABASES = ("postgres", "mysql", "sqlite", "mongodb")


@pytest.fixture
def orders(origin):
    origin.create()
    origin.insert(*[(key, "first", key) for key in range(1, 6)])
    origin.declare(**DETECT)
    origin.load()
    return origin


def keys(origin):
    return [key for key, _ in origin.loaded()]


@on(*DATABASES)
def test_a_deleted_row_goes_and_comes_back_whatever_its_cursor(orders):
    orders.delete(1)
    orders.delete(5)  # The cursor stands at this row, and remembers it.
    assert (orders.load().counts["keys deleted"], keys(orders)) == (2, [2, 3, 4])
    orders.insert((1, "restored", 1), (5, "first", 5), (0, "late", 0))
    assert not orders.load().warnings
    assert orders.loaded() == [(0, "late"), (1, "restored"), *((key, "first") for key in range(2, 6))]
    assert not orders.load().changed


@on(*DATABASES)
def test_an_emptied_source_meets_the_guard(orders):
    for key in range(1, 6):
        orders.delete(key)
    with pytest.raises(DataError, match="5 of 5"):
        orders.load()
    assert keys(orders) == [1, 2, 3, 4, 5]


@on(*DATABASES)
def test_writes_between_the_rows_and_the_keys_lose_and_double_nothing(orders, monkeypatch):
    if isinstance(orders, Sqlite):
        orders.execute("PRAGMA journal_mode = WAL")  # Otherwise a reader keeps writers out.

    def written_meanwhile(names, behind, report):
        orders.delete(2)
        orders.delete(3)
        orders.insert((3, "updated", 8), (7, "new", 9))
        return presence.list_keys(names, behind, report)

    orders.insert((6, "new", 6))
    with monkeypatch.context() as patch:
        for module in ("sql", "mongodb"):
            patch.setattr(f"pilake.sources.{module}.list_keys", written_meanwhile)
        orders.load()
    assert {1, 3, 4, 5, 6} <= set(keys(orders))
    orders.load()
    assert orders.loaded() == [(1, "first"), (3, "updated"), (4, "first"), (5, "first"), (6, "new"), (7, "new")]
    assert orders.loaded("bronze_all").count((7, "new")) == 1


@on("postgres")
def test_keys_of_several_columns_and_types_in_a_query(origin, monkeypatch):
    monkeypatch.setattr(presence, "MAX_NAMED", 0)
    origin.execute(
        'CREATE TABLE sales ("Código" uuid, day date, part numeric, open boolean, updated_at timestamptz)',
        f"INSERT INTO sales SELECT '{uuid.UUID(int=1)}', '2024-01-01', g / 2.0, true, to_timestamp(g) "
        "FROM generate_series(1, 4) g",
    )
    for change, parts in [("true", [0.5, 1, 1.5, 2]), ("part <> 1", [0.5, 1.5, 2]), ("true", [0.5, 1, 1.5, 2])]:
        origin.execute(f"UPDATE sales SET open = {change}")
        origin.query("SELECT * FROM sales WHERE open", **DETECT | {"key": ["codigo", "day", "part"]})
        expected = [(date(2024, 1, 1), part) for part in parts]
        assert origin.project.rows("SELECT day, part FROM bronze.orders ORDER BY 2") == expected


@on("mongodb")
@pytest.mark.parametrize("where", [{"key": "_id"}, {"key": "id", "collection": "view", "filter": {"n": {"$gte": 0}}}])
def test_object_ids_as_keys(origin, where):
    origin.collection.insert_many(documents := [{"n": number, "updated_at": at(number)} for number in range(3)])
    origin.collection.database.create_collection("view", viewOn="orders", pipeline=[])
    origin.project.pipeline("shop", {"bronze": {"orders": origin.source() | DETECT | where}})
    origin.load()
    origin.collection.delete_one({"n": 0})
    origin.load()
    assert origin.project.rows("SELECT n FROM bronze.orders ORDER BY n") == [(1,), (2,)]
    origin.collection.insert_one(documents[0])
    assert origin.load().written == 1


@on("postgres", "sqlite")
@pytest.mark.parametrize("names", [{}, {"key": "code", "cursor": "changed_at"}], ids=["old", "new"])
def test_a_renamed_key_and_cursor_go_on(orders, names):
    orders.execute(
        "ALTER TABLE orders RENAME id TO code",
        "ALTER TABLE orders RENAME updated_at TO changed_at",
        "DELETE FROM orders WHERE code = 2",
    )
    with pytest.raises(ConfigError, match="renamed"):
        orders.load()
    orders.insert((6, "new", 6), (0, "late", 0))
    orders.declare(**DETECT | names, renamed={"code": "id", "changed_at": "updated_at"})
    assert not orders.load().warnings
    assert keys(orders) == [0, 1, 3, 4, 5, 6]
    assert not orders.load().changed


@on("mongodb")
def test_documents_that_have_the_keys_old_name_are_not_deleted(orders):
    orders.collection.update_many({"key": {"$gt": 3}}, {"$rename": {"key": "code"}})
    orders.delete(1)
    orders.declare(**DETECT, renamed={"code": "key"})
    orders.load()
    assert keys(orders) == [2, 3, 4, 5]


@settings(max_examples=6)
@given(st.lists(st.dictionaries(st.integers(0, 3), st.sampled_from([None, 0, 5, 9])), min_size=3, max_size=5))
def test_bronze_has_the_keys_of_the_source_after_any_inserts_and_deletes(tmp_path_factory, days):
    """Each day gives the keys that are there, and the cursor of those that are new."""
    origin, held = Sqlite(Project(tmp_path_factory.mktemp("workspace"))), {}
    origin.connect(None)
    origin.create()
    origin.declare(**DETECT, lookback="4s", max_deletes="100%")
    for day in days:
        for key in held.keys() - day.keys():
            origin.delete(key)
        origin.insert(*[(key, str(day[key]), day[key]) for key in day.keys() - held.keys()])
        held = {key: held.get(key, time) for key, time in day.items()}
        origin.load()
        assert origin.loaded() == sorted((key, str(time)) for key, time in held.items())
    origin.close()


@pytest.mark.slow
def test_more_text_keys_than_the_comparison_can_hold_in_memory(project, postgres):
    table = f"t{uuid.uuid4().hex}"
    rows = "SELECT md5(n::text) AS id, n AS updated_at FROM generate_series(1, 2000000) n"
    project.settings({"AIRFLOW_CONN_SHOP": postgres.url})
    project.pipeline("shop", {"bronze": {"t": {"source": "sql", "connection": "shop", "table": table, **DETECT}}})
    with psycopg.connect(postgres.url, autocommit=True) as db:
        db.execute(f"CREATE UNLOGGED TABLE {table} AS {rows}")
        project.run("shop")
        db.execute(f"DELETE FROM {table} WHERE updated_at % 1000 = 1")
        assert project.run("shop")["bronze.t"].counts["keys deleted"] == 2000
        db.execute(f"DROP TABLE {table}")
    assert project.rows("SELECT count(*), count(*) FILTER (updated_at % 1000 = 1) FROM bronze.t") == [(1998000, 0)]
