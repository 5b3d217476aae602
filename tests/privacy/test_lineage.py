"""What the structure of a query proves, against what plain DuckDB does when a person is taken out of its input."""

from functools import cache

import pytest
from hypothesis import given, settings

from pilake.pipeline.lineage import Relation, trace
from pilake.pipeline.ownership import Ownership
from tests.privacy.queries import CUSTOMERS, NAMES, ORDERS, in_order, plain_duckdb, queries

INPUTS = {
    "bronze.customers": Relation(list(CUSTOMERS[0]), Ownership.of(["id"])),
    "bronze.orders": Relation(list(ORDERS[0])),
}
C, BOTH = "bronze.customers", "bronze.orders o JOIN bronze.customers c ON c.id = o.customer_id"
EXACT = {
    f"FROM {C}": "id",
    f"SELECT ID AS \"Código\", nome FROM {C} WHERE city = 'A' ORDER BY nome": "codigo",
    f"SELECT pseudonym(id), nome FROM {C}": "pseudonym_id",
    f"SELECT CAST(id AS VARCHAR) AS a, a AS b FROM {C}": "a b",
    f"SELECT * EXCLUDE (id), id AS who FROM {C}": "who",
    f"SELECT * RENAME (id AS who, code AS id) FROM {C}": "who",
    f"SELECT referrer AS id, id AS referrer FROM {C}": "referrer",
    f"SELECT o.id, o.customer_id, c.nome FROM {BOTH}": "customer_id",
    f"SELECT * FROM {BOTH}": "customer_id",
    f"SELECT o.customer_id, nome FROM bronze.orders o, {C} c WHERE o.customer_id = c.id AND total > 0": "customer_id",
    f"SELECT id, nome, total FROM {C} LEFT JOIN bronze.orders USING (id)": "id",
    f"SELECT id, a.nome, b.email FROM {C} a LEFT JOIN {C} b USING (id)": "id",
    f"SELECT a.id, a.referrer, b.nome FROM {C} a JOIN {C} b ON b.id = a.referrer": "id referrer",
    f"SELECT c.id, sum(total) AS total FROM {BOTH} GROUP BY ALL HAVING count(*) > 0": "id",
    f"SELECT c.id AS who, o.id FROM {BOTH} QUALIFY row_number() OVER (PARTITION BY c.id ORDER BY total) = 1": "who",
    f"SELECT DISTINCT ON (c.id) c.id, total FROM {BOTH} ORDER BY c.id, total": "id",
    f"SELECT id, (SELECT sum(total) FROM bronze.orders WHERE customer_id = c.id) AS total FROM {C} c": "id",
    f"SELECT id, x FROM {C}, unnest([1, 2]) AS t(x)": "id",
    f"SELECT id, nome FROM {C} UNION ALL BY NAME SELECT email, id FROM {C}": "id",
    f"SELECT id, lag(nome) OVER w AS before FROM {C} WINDOW w AS (PARTITION BY id ORDER BY code)": "id",
    f"WITH a AS (SELECT id AS x FROM {C}), b AS (SELECT x AS y FROM a) FROM b": "y",
}
INEXACT = {
    f"SELECT id, nome FROM {C} ORDER BY nome LIMIT 2": "id",
    f"SELECT id, nome FROM {C} QUALIFY row_number() OVER (PARTITION BY city ORDER BY id) = 1": "id",
    f"SELECT id, nome FROM {C} WHERE code > (SELECT avg(code) FROM {C})": "id",
    f"SELECT a.id FROM {C} a ANTI JOIN {C} b ON b.referrer = a.id": "id",
    f"SELECT o.customer_id, nome FROM {C} c RIGHT JOIN bronze.orders o ON c.id = o.customer_id": "customer_id",
}
NO_PROOF = [
    f"SELECT code AS id, nome FROM {C}",
    f"SELECT id + 1 AS id, nome FROM {C}",
    f"SELECT -id, id FROM {C}",
    f"SELECT * REPLACE (code AS id) FROM {C}",
    f"SELECT o.id, c.id, nome FROM {BOTH}",
    f"SELECT coalesce(id, code) AS id, nome FROM {C}",
    f"SELECT max(id) AS id, city FROM {C} GROUP BY city",
    f"SELECT id, count(*) FROM {C} GROUP BY ROLLUP (id)",
    f"SELECT a.id, b.nome FROM {C} a JOIN {C} b ON b.id = a.referrer",
    f"SELECT o.customer_id, nome FROM bronze.orders o JOIN {C} c ON c.id = o.customer_id OR c.id = o.id",
    f"SELECT o.customer_id, nome FROM {C} c LEFT JOIN bronze.orders o ON c.id = o.customer_id",
    f"SELECT id, lag(nome) OVER (ORDER BY id) FROM {C}",
    f"SELECT id, max(nome) OVER w FROM {C} WINDOW w AS (ORDER BY id)",
    f"SELECT id, (SELECT max(nome) FROM {C}) FROM {C}",
    f"SELECT a.id, b.nome FROM {C} a, LATERAL (SELECT nome FROM {C} WHERE id = a.referrer) b",
    f"SELECT id, nome FROM {C} UNION ALL SELECT id, 'order' FROM bronze.orders",
    f"SELECT id, code FROM {C} UNION ALL SELECT code, id FROM {C}",
    f"SELECT id FROM {C} EXCEPT SELECT referrer FROM {C}",
    f"SELECT id, nome FROM {C} AS t(code, id)",
    f"SELECT COLUMNS('code|id') FROM {C}",
    f"SELECT unnest({{'id': code}}), id, nome FROM {C}",
    f"SELECT a.id, b.nome FROM bronze.orders o LEFT JOIN {C} a ON a.id = o.id AND a.city = 'A' "
    f"LEFT JOIN {C} b ON b.id = o.id",
    f"SELECT t.id, b.nome FROM (SELECT a.id, o.id AS n FROM bronze.orders o LEFT JOIN {C} a ON a.id = o.id) t "
    f"JOIN {C} b ON b.id = t.n",
    f"PIVOT {C} ON city USING max(nome)",
    f"SELECT id FROM bronze.orders WHERE customer_id IN (SELECT id FROM {C})",
    f"WITH RECURSIVE t AS (SELECT id, referrer FROM {C} UNION SELECT referrer, id FROM t) FROM t",
]


@cache
def without(person):
    database = plain_duckdb([row for row in CUSTOMERS if row["id"] != person])
    database.execute("CREATE MACRO pseudonym(x) AS x::VARCHAR")
    return database


def check_against_duckdb(sql, ownership):
    whole = without(None).sql(sql).to_arrow_table().to_pylist()
    for person, name in NAMES.items():
        others = [row for row in whole if str(person) not in [str(row[column]) for column in ownership.subjects]]
        assert name not in str(others)
        if ownership.exact:
            assert in_order(others) == in_order(without(person).sql(sql).to_arrow_table().to_pylist())


@pytest.mark.parametrize("sql", [*EXACT, *INEXACT, *NO_PROOF])
def test_what_a_query_proves(sql):
    ownership = trace(sql, INPUTS)
    assert " ".join(ownership.subjects) == {**EXACT, **INEXACT}.get(sql, "")
    columns = without(None).sql(sql).columns
    if ownership.subjects:
        assert ownership.exact == (sql in EXACT)
        if set(ownership.subjects) <= set(columns):
            check_against_duckdb(sql, ownership)


@settings(max_examples=250)
@given(queries())
def test_a_proof_is_never_wrong(query):
    if (ownership := trace(query.sql, INPUTS)).subjects:
        check_against_duckdb(query.sql, ownership)


@pytest.mark.parametrize(
    ("sql", "discards"),
    [
        (f"FROM (SELECT code, md5(id::VARCHAR) AS id FROM {C})", True),
        (f"SELECT code, trim(id::VARCHAR) AS id FROM {C}", False),
        (f"SELECT code, id.pseudonym() AS who FROM {C}", False),
        (f"SELECT customer_id, nome FROM bronze.orders o JOIN {C} c ON o.customer_id + 0 = c.id", False),
    ],
)
def test_a_subject_counts_as_discarded_only_if_that_is_certain(sql, discards):
    assert trace(sql, {name: one for name, one in INPUTS.items() if name in sql}).discards == discards
