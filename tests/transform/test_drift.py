"""A source gains, loses, renames and widens columns."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from pilake.errors import ConfigError, DataError
from tests.connectors.conftest import api, on, origin  # noqa: F401
from tests.test_docs import blocks

SQL = "SELECT id, city, email FROM bronze.c"
KEYED = {"write": "upsert", "key": "id"}
TABLES = {
    "whole": {"sql": SQL},
    "upsert": {"sql": "SELECT c.* FROM bronze.c c", **KEYED},
    "history": {"sql": SQL, "write": "history", "key": "id", "track": "city"},
    "cities": {"sql": "SELECT id, city FROM bronze.c", **KEYED},
}


def declare(project, silver=TABLES, **settings):
    project.pipeline("p", {"bronze": {"c": {"source": "file", "path": "data/*.csv", **settings}}, "silver": silver})


def rows(project, table, columns="id, email"):
    return project.rows(f"SELECT DISTINCT {columns} FROM {table} ORDER BY ALL")


@pytest.fixture
def renamed(project):
    declare(project)
    project.write("data/c.csv", "id,city,email\n1,Recife,a@x.org\n2,Natal,b@x.org\n")
    project.run("p")
    project.write("data/c.csv", "id,city,Correio\n1,Olinda,a@x.org\n2,Natal,c@x.org\n")
    with pytest.raises(DataError) as failure:
        project.run("p")
    return failure.value


def test_a_lost_column_stops_the_tables_that_would_lose_values_until_it_is_renamed(project, renamed):
    assert sorted(renamed.failures) == ["silver.history", "silver.upsert", "silver.whole"]
    assert all(
        "renamed: {NEW_NAME: email}" in text and "dropped: [email]" in text for text in renamed.failures.values()
    )
    lost, new = renamed.reports["bronze.c"].warnings
    assert "renamed: {correio: email}" in lost and new == "The source has new column(s): correio."
    assert rows(project, "silver.history") == [(1, "a@x.org"), (2, "b@x.org")]
    declare(project, renamed={"Correio": "emial"})
    with pytest.raises(ConfigError, match="Did you mean `email`"):
        project.run("p")

    declare(project, renamed={"Correio": "city"})
    with pytest.raises(ConfigError, match="a different value in each"):
        project.run("p")

    declare(project, renamed={"Correio": "email"})
    for last in ("c", "d"):
        project.write("data/c.csv", f"id,city,Correio\n1,Olinda,a@x.org\n2,Natal,{last}@x.org\n")
        assert not any(report.warnings for report in project.run("p").values())
        for table in ("whole", "upsert", "history"):
            assert rows(project, f"silver.{table}") == [(1, "a@x.org"), (2, f"{last}@x.org")]
    assert "correio" not in project.arrow("FROM bronze_all.c").schema.names


def test_a_column_that_is_gone_for_good_is_accepted_by_name(project, renamed):
    declare(project, dropped="email")
    project.run("p")
    assert rows(project, "silver.upsert") == [(1, None), (2, None)]


def test_rows_that_were_appended_before_the_rename_was_declared_are_filled_in(project):
    silver = {"t": {"sql": SQL, "incremental": True, "write": "append"}}
    declare(project, silver, mode="incremental")
    for name, header in (("1", "email"), ("2", "correio")):
        project.write(f"data/{name}.csv", f"id,city,{header}\n{name},Natal,{name}@x.org\n")
        project.run("p")
    declare(project, silver, mode="incremental", renamed={"correio": "email"})
    project.run("p")
    assert project.rows("SELECT id, email FROM silver.t ORDER BY 1") == [(1, "1@x.org"), (2, "2@x.org")]


def test_a_load_without_its_key_is_refused(project):
    declare(project, {}, key="id", mode="incremental")
    project.write("data/1.csv", "id,city\n1,Natal\n"), project.run("p")
    project.write("data/2.csv", "codigo,city\n1,Recife\n")
    with pytest.raises(DataError, match=r"part of the key.*renamed"):
        project.run("p")
    declare(project, {}, key="id", mode="incremental", renamed={"codigo": "id"})
    project.run("p")
    assert rows(project, "bronze.c", "id, city") == [(1, "Recife")]


def test_sparse_fields_are_no_drift_and_their_numbers_widen(project, api):  # noqa: F811
    silver = {"t": {"sql": "SELECT id, n, note FROM bronze.t", **KEYED}}
    project.pipeline("p", {"bronze": {"t": {"source": "http", "url": api.url}}, "silver": silver})
    for record, warnings in (({"n": 1, "note": "x"}, 0), ({"n": 2}, 0), ({"n": 2.5}, 2)):
        api.answer = lambda asked, record=record: [{"id": 1, **record}]
        assert sum(len(report.warnings) for report in project.run("p").values()) == warnings
    assert project.rows("FROM silver.t") == [(1, 2.5, None)]


def test_values_that_outgrow_a_type_widen_it_in_every_load_and_every_table(project):
    sql = "SELECT id, n, day FROM bronze.c"
    modes = {"append": {}, "upsert": {"key": "id"}, "replace": {"by": "id"}, "history": {"key": "id", "as_of": "day"}}
    declare(
        project, {w: {"sql": sql, "incremental": True, "write": w, **k} for w, k in modes.items()}, mode="incremental"
    )
    for number, line in enumerate(("7;2026-01-01", "2,5;2026-01-02 10:30", "0,1234567;2026-01-03")):
        project.write(f"data/{number}.csv", f"id;n;day\n{number};{line}\n")
        assert project.run("p")["bronze.c"].rescued == 0
    days = [datetime(2026, 1, *rest, tzinfo=UTC) for rest in ((1,), (2, 10, 30), (3,))]
    for table in ("bronze.c", *(f"silver.{mode}" for mode in modes)):
        assert rows(project, table, "id, n, day") == list(
            zip(range(3), map(Decimal, ("7", "2.5", "0.1234567")), days, strict=True)
        )
        assert project.lake.stored(table).delta.protocol().min_reader_version == 1


def test_a_table_warns_only_of_the_rescued_values_that_it_reads(project):
    declare(
        project,
        {"n": {"sql": "SELECT sum(n) AS n FROM bronze.c"}, "id": {"sql": "SELECT id FROM bronze.c"}},
        mode="incremental",
    )
    project.write("data/1.csv", "id,n\n1,5\n"), project.run("p")
    project.write("data/2.csv", "id,n\n2,five\n")
    reports = project.run("p")
    assert "bronze.c.n, which is NULL for 1 value(s)" in reports["silver.n"].warnings[0]
    assert not reports["silver.id"].warnings


def test_choosing_a_type_again_loses_no_load(project):
    declare(project, {})
    for value in ("five", "6"):
        project.write("data/c.csv", f"id,n\n1,{value}\n"), project.run("p")
    declare(project, {}, columns={"n": "integer"})
    project.run("p")
    expected = [(None, '{"n":"five"}'), (None, '{"n":"6"}'), (6, None)]
    assert project.rows("SELECT n, _rescued FROM bronze_all.c ORDER BY _load_id") == expected


@on("postgres")
def test_a_database_column_is_widened_renamed_and_dropped_with_no_row_doubled(origin):  # noqa: F811
    origin.execute(
        "CREATE TABLE orders (id int, total numeric(5,2), code int, note text, fax text)",
        "INSERT INTO orders VALUES (1, 10, 7, 'a', 'x')",
    )
    settings = {"mode": "incremental", "cursor": "id", "lookback": 100}
    for change, row, more in (
        (None, None, {}),
        ("ALTER total TYPE numeric(12,3)", "2, 12345.671, 8, 'b', 'x'", {}),
        ("ALTER code TYPE text", "3, 1, 'A9', 'c', 'x'", {}),
        ("RENAME note TO nota", "4, 1, '1', 'd', 'x'", {"renamed": {"nota": "note"}}),
        ("DROP fax", "5, 1, '2', 'e'", {"dropped": "fax"}),
        (None, "6, 1, '3', 'f'", {}),
    ):
        origin.execute(
            *([f"ALTER TABLE orders {change}"] * bool(change)), *([f"INSERT INTO orders VALUES ({row})"] * bool(row))
        )
        settings |= more
        origin.declare(**settings)
        assert origin.load().written == 1
    query = "SELECT sum(total), string_agg(code || note, '' ORDER BY id) FROM bronze.orders"
    assert origin.project.rows(query) == [(Decimal("12359.671"), "7a8bA9c1d2e3f")]


def test_the_documented_source(project):
    project.pipeline("p", blocks("docs/drift.md", "yaml")[0])
    project.write("data/customers/1.csv", "id,phone,fax,updated_at\n1,a,x,2026-02-01\n2,b,x,2026-01-01\n")
    project.run("p")
    project.write("data/customers/2.csv", "id,telefone,updated_at\n1,c,2026-01-01\n2,d,2026-02-01\n")
    assert not project.run("p")["bronze.customers"].warnings
    assert rows(project, "bronze.customers", "id, phone") == [(1, "a"), (2, "d")]
