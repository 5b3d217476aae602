"""Types, settings and errors of `source: mongodb`."""

import json
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import bson
import pytest

from pilake.errors import ConfigError, DataError, TransientError
from tests.connectors.conftest import on
from tests.connectors.origins import at
from tests.support.tools import free_port

pytestmark = on("mongodb")


def test_bson_values_arrive_exactly(origin):
    key, code, when = bson.ObjectId(), uuid.uuid4(), datetime(2024, 5, 1, 12, 0, 0, 123000, tzinfo=UTC)
    price = bson.Decimal128("12345678901234567890.12")
    nested = {"by": key, "at": when, "items": [{"price": price, "n": bson.Int64(2**53 + 1), "x": float("nan")}]}
    origin.collection.insert_one(
        {
            "_id": key,
            "big": 2**53 + 1,
            "price": price,
            "at": when,
            "ratio": 0.1,
            "raw": b"\x00\xff",
            "code": bson.Binary.from_uuid(code),
            "pattern": bson.Regex("^a", "i"),
            "nothing": None,
            "sale": nested,
        }
    )
    origin.declare()
    assert origin.load().rescued == 0
    [row] = origin.project.sql("SELECT COLUMNS('^[a-z]') FROM bronze.orders")
    sale = json.loads(row.pop("sale"), parse_float=Decimal)
    assert json.loads(row.pop("pattern")) == {"$regularExpression": {"pattern": "^a", "options": "i"}}
    assert row == {
        "id": str(key),
        "big": 2**53 + 1,
        "price": price.to_decimal(),
        "at": when,
        "ratio": 0.1,
        "raw": b"\x00\xff",
        "code": str(code),
        "nothing": None,
    }
    assert sale["items"] == [{"price": str(price), "n": 2**53 + 1, "x": "NaN"}]
    query = "SELECT sale->>'by', (sale->>'at')::timestamptz, sale->>'$.items[0].price' FROM bronze.orders"
    assert origin.project.rows(query) == [(str(key), when, str(price))]


@pytest.mark.parametrize("milliseconds", [2**60, -(2**50)])
def test_a_date_outside_the_years_1_to_9999_is_rescued(origin, milliseconds):
    far = bson.DatetimeMS(milliseconds)
    origin.collection.insert_many([{"_id": 1, "until": at(0)}, {"_id": 2, "until": far, "only": far}])
    origin.declare()
    assert origin.load().rescued == 1
    first, (until, rescued) = origin.project.rows("SELECT until, _rescued FROM bronze.orders ORDER BY id")
    assert (first, until) == ((at(0), None), None)
    assert json.loads(rescued) == {name: {"$date": {"$numberLong": str(milliseconds)}} for name in ("until", "only")}


def test_a_field_holding_text_and_numbers_keeps_every_value(origin):
    origin.declare(mode="incremental", cursor="_id")
    origin.collection.insert_many([{"_id": 1, "size": 42, "n": 1}, {"_id": 2, "size": "XL", "n": 2}])
    origin.load()
    origin.collection.insert_many([{"_id": 3, "size": {"eu": 40}, "n": "many"}, {"_id": 4, "size": 1.5, "n": 3.0}])
    assert origin.load().rescued == 1
    assert origin.project.rows("SELECT size, n, _rescued FROM bronze.orders ORDER BY id") == [
        ("42", 1, None),
        ("XL", 2, None),
        ('{"eu":40}', None, '{"n":"many"}'),
        ("1.5", 3, None),
    ]


def test_an_object_id_of_the_same_second_is_not_missed(origin):
    origin.declare(mode="incremental", cursor="_id")
    for writer in "8", "1":
        origin.collection.insert_one({"_id": bson.ObjectId("66322f40" + writer * 16)})
        assert origin.load().written == 1


def test_documents_whose_cursor_is_missing_or_of_another_kind_are_loaded_once(origin):
    origin.declare(mode="incremental", cursor="meta.at", lookback="1m")
    documents = [{"meta": {"at": value}} for value in (at(0), at(1), "yesterday", None)]
    origin.collection.insert_many([*documents, {}])
    assert origin.load().written == 5
    origin.collection.insert_many([{"meta": {"at": at(-5)}}, {"meta": {"at": 7}}])
    assert origin.load().written == 2
    origin.collection.insert_one({"meta": {"at": [at(5)]}})
    with pytest.raises(DataError, match="array"):
        origin.load()


def test_filter_fields_and_columns(origin):
    origin.collection.insert_many([{"_id": n, "at": at(n * 86400), "price": n, "secret": "x"} for n in range(3)])
    origin.declare(filter={"at": {"$gte": date(2024, 5, 3)}}, fields=["price"], columns={"price": "decimal(9,2)"})
    origin.load()
    [row] = origin.project.sql("SELECT COLUMNS('^[a-z]') FROM bronze.orders")
    assert repr(row) == "{'id': 2, 'price': Decimal('2.00')}"


def test_mistakes_are_named_and_not_retried(origin):
    origin.create()
    for settings, words in [({"collection": "ordres"}, "It has: orders"), ({"filter": {"a": {"$nope": 1}}}, "nope")]:
        origin.declare(**settings)
        with pytest.raises(ConfigError, match=words):
            origin.load()


def test_a_refused_login_and_a_server_that_is_down_are_told_apart_without_the_password(origin):
    origin.declare()
    for port, wait, kind in [(origin.port, 30000, ConfigError), (free_port(), 100, TransientError)]:
        address = f"mongodb://me:s3cret@127.0.0.1:{port}/shop?serverSelectionTimeoutMS={wait}"
        origin.project.settings({"AIRFLOW_CONN_SHOP": address})
        with pytest.raises(kind, match="connection 'shop'") as raised:
            origin.load()
        assert "s3cret" not in str(raised.value)


def test_a_password_with_punctuation_logs_in(origin):
    origin.client.admin.command("createUser", origin.name, pwd="p@ss/w:%rd", roles=["readAnyDatabase"])
    address = f"mongodb://{origin.name}:p%40ss%2Fw%3A%25rd@127.0.0.1:{origin.port}/{origin.name}?authSource=admin"
    origin.project.settings({"AIRFLOW_CONN_SHOP": address})
    origin.insert((1, "a", 0))
    origin.declare()
    assert origin.load().written == 1
