"""Corrections and late runs, where they meet keys, totals, parameters and upkeep."""

import sqlite3
from dataclasses import replace
from datetime import timedelta

import pytest

from pilake.errors import ConfigError, DataError
from pilake.lake.commits import Change
from pilake.lake.management import restore_table
from pilake.lake.writing import writing
from pilake.upkeep.maintain import maintain

DATED = {"source": "file", "path": "data/{{ ds }}.csv"}
FILES = {"source": "file", "path": "data/*.csv", "mode": "incremental"}
APPEND = {"incremental": True, "write": "append"}


def upsert(*key):
    return {"incremental": True, "write": "upsert", "key": list(key)}


def replacing(*by):
    return {"incremental": True, "write": "replace", "by": list(by)}


def load(project, day, lines, name="p", **options):
    project.write(f"data/2026-11-0{day}.csv", "sku,n\n" + lines.replace(" ", "\n") + "\n")
    return project.run(name, date=f"2026-11-0{day}", **options)


def rows(project, table, columns="sku, n"):
    return project.rows(f"SELECT {columns} FROM {table} ORDER BY ALL")


def test_a_table_of_every_date_keeps_them_all_under_a_key(project):
    sql = {"sql": "SELECT _date AS day, sku, n FROM bronze.s"}
    silver = {"a": sql | APPEND, "r": sql | replacing("day"), "u": sql | upsert("day", "sku")}
    project.pipeline("p", {"bronze": {"s": {**DATED, "key": "sku"}}, "silver": silver})
    for day, lines in ((2, "a,0 a,2 b,2 c,2"), (3, "a,3 b,3"), (1, "a,1"), (2, "a,0 a,20 b,2")):
        load(project, day, lines)
    expected = [(1, "a", 1), (2, "a", 20), (2, "b", 2), (3, "a", 3), (3, "b", 3)]
    for _ in range(2):
        assert {name: rows(project, f"silver.{name}", "day(day), sku, n") for name in silver} == dict.fromkeys(
            silver, expected
        )
        project.run("p", only=[f"silver.{name}" for name in silver], rebuild=True)


@pytest.mark.parametrize("write", [APPEND, replacing("n"), upsert("sku", "n")], ids=["append", "replace", "upsert"])
def test_a_correction_does_not_cost_the_earlier_rows_of_a_key(project, write):
    silver = {"t": {"sql": "SELECT _source AS file, sku, n FROM bronze.s", **write}}
    project.pipeline("p", {"bronze": {"s": {**FILES, "key": "sku"}}, "silver": silver})
    for day, lines in ((1, "a,1"), (2, "b,2"), (1, "a,1 c,1"), (3, "a,3")):
        load(project, day, lines)
    with pytest.raises(DataError, match="earlier rows of each key"):
        load(project, 1, "a,1 c,1 d,1")
    assert rows(project, "silver.t") == [("a", 1), ("a", 3), ("b", 2), ("c", 1)]


def test_totals_of_loads_that_are_read_together_are_not_added_up(project):
    sql = {"sql": "SELECT sku, sum(n)::INT AS n FROM bronze.s GROUP BY sku"}
    unproved = {"sql": "SELECT lower(sku) AS sku, sum(n)::INT AS n FROM bronze.s GROUP BY 1"}
    silver = {"r": sql | replacing("sku"), "u": sql | upsert("sku"), "unproved": unproved | upsert("sku")}
    project.pipeline("p", {"bronze": {"s": DATED}, "silver": silver})
    load(project, 1, "a,1 a,1 b,1")
    load(project, 2, "a,2 b,2", "bronze.s")
    load(project, 3, "a,3 a,3")
    assert rows(project, "silver.r") == [("a", 6), ("b", 2)]
    load(project, 3, "a,3 a,4")
    assert {name: rows(project, f"silver.{name}") for name in silver} == {n: [("a", 7), ("b", 2)] for n in silver}


def test_a_total_for_each_run_is_not_merged_by_a_correction(project):
    silver = {"t": {"sql": "SELECT sum(n)::INT AS n FROM bronze.s", **APPEND}}
    project.pipeline("p", {"bronze": {"s": DATED}, "silver": silver})
    load(project, 1, "a,1"), load(project, 2, "a,2")
    with pytest.raises(DataError, match="would merge"):
        load(project, 1, "a,5")
    assert rows(project, "silver.t", "n") == [(1,), (2,)]


def test_a_run_by_hand_does_not_append_the_date_of_the_schedules_run_again(project):
    project.write("data/2026-11-01.csv", "sku,n\na,1\n")
    for name, schedule, count in (("daily", "@daily", 1), ("hourly", "@hourly", 2)):
        silver = {name: {"sql": "SELECT '{{ ds }}' AS day", "write": "append"}}
        project.pipeline(name, {"schedule": schedule, "bronze": {name: {**DATED, "mode": "append"}}, "silver": silver})
        project.run(name, date="2026-11-01"), project.run(name, date="2026-11-01T10:17")
        assert project.rows(f"SELECT (SELECT count(*) FROM bronze.{name}), count(*) FROM silver.{name}") == [
            (count, count)
        ]


def test_a_date_that_was_run_by_hand_is_replaced_after_its_template_has_changed(project):
    project.write("data/2026-11-01.csv", "sku,n\na,1\n"), project.write("data/20261101.csv", "sku,n\na,2\n")
    project.pipeline("p", {"bronze": {"s": DATED}})
    project.run("p", date="2026-11-01T10:17")
    project.pipeline("p", {"bronze": {"s": {**DATED, "path": "data/{{ ds_nodash }}.csv"}}})
    project.run("p", date="2026-11-01")
    assert rows(project, "bronze.s") == [("a", 2)]


def test_sql_for_one_date_is_told_when_it_reads_the_loads_of_others(project):
    silver = {"t": {"sql": "SELECT '{{ ds }}' AS day, sku, n FROM bronze.s", **replacing("day")}}
    project.pipeline("p", {"bronze": {"s": DATED}, "silver": silver})
    assert not load(project, 1, "a,1")["silver.t"].warnings
    load(project, 2, "a,2", "bronze.s")
    assert "2026-11-02" in load(project, 3, "a,3")["silver.t"].warnings[0]


def test_an_earlier_date_opens_no_false_version_through_another_table(project):
    history = {"write": "history", "key": ["sku"]}
    silver = {
        "day": {"sql": "SELECT sku, n FROM bronze.s WHERE _date = '{{ ds }}'"},
        "through": {"sql": "FROM silver.day", **history},
        "direct": {"sql": "SELECT sku, n FROM bronze.s", "incremental": True, **history},
    }
    project.pipeline("p", {"bronze": {"s": DATED}, "silver": silver})
    load(project, 2, "a,2")
    reports = load(project, 1, "a,1")
    assert rows(project, "silver.through") == [("a", 2)]
    assert "earlier date" in reports["silver.direct"].warnings[0]


def test_upkeep_keeps_the_rows_that_tell_a_reader_what_was_corrected(project):
    silver = {"t": {"sql": "SELECT sku, n FROM bronze.s", **upsert("sku")}}
    project.pipeline("p", {"bronze": {"s": {**DATED, "key": "sku", "keep": "0s"}}, "silver": silver})
    load(project, 1, "a,1 b,1")
    load(project, 1, "a,2", "bronze.s")
    list(maintain(project.workspace, timedelta(0)))
    project.run("silver.t")
    assert rows(project, "silver.t") == [("a", 2)]
    list(maintain(project.workspace, timedelta(0)))
    assert rows(project, "bronze_all.s") == [("a", 2)]


def test_a_correction_of_trimmed_loads_is_warned_of(project):
    silver = {"t": {"sql": "SELECT sku, n FROM bronze.s", **upsert("sku")}}
    project.pipeline("p", {"bronze": {"s": {**DATED, "keep": "0s"}}, "silver": silver})
    load(project, 1, "a,1 b,1")
    list(maintain(project.workspace, timedelta(0)))
    assert "`keep`" in load(project, 1, "a,2")["silver.t"].warnings[0]


def test_a_cursor_is_not_shared_between_the_values_of_a_parameter(project):
    with sqlite3.connect(project.root / "erp.db") as database:
        database.executescript("CREATE TABLE o (id int, r text); INSERT INTO o VALUES (1, 'N'), (2, 'S'), (3, 'N')")
    database.close()
    project.settings({"AIRFLOW_CONN_ERP": f"sqlite:///{project.root}/erp.db"})
    query = "SELECT * FROM o WHERE r = '{{ params.r }}'"
    source = {"source": "sql", "connection": "erp", "query": query, "mode": "incremental", "cursor": "id"}
    project.pipeline("p", {"params": {"r": "S"}, "bronze": {"o": source}})
    project.run("p"), project.run("p")
    with pytest.raises(ConfigError, match="other parameters"):
        project.run("p", params={"r": "N"})
    project.run("p", params={"r": "N"}, rebuild=True), project.run("p", params={"r": "N"})
    assert rows(project, "bronze.o", "id") == [(1,), (3,)]


def test_late_facts_of_one_date_say_how_they_come_in(project):
    check = {"column": "sku", "references": "bronze.skus.sku", "on_fail": "reject"}
    sql = "SELECT _date AS day, sku, n FROM bronze.s WHERE _date = '{{ ds }}'"
    silver = {"t": {"sql": sql, "write": "replace", "by": ["day"], "checks": [check]}}
    project.pipeline("p", {"bronze": {"s": DATED, "skus": {"source": "file", "path": "skus.csv"}}, "silver": silver})
    project.write("skus.csv", "sku,name\na,x\n")
    assert "this date again" in load(project, 1, "a,1 b,1")["silver.t"].warnings[0]
    project.write("skus.csv", "sku,name\na,x\nb,y\n")
    assert not project.run("p", date="2026-11-01")["silver.t"].warnings
    assert rows(project, "silver.t") == [("a", 1), ("b", 1)]


def test_a_late_fact_gets_what_its_sql_looks_up(project):
    check = {"column": "sku", "references": "bronze.skus.sku", "on_fail": "reject"}
    table = {"sql": "SELECT s.sku, n, name FROM bronze.s LEFT JOIN bronze.skus USING (sku)", "checks": [check]}
    only = {"incremental": ["bronze.s"]}
    silver = {"a": table | APPEND | only, "u": table | upsert("n") | only}
    project.pipeline("p", {"bronze": {"s": FILES, "skus": {"source": "file", "path": "skus.csv"}}, "silver": silver})
    project.write("skus.csv", "sku,name\na,x\n")
    load(project, 1, "a,1 b,2 c,3")
    project.write("skus.csv", "sku,name\na,later\nb,y\n")
    reports = load(project, 2, "b,4")
    for name in silver:
        assert rows(project, f"silver.{name}", "n, name") == [(1, "x"), (2, "y"), (4, "y")]
        assert not reports[f"silver.{name}"].warnings


def test_a_table_that_an_earlier_release_wrote_says_that_it_now_follows_corrections(project, tmp_path):
    def declare(layer):
        silver = {"t": {"sql": f"SELECT sku, n FROM {layer}.s", **APPEND}}
        project.pipeline("p", {"bronze": {"s": FILES}, "silver": silver})

    declare("bronze")
    load(project, 1, "a,1")
    with writing(project.lake, "silver.t", tmp_path) as writer:
        writer.amend("silver.t", Change(schema=writer.base.schema), replace(writer.state, carriers=None))
    assert "pilake restore silver.t --version 1" in load(project, 1, "b,2")["silver.t"].warnings[0]
    assert not load(project, 1, "c,3")["silver.t"].warnings
    restore_table(project.lake, "silver.t", 1), declare("bronze_all"), project.run("p")
    assert rows(project, "silver.t") == [("a", 1), ("b", 2), ("c", 3)]
