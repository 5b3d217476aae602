"""Random queries over a shop's customers and orders, whose small ids are easily taken for one another."""

from dataclasses import dataclass

import duckdb
import pyarrow as pa
from hypothesis import strategies as st

NAMES = {1: "Ana", 2: "Bia", 3: "Caio", 4: "Davi", 5: "Eva"}
CUSTOMERS = [
    {"id": n, "code": 6 - n, "nome": name, "email": f"{name}@x.org", "referrer": n % 4 + 1, "city": "AB"[n % 2]}
    for n, name in NAMES.items()
]
ORDERS = [{"id": n, "customer_id": (n + 1) % 6 + 1, "total": n * 10} for n in range(1, 9)]

# Each has the column that identifies a row, another column with small numbers, and the table that drives it.
SOURCES = {
    "bronze.customers c": ("c.code", "c.referrer", "bronze.customers"),
    "bronze.orders o JOIN bronze.customers c ON c.id = o.customer_id": ("o.id", "o.customer_id", "bronze.orders"),
    "bronze.orders o LEFT JOIN bronze.customers c ON c.id = o.customer_id": ("o.id", "o.customer_id", "bronze.orders"),
    "bronze.orders o JOIN bronze.customers c ON c.id = o.id": ("o.id", "o.customer_id", "bronze.orders"),
    "bronze.customers c JOIN bronze.customers r ON r.id = c.referrer": ("c.code", "r.id", "bronze.customers"),
    "bronze.customers c LEFT JOIN bronze.customers r ON r.id = c.referrer": (
        "c.code",
        "c.referrer",
        "bronze.customers",
    ),
    "bronze.customers c JOIN bronze.customers r ON r.id = c.id": ("c.code", "r.referrer", "bronze.customers"),
}
IDENTIFIERS = [
    "c.id",
    "c.id AS person",
    "c.id AS person, {key} AS id",
    "{other} AS id, c.id AS customer_id",
    "c.id, {other} AS other",
    "pseudonym(c.id) AS person, {key} AS id",
    "{other} AS other, {key} AS id",
    "{key} AS id",
    "md5(CAST(c.id AS STRING)) AS id",
]
EXTRAS = [
    *["c.city"] * 4,
    "count(*) OVER (PARTITION BY c.id) AS n",
    "lag(c.nome) OVER (ORDER BY {key}) AS before",
    "rank() OVER (ORDER BY c.nome) AS n",
    "(SELECT max(nome) FROM bronze.customers) AS last",
]
FILTERS = [*[""] * 4, "WHERE {key} > 1", "WHERE c.referrer IN (SELECT id FROM bronze.customers)"]
WRAPPERS = [
    *["{0}"] * 2,
    "WITH t AS ({0}) SELECT * FROM t",
    "SELECT DISTINCT * FROM ({0}) t",
    "SELECT * FROM ({0}) a WHERE k < 3 UNION ALL SELECT * FROM ({0}) b WHERE k >= 3",
    "SELECT * FROM ({0}) t ORDER BY k LIMIT 3",
]


@dataclass(frozen=True)
class Query:
    sql: str  # Its result has one row for each value of `k`.
    driver: str


@st.composite
def queries(draw):
    source = draw(st.sampled_from(list(SOURCES)))
    key, other, driver = SOURCES[source]
    identifiers, extra, where = (draw(st.sampled_from(options)) for options in (IDENTIFIERS, EXTRAS, FILTERS))
    referrer = ", r.nome AS referrer_name" if " r " in source else ""
    select = f"SELECT {key} AS k, {identifiers}, c.nome, c.email{referrer}, {extra} FROM {source} {where}"
    return Query(draw(st.sampled_from(WRAPPERS)).format(select.format(key=key, other=other)), driver)


def plain_duckdb(customers):
    """A database that holds these customers and all the orders."""
    database = duckdb.connect()
    database.execute("CREATE SCHEMA bronze")
    database.register("customers", pa.Table.from_pylist(customers, pa.Table.from_pylist(CUSTOMERS).schema))
    database.register("orders", pa.Table.from_pylist(ORDERS))
    for table in ("customers", "orders"):
        database.execute(f"CREATE TABLE bronze.{table} AS FROM {table}")
    return database


def in_order(rows):
    return sorted(rows, key=repr)
