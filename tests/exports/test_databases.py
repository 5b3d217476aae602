"""Exports to real PostgreSQL, MySQL and MariaDB, read back by another driver."""

import json
import random
import signal
import subprocess
import threading
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import psycopg
import pymysql
import pytest

from pilake.errors import ConfigError, DataError, PilakeError
from pilake.exports.copies import Copies
from pilake.exports.mysql import MysqlTarget
from tests.exports.conftest import declare, on
from tests.support.tools import wait_for

BI = {"connection": "shop", "table": "totals"}
TEXT = "=1+1 'São' \"Paulo\" \\ %s :name 😀\r\n"
EVERY_TYPE = f"""
SELECT 1 AS id, -1234567890123456789012345678.0000000001::DECIMAL(38, 10) AS exact, 0.50::DECIMAL(12, 2) AS price,
    9223372036854775807 AS big, (-128)::TINYINT AS tiny, 0.1::DOUBLE + 0.2 AS ratio, 1.5::FLOAT AS half, true AS paid,
    '{TEXT.replace("'", "''")}' AS note, '' AS empty, '\\x00\\xFF'::BLOB AS bytes, DATE '1822-09-07' AS day,
    TIMESTAMPTZ '2040-11-01 23:59:59.123456-03' AS moment, [{{'price': 1.10, 'sku': 'a'}}] AS items
UNION ALL BY NAME SELECT 2 AS id
"""


def numbered(count, mark=0):
    return f"SELECT range AS id, {mark} AS mark FROM range({count})"


def export(project, **options):
    return project.run("p", **options)["exports.bi"]


def another_client(db):
    if db.kind == "postgres":
        return psycopg.connect(db.server.url, autocommit=True, options=f"-c search_path={db.name}")
    login = {"user": db.server.user, "password": db.server.password}
    return pymysql.connect(host="127.0.0.1", port=db.port, database=db.name, autocommit=True, **login)


@on()
def test_every_type_is_read_back_as_it_was(project, db):
    view = """SELECT *, TIME '23:59:59.000001' AS clock, TIMESTAMP '2026-01-01 00:00:00.5' AS "Wall: 100%",
        INTERVAL '1 month -90.5 seconds' AS span FROM gold.t"""
    declare(project, EVERY_TYPE, {"v": view}, bi={**BI, "from": "business.v"})
    assert export(project).written == 2
    full, nulls = db.rows("SELECT * FROM totals ORDER BY id")
    moment, items, clock = datetime(2040, 11, 2, 2, 59, 59, 123456, UTC), [{"price": 1.1, "sku": "a"}], full[14]
    assert full[:12] == (
        *(1, Decimal("-1234567890123456789012345678.0000000001"), Decimal("0.50"), 2**63 - 1, -128, 0.1 + 0.2, 1.5),
        *(True, TEXT, "", b"\x00\xff", date(1822, 9, 7)),
    )
    assert str(full[2]) == "0.50"
    if db.kind == "postgres":
        assert (full[12], full[13], clock) == (moment, items, time(23, 59, 59, 1))
        assert db.rows("SELECT DISTINCT span::interval = '1 month -90.5 seconds' FROM totals") == [(True,)]
    else:
        assert (full[12], json.loads(full[13])) == (moment.replace(tzinfo=None), items)
        assert clock == timedelta(seconds=86399, microseconds=1)
    assert full[15] == datetime(2026, 1, 1, 0, 0, 0, 500000)
    assert nulls[:14] == (2, *[None] * 13)
    assert export(project).skipped
    made = db.rows("SELECT count(*) FROM totals")
    assert not export(project, force=True).warnings and db.rows("SELECT count(*) FROM totals") == made


@on()
def test_decimals_of_any_size_are_exact(project, db):
    chance = random.Random(19)
    shapes = [(38, 0), (38, 30), (30, 30), (18, 4), (9, 1), (5, 5), (20, 7), (38, 18)]

    def number(digits, places):
        figures = "".join(chance.choice("0000123456789") for _ in range(chance.randint(1, digits)))
        figures = (figures + "0" * chance.choice([0, 0, 4, 8, 13]))[:digits].rjust(places + 1, "0")
        return Decimal(f"{chance.choice('+-')}{figures}E-{places}")

    rows = [(row, *(number(*shape) for shape in shapes)) for row in range(150)]
    values = ", ".join(f"({row[0]}, {', '.join(repr(format(one, 'f')) for one in row[1:])})" for row in rows)
    columns = ", ".join(f"col{n}::DECIMAL{shape} AS d{n}" for n, shape in enumerate(shapes, 1))
    declare(project, f"SELECT col0 AS id, {columns} FROM (VALUES {values})", bi=BI)
    export(project)
    assert db.rows("SELECT * FROM totals ORDER BY id") == rows


@on()
def test_it_is_skipped_only_while_the_target_is_as_it_was_left(project, db):
    declare(project, numbered(3), bi=BI)
    assert export(project).changed
    assert export(project).skipped
    for damage in ("DROP TABLE totals", "DELETE FROM totals WHERE id = 1"):
        db.execute(damage)
        assert export(project).written == 3
        assert db.rows("SELECT count(*) FROM totals") == [(3,)]
    declare(project, numbered(3), bi={**BI, "table": f"{db.name}.Other totals"})
    assert export(project).written == 3
    declare(project, numbered(0), bi=BI)
    assert export(project).changed and db.rows("SELECT * FROM totals") == []


@on()
def test_a_table_that_it_did_not_make_is_never_replaced(project, db, tmp_path):
    db.execute("CREATE TABLE totals (id bigint, mark int)", "INSERT INTO totals VALUES (7, 7)")
    declare(project, numbered(3), bi=BI)
    with pytest.raises(ConfigError, match="does not replace the table totals of connection 'shop'"):
        export(project, force=True)
    assert db.rows("SELECT * FROM totals") == [(7, 7)]

    db.execute("DROP TABLE totals")
    export(project)
    classmate = type(project)(tmp_path / "classmate")
    classmate.settings({"AIRFLOW_CONN_SHOP": db.address(db.port)})
    declare(classmate, numbered(1), bi=BI)
    with pytest.raises(ConfigError, match="does not replace"):
        export(classmate)

    project.settings({"AIRFLOW_CONN_TWIN": db.address(db.port)})
    declare(project, numbered(3), bi=BI, second={**BI, "connection": "twin"})
    with pytest.raises(ConfigError, match=r"exports\.second and exports\.bi both write"):
        export(project)
    declare(project, numbered(4), renamed=BI)
    assert project.run("p")["exports.renamed"].written == 4
    assert Copies(project.lake.store, "bi").copies == []


@on()
def test_views_grants_and_indexes_outlive_new_rows_and_new_columns(project, db):
    declare(project, numbered(2), bi=BI)
    export(project)
    db.execute("CREATE VIEW ids AS SELECT id FROM totals", "CREATE UNIQUE INDEX one_each ON totals (id)")
    db.execute(f"CREATE USER {db.name}", f"GRANT SELECT ON totals TO {db.name}")
    changes = {
        numbered(3, mark=1): [(0, 1), (1, 1), (2, 1)],
        "SELECT 5::BIGINT AS id, 'text now' AS mark, 1.25 AS added": [(5, "text now", Decimal("1.25"))],
        "SELECT 6::BIGINT AS id, 1000.125 AS added": [(6, Decimal("1000.125"))],
    }
    for sql, rows in changes.items():
        declare(project, sql, bi=BI)
        report = export(project)
        assert db.rows("SELECT * FROM totals ORDER BY id") == rows
        assert db.rows("SELECT * FROM ids ORDER BY id") == [row[:1] for row in rows]
    assert "`mark` is gone" in report.warnings[0]
    granted = f"SELECT count(*) FROM information_schema.table_privileges WHERE grantee LIKE '%{db.name}%'"
    assert db.rows(granted) == [(1,)]

    declare(project, "SELECT 7::BIGINT AS id, 1.0 AS more FROM range(2)", bi=BI)
    with pytest.raises(DataError, match=r"(?i)duplicate"):
        export(project)
    assert db.rows("SELECT * FROM totals") == rows
    tables = f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{db.name}'"
    assert sorted(db.rows(tables)) == [("ids",), ("totals",)]


@on("postgres")
def test_a_view_in_the_way_of_a_new_type_is_named(project, db):
    declare(project, numbered(2), bi=BI)
    export(project)
    db.execute("CREATE VIEW marks AS SELECT mark FROM totals")
    declare(project, numbered(3, mark="'a'"), bi=BI)
    with pytest.raises(ConfigError, match="`mark` is now text, but the view marks reads it"):
        export(project)
    assert db.rows("SELECT * FROM marks") == [(0,), (0,)]


@on()
def test_no_row_of_a_table_that_refers_to_it_is_deleted(project, db):
    declare(project, numbered(2), bi=BI)
    export(project)
    db.execute(
        "CREATE UNIQUE INDEX one_each ON totals (id)",
        "CREATE TABLE notes (id bigint, FOREIGN KEY (id) REFERENCES totals (id) ON DELETE CASCADE)",
        "INSERT INTO notes VALUES (1)",
    )
    with pytest.raises(ConfigError, match="notes has a foreign key"):
        export(project, force=True)
    assert db.rows("SELECT * FROM notes") == [(1,)]


@on()
def test_a_value_that_the_server_cannot_keep_leaves_the_old_rows(project, db):
    good = "SELECT range AS id, 'a' AS note, 1.0::DOUBLE AS ratio, DATE '2026-01-01' AS day FROM range(40000)"
    declare(project, good, bi=BI)
    export(project)
    bad = {"day": "'infinity'"} | ({"note": "'a' || chr(0)"} if db.kind == "postgres" else {"ratio": "'nan'"})
    for column, value in bad.items():  # Each comes after a first batch has been sent.
        view = f"SELECT * REPLACE (if(id = 39999, {value}, {column}) AS {column}, -id AS id) FROM gold.t"
        declare(project, good, {"v": view}, bi={**BI, "from": "business.v"})
        with pytest.raises(DataError, match=f"The column `{column}` has"):
            export(project)
        assert db.rows("SELECT count(*), min(id) FROM totals") == [(40000, 0)]


@on()
def test_a_reader_that_polls_never_sees_a_partial_table(project, db):
    seen, done, count = [], threading.Event(), 35_000

    def poll():
        with closing(another_client(db)) as client:
            while not done.wait(0.01):
                try:
                    seen.extend(db.rows("SELECT count(*), min(mark), max(mark) FROM totals", client))
                except (psycopg.Error, pymysql.Error) as error:
                    seen.append("absent" if "exist" in str(error) else error)

    reader = threading.Thread(target=poll)
    reader.start()
    try:
        for mark, more in enumerate(["", "", ", 1 AS added"]):
            declare(project, f"SELECT *{more} FROM ({numbered(count, mark)})", bi=BI)
            export(project)
            while seen[-1] != (count, mark, mark) and reader.is_alive():
                done.wait(0.02)
    finally:
        done.set()
        reader.join()
    changes = [now for before, now in zip([None, *seen], seen, strict=False) if now != before]
    assert changes == ["absent", *((count, mark, mark) for mark in range(3))]


@on()
def test_a_transaction_that_began_before_the_export_sees_the_old_rows(project, db):
    declare(project, numbered(2), bi=BI)
    export(project)
    db.execute("CREATE TABLE other (id int)")
    with closing(another_client(db)) as client:
        client.cursor().execute("BEGIN ISOLATION LEVEL REPEATABLE READ" if db.kind == "postgres" else "BEGIN")
        db.rows("SELECT * FROM other", client)
        declare(project, numbered(3, mark=1), bi=BI)
        export(project)
        assert db.rows("SELECT * FROM totals ORDER BY id", client) == [(0, 0), (1, 0)]


@on("mysql", "mariadb")
def test_a_transaction_that_began_while_columns_changed_is_not_shown_an_empty_table(project, db, monkeypatch):
    declare(project, numbered(2), bi=BI)
    export(project)
    db.execute("CREATE TABLE other (id int)")
    with closing(another_client(db)) as client:
        client.cursor().execute("BEGIN")
        insert = MysqlTarget._insert
        monkeypatch.setattr(MysqlTarget, "_insert", lambda *a: (insert(*a), db.rows("SELECT * FROM other", client)))
        declare(project, "SELECT 1 AS added", bi=BI)
        export(project)
        with pytest.raises(pymysql.Error, match="retry transaction"):
            db.rows("SELECT * FROM totals", client)


@on()
def test_a_crash_just_after_the_commit_is_mended_by_the_next_run(project, db, monkeypatch):
    for count in (2, 3):
        declare(project, numbered(count), bi=BI)
        with monkeypatch.context() as patch, pytest.raises(PilakeError):
            patch.setattr(Copies, "finish", lambda *_: 1 / 0)
            export(project)
        assert export(project).written == count
        assert len(Copies(project.lake.store, "bi").copies) == 1


@on("postgres")
def test_mistakes_in_the_target_are_named(project, db):
    declare(project, numbered(1), bi={**BI, "table": "nowhere.totals"})
    with pytest.raises(ConfigError, match=r'schema "nowhere" does not exist'):
        export(project)
    declare(project, f"SELECT 1 AS {'a' * 64}", bi=BI)
    with pytest.raises(ConfigError, match="longer than PostgreSQL's 63 bytes"):
        export(project)
    project.settings({"AIRFLOW_CONN_SHOP": db.address(db.port).replace(db.server.password, "wrong-secret")})
    with pytest.raises(ConfigError, match="authentication failed") as failure:
        export(project)
    assert "wrong-secret" not in str(failure.value)


@pytest.mark.long
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@on("postgres")
def test_an_export_that_is_stopped_halfway_leaves_the_old_rows(project, db, stop):
    declare(project, numbered(2), bi=BI)
    export(project)
    db.execute(  # The server stalls at a row of the second batch.
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(19); "
        "RETURN NEW; END'",
        "CREATE TRIGGER stall BEFORE INSERT ON totals FOR EACH ROW WHEN (NEW.id = 39000) EXECUTE FUNCTION stall()",
        "SELECT pg_advisory_lock(19)",
    )
    declare(project, numbered(40_000), bi=BI)
    with subprocess.Popen(
        project.command("run", "p"), cwd=project.root, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        try:
            wait_for(lambda: db.rows("SELECT 1 FROM pg_locks WHERE NOT granted"), "the export to stall")
            process.send_signal(stop)
            assert process.wait(25)
        finally:
            process.kill()
    db.execute("SELECT pg_advisory_unlock(19)")
    assert db.rows("SELECT count(*) FROM totals") == [(2,)]
    assert export(project).written == 40_000 and db.rows("SELECT count(*) FROM totals") == [(40_000,)]
