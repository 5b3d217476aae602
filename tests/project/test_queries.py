import csv
import io
import sys
from datetime import date
from decimal import Decimal

import pytest

import pilake


def rows(result):
    return [tuple(row.values()) for row in result.to_arrow().to_pylist()]


def test_parameters_are_values_and_never_sql(shop):
    shop.run("shop")
    assert rows(shop.sql("SELECT city FROM bronze.orders WHERE id = $id", id=3)) == [("Recife",)]
    assert rows(shop.sql("FROM silver.orders WHERE city = $query", query="x' OR 1 = 1 --")) == []
    assert rows(shop.sql("SELECT id FROM silver.orders WHERE id IN $ids ORDER BY id", ids=[1, 3])) == [(1,), (3,)]
    given = {"day": date(2026, 1, 2), "price": Decimal("1.10"), "nothing": None}
    assert rows(shop.sql("SELECT $day, $price, $nothing::TEXT", **given)) == [tuple(given.values())]


def test_a_name_shows_what_it_shows_in_the_command(shop, project):
    project.pipeline("stock", "bronze:\n  stock: {source: file, path: data/stock.csv, mode: append, key: [id]}\n")
    project.write("targets.csv", "Cidade;Meta\nRecife;1.234,5\n")
    shop.run("shop")
    for units in (1, 2):
        project.write("data/stock.csv", f"id,units\n1,{units}\n")
        shop.run("stock")
    assert shop.table("bronze.stock").to_arrow()["units"].to_pylist() == [2]
    assert sorted(shop.table("bronze_all.stock").to_arrow()["units"].to_pylist()) == [1, 2]
    assert rows(shop.table("business.best")) == [("Recife", 17)]
    query = """
        SELECT city, meta::DOUBLE, mask_cpf('111.444.777-35'), units
        FROM business.best JOIN 'targets.csv' ON city = cidade, bronze.stock
    """
    _, printed = csv.reader(io.StringIO(project.cli("sql", query, "--format", "csv", check=True).stdout))
    assert [list(map(str, row)) for row in rows(shop.sql(query))] == [printed]
    assert printed[:2] == ["Recife", "1234.5"]


def test_a_table_can_be_read_as_it_was(shop):
    shop.run("shop")
    shop.run("shop")
    assert sorted(rows(shop.table("gold.revenue", version=0))) == [("Natal", 5), ("Recife", 17)]
    assert sorted(rows(shop.table("Gold.Revenue"))) == [("Natal", 10), ("Recife", 34)]
    assert len(rows(shop.table("bronze_all.orders", 0))) == 3


def test_a_result_outlives_its_table_and_converts_again_and_again(shop, project):
    shop.run("shop")
    result = shop.sql("FROM gold.revenue ORDER BY city")
    project.cli("drop", "gold.revenue", "--yes", check=True)
    expected = [{"city": "Natal", "total": 5}, {"city": "Recife", "total": 17}]
    for _ in range(2):
        assert result.to_arrow().to_pylist() == expected
        assert result.to_pandas().to_dict("records") == expected
        assert result.to_polars().to_dicts() == expected
    assert repr(result).startswith("<2 row(s) of (city, total)")
    assert list((project.root / ".pilake/scratch").iterdir()) == []


def test_a_null_changes_no_number_in_pandas(shop):
    frame = shop.sql("FROM (VALUES (9007199254740993, true, 0.10), (NULL, NULL, NULL)) t(id, ok, price)").to_pandas()
    assert [str(kind) for kind in frame.dtypes[:2]] == ["Int64", "boolean"]
    assert (int(frame["id"][0]), frame["price"][0]) == (9007199254740993, Decimal("0.10"))


def test_an_empty_result_keeps_its_columns(shop):
    result = shop.sql("SELECT 1 AS n WHERE false")
    assert list(result.to_pandas()) == result.to_polars().columns == ["n"]


def test_a_missing_library_is_named(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(pilake.PilakeError, match="pip install polars"):
        shop.sql("SELECT 1").to_polars()


def test_a_mistake_is_explained_at_the_call_that_has_it(shop):
    shop.run("shop")
    mistakes = {
        "Did you mean `gold.revenue`": lambda: shop.table("gold.revenu"),
        "Did you mean `business.best`": lambda: shop.table("business.bset"),
        "'revenue' is not a table's name": lambda: shop.table("revenue"),
        "'orders.csv' is not a table's name": lambda: shop.table("orders.csv"),
        "LIMIT 1' is not a table's name": lambda: shop.table("gold.revenue LIMIT 1"),
        "has no version 9": lambda: shop.table("gold.revenue", 9),
        "has no version -1": lambda: shop.table("gold.revenue", -1),
        "'0' is not a whole number": lambda: shop.table("gold.revenue", "0"),
        "only tables have versions": lambda: shop.table("business.best", 0),
        "Did you mean `silver.orders`": lambda: shop.sql("FROM silver.order WHERE id = $id", id=1),
        "citty": lambda: shop.sql("SELECT citty FROM gold.revenue"),
        "syntax error": lambda: shop.sql("SELEC 1"),
        "The query is empty": lambda: shop.sql(" "),
        r"no value for \$id": lambda: shop.sql("SELECT $id", di=1),
        r"no parameter \$city": lambda: shop.sql("SELECT $id", id=1, city="Natal"),
        "Recife|Natal": lambda: shop.sql("SELECT city::INT FROM gold.revenue"),
        "object": lambda: shop.sql("SELECT $id", id=object()),
    }
    for message, call in mistakes.items():
        with pytest.raises(pilake.PilakeError, match=message):
            call()
