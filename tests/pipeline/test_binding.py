"""`pilake check` against the columns that it can know."""

import re

import pytest

from pilake.cli.template import write_workspace
from pilake.pipeline.loading import load_plan
from pilake.project.checking import check_workspace

SOURCE = {"orders": {"source": "file", "path": "orders.csv"}}
CLEAN = {"sql": "SELECT id, city, total FROM bronze.orders"}


def found(project):
    checked = check_workspace(project.workspace)
    return [[line.removeprefix("dags/pipelines/") for line in lines] for lines in (checked.mistakes, checked.warnings)]


def declare(project, silver, **more):
    project.pipeline("p", {"bronze": SOURCE, "silver": silver, **more})


@pytest.fixture
def loaded(project):
    project.write("orders.csv", "id,city,total\n1,Recife,10\n")
    declare(project, {"orders": CLEAN})
    project.run("p")
    return project


def test_wrong_names_are_found_with_their_lines_before_the_first_load(project):
    project.write("sql/top.sql", "SELECT city,\n  sum(totl) AS total\nFROM silver.orders GROUP BY ALL")
    project.pipeline(
        "p",
        """
        bronze:
          orders: {source: file, path: orders.csv}
        silver:
          orders:
            sql: SELECT id, city, total FROM bronze.orders
            write: upsert
            key: [idd]
            checks:
              - {condition: totl > 0}
              - {not_null: [city, town]}
          loud:
            sql: |
              SELECT 'ação' AS word,
                uppper(city) AS city
              FROM bronze.orders
        gold:
          top: {sql_file: sql/top.sql}
          after: {sql: SELECT total FROM gold.top}
        """,
    )
    mistakes, warnings = found(project)
    expected = [
        r"p.yml:7: `key` of silver.orders names `idd`, which the result does not have. Did you mean `id`\?$",
        r'p.yml:9: A condition of silver.orders: Referenced column "totl" not found',
        r"p.yml:10: `not_null` of silver.orders names `town`.* It has id, city, total.$",
        r'p.yml:14: The SQL of silver.loud: .*uppper does not exist. Did you mean "upper"\?$',
        r'sql/top.sql:2: The SQL of gold.top: Referenced column "totl" not found.*"total"',
    ]
    for line, pattern in zip(mistakes, expected, strict=True):
        assert re.match(pattern, line), line
    assert warnings == [] and not (project.root / "lake").exists()


def test_a_column_that_a_source_may_still_gain_is_a_warning_until_it_does(loaded):
    gold = {"phones": {"sql": "SELECT phone FROM silver.every", "checks": [{"not_null": "phone"}]}}
    declare(
        loaded, {"every": {"sql": "FROM bronze.orders"}, "own": {"sql": "SELECT phone FROM bronze.orders"}}, gold=gold
    )
    mistakes, warnings = found(loaded)
    warnings = [line for line in warnings if "no pipeline writes silver.orders any more" not in line]
    assert mistakes == [] and len(warnings) == 2
    assert all('"phone" not found' in line and "unless a load or a job brings" in line for line in warnings)
    loaded.write("orders.csv", "id,city,total,phone\n1,Recife,10,x\n")
    loaded.run("p")
    assert found(loaded) == [[], []]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"sql": "SELECT city + 1 FROM bronze.orders"}, "No function matches"),
        ({"sql": "SELECT city, sum(total) FROM bronze.orders"}, "must appear in the GROUP BY"),
        ({"sql": "SELECT id::INTEGR FROM bronze.orders"}, "Type with name INTEGR"),
        ({"sql": "SELECT o.town FROM silver.orders o"}, 'does not have a column named "town"'),
        ({"sql": "FROM silver.orders", "write": "history", "key": "id", "track": "town"}, "`track` of silver.t"),
        ({"sql": "FROM silver.orders", "write": "history", "key": "id", "deleted_when": "gone"}, '"gone" not found'),
        ({**CLEAN, "checks": [{"column": "id", "references": "silver.orders.key"}]}, "silver.orders does not have"),
    ],
)
def test_what_check_calls_a_mistake_does_fail_the_run(loaded, table, message):
    declare(loaded, {"orders": CLEAN, "t": table})
    (mistake,) = found(loaded)[0]
    assert message.lower() in mistake.lower()
    with pytest.raises(Exception, match=r"silver\.t"):
        loaded.run("p")


VALID = {
    "orders": CLEAN,
    "pivoted": {"sql": "PIVOT silver.orders ON city USING sum(total)"},
    "of_pivot": {"sql": "SELECT recife FROM silver.pivoted"},
    "nested": {"sql": "SELECT {'a': id, 'b': city} AS s, [id] AS l FROM bronze.orders"},
    "spread": {"sql": "SELECT unnest(s) FROM silver.nested"},
    "starred": {"sql": "SELECT s.* FROM silver.nested"},
    "fields": {
        "sql": "SELECT a, t.b, s.a AS c, l.list_transform(lambda x: x + 1) AS m FROM silver.spread t, silver.nested"
    },
    "of_star": {"sql": "SELECT a FROM silver.starred"},
    "accents": {"sql": 'SELECT total AS "Preço", id, id, count(*) FROM bronze.orders GROUP BY ALL'},
    "of_accents": {"sql": "SELECT preco, id_1, count_star FROM silver.accents", "checks": [{"not_null": "Preço"}]},
    "odd": {
        "sql": "SELECT uuid() AS u, INTERVAL 1 DAY AS i, NULL AS n, MAP {'a': 1} AS m, sum(1) AS h, '1'::JSON AS j"
    },
    "of_odd": {"sql": "SELECT upper(u) || i || n AS t, m['a'] + h AS v, j->>'$' AS k FROM silver.odd"},
    "dated": {"sql": "SELECT id, {{ ds }} AS day FROM silver.orders WHERE total > 0 OR city = '{{ ds }}'"},
    "by_name": {"sql": "SELECT id FROM silver.orders UNION ALL BY NAME SELECT city FROM silver.orders"},
    "of_by_name": {"sql": "SELECT upper(city) AS city, if(id > 0, date('2026-01-01'), NULL) FROM silver.by_name"},
    "file": {"sql": "FROM 'orders.csv'"},
    "of_file": {"sql": "SELECT total, mask_cpf(city) AS masked FROM silver.file"},
    "history": {"sql": "FROM bronze.orders", "write": "history", "key": "id", "deleted_when": "total < 0"},
    "of_history": {"sql": "SELECT _sk, city FROM silver.history WHERE _is_current"},
    "strict": {**CLEAN, "checks": [{"condition": "id IN (SELECT id FROM silver.orders)", "on_fail": "reject"}]},
    "reasons": {"sql": "SELECT _reason, city FROM silver.strict_rejects; -- the end"},
    "lines": {"sql": "SELECT _reason, _line FROM bronze.orders_rejects"},
    "loads": {"sql": "SELECT DISTINCT _load_id, row_number() OVER () AS n FROM bronze_all.orders"},
}


def test_valid_queries_of_many_forms_check_clean_before_and_after_a_run(project):
    project.write("orders.csv", "id,city,total\n1,Recife,10\n")
    declare(
        project,
        VALID,
        views={
            "business": {
                "a": 'SELECT total AS "Preço" FROM staging.silver_orders',
                "b": 'SELECT "Preço" FROM business.a',
            }
        },
    )
    assert found(project) == [[], []]
    project.run("p")
    assert found(project) == [[], []]


def test_a_table_that_keeps_rows_keeps_the_columns_that_its_code_has_dropped(loaded):
    declare(loaded, {"log": {**CLEAN, "write": "append"}})
    loaded.run("p")
    silver = {"log": {"sql": "SELECT id FROM bronze.orders", "write": "append"}}
    declare(loaded, silver, gold={"cities": {"sql": "SELECT city FROM silver.log"}})
    assert found(loaded) == [[], []]


def test_a_view_is_bound_too(loaded):
    declare(loaded, {"orders": CLEAN}, views={"business": {"towns": "SELECT town FROM staging.silver_orders"}})
    (mistake,) = found(loaded)[0]
    assert re.match(r'p.yml:10: The SQL of business.towns: Referenced column "town"', mistake)


def test_a_lake_out_of_reach_is_a_warning_and_the_rest_is_checked(project):
    project.settings({"PILAKE_LAKE": "s3://lake"})
    declare(project, {"orders": CLEAN, "t": {"sql": "SELECT town FROM silver.orders"}})
    mistakes, warnings = found(project)
    assert len(mistakes) == len(warnings) == 1 and "AWS_ACCESS_KEY_ID" in warnings[0]


@pytest.mark.slow
def test_the_examples_check_clean_before_and_after_their_runs(project):
    write_workspace(project.root, examples=True)
    assert found(project) == [[], []]
    for name in ("shop", "salespeople", "invoices"):
        project.run(name)
    assert found(project) == [[], []]


READER = """
gold:
  top: {sql: FROM silver.orders}
views:
  business:
    tops: FROM staging.gold_top
    more: FROM business.sales
"""
BROKEN = "silver:\n  orders: {sql: SELECT 1 AS id\nviews:\n  business:\n    sales: FROM staging.silver_orders\n"


def test_a_syntax_error_comes_first_and_its_readers_are_neither_blamed_nor_stopped(project):
    write_workspace(project.root, examples=False)
    project.pipeline(
        "people", {"bronze": {"clients": {"source": "file", "path": "c.csv", "personal": {"subject": "id"}}}}
    )
    project.pipeline("a", READER)
    project.pipeline("b", "gold:\n  other: {sql: FROM silver.nowhere}\n")
    project.pipeline("z", BROKEN.replace("AS id", "AS id}"))
    project.run("z")
    project.pipeline("z", BROKEN)
    assert [line.partition(":")[0] for line in found(project)[0]] == ["z.yml", "b.yml"]
    project.run("a")
    assert project.rows("FROM gold.top") == [(1,)]


@pytest.mark.parametrize("word", ["personal: {subject: id}", "sql: FROM silver.clients"])
def test_a_reader_does_wait_where_the_syntax_error_may_hide_personal_data(project, word):
    source = {"source": "file", "path": "c.csv", "personal": {"subject": "id"}}
    silver = {"clients": {"sql": "FROM bronze.clients", "purpose": "study"}}
    project.pipeline("people", {"bronze": {"clients": source}, "silver": silver})
    project.pipeline("a", READER)
    project.pipeline("z", f"{BROKEN}{word}\n")
    (problem,) = load_plan(project.workspace).errors("a")
    assert "silver.orders may hold personal data, and dags/pipelines/z.yml has a mistake" in problem.message


def test_a_bare_placeholder_is_told_to_be_quoted(project):
    project.pipeline("p", "params:\n  day: {{ ds }}\n")
    assert "Quote a value that starts with {{" in found(project)[0][0]
