"""Types, names and errors of `source: sql`."""

import json
import signal
import struct
import sys
import threading
import traceback
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from pilake.connections import parse_connection
from pilake.errors import ConfigError, DataError, TransientError
from pilake.sources.sql import open_database
from tests.connectors.conftest import on
from tests.support.tools import free_port, wait_for

SQL = ("postgres", "mysql", "sqlite")
NOON = datetime(2024, 5, 1, 15, 0, 0, 123456, tzinfo=UTC)
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


def round_trip(origin, columns, **settings):
    """Loads one row of (type, SQL value, expected value) and one of NULL, and checks that neither changes."""
    names = [f"c{number}" for number in range(len(columns))]
    origin.execute(
        f"CREATE TABLE orders (id int, {', '.join(f'c{n} {column[0]}' for n, column in enumerate(columns))})",
        f"INSERT INTO orders VALUES (1, {', '.join(value for _, value, _ in columns)})",
        "INSERT INTO orders (id) VALUES (2)",
    )
    origin.declare(mode="incremental", cursor="id", lookback=5, **settings)
    assert origin.load().rescued == 0
    full, blank = origin.project.rows(f"SELECT {', '.join(names)} FROM bronze.orders ORDER BY id")
    assert [(column[0], value, type(value)) for column, value in zip(columns, full, strict=True)] == [
        (kind, expected, type(expected)) for kind, _, expected in columns
    ]
    assert set(blank) == {None}
    assert origin.load().written == 0


@on("postgres")
def test_postgresql_values_arrive_exactly(origin):
    origin.execute(
        "CREATE TYPE mood AS ENUM ('ok')", "CREATE TYPE pair AS (a int, b text)", "CREATE DOMAIN price AS numeric(9,2)"
    )
    long = "1" * 45 + ".5"
    round_trip(
        origin,
        [
            ("bigint", "9007199254740993", 2**53 + 1),
            ("numeric(22,2)", "12345678901234567890.12", Decimal("12345678901234567890.12")),
            ("numeric(2,2)", "-0.05", Decimal("-0.05")),
            ("numeric", "0.1234567890123456789012", Decimal("0.1234567890123456789012")),
            ("numeric", long, long),
            ("numeric(5,-2)", "12345", Decimal(12300)),
            ("price", "1.5", Decimal("1.5")),
            ("money", "12.34", Decimal("12.34")),
            ("float8", "0.1", 0.1),
            ("boolean", "true", True),
            ("timestamptz", "'2024-05-01 12:00:00.123456-03'", NOON),
            ("timestamp", "'2024-05-01 15:00:00.123456'", NOON),
            ("date", "'0001-01-01'", date(1, 1, 1)),
            ("time", "'24:00'", "24:00:00"),
            ("timetz", "'12:00-03'", "12:00:00-03"),
            ("interval", "'1 month 2 days 3 seconds'", "1 mon 2 days 00:00:03"),
            ("bytea", r"'\x00ff'", b"\x00\xff"),
            ("uuid", f"'{UUID}'", UUID),
            ("jsonb", """'{"n": 12345678901234567890.10}'""", '{"n": 12345678901234567890.10}'),
            ("int[]", "'{1,NULL,3}'", [1, None, 3]),
            ("text[]", """'{"a,b",ç}'""", ["a,b", "ç"]),
            ("numeric[]", "'{0.10}'", ["0.10"]),
            ("uuid[]", f"'{{{UUID}}}'", [UUID]),
            ("mood", "'ok'", "ok"),
            ("mood[]", "'{ok}'", ["ok"]),
            ("pair", "'(1,x)'", "(1,x)"),
            ("int4range", "'[1,3)'", "[1,3)"),
            ("inet", "'192.0.2.0/24'", "192.0.2.0/24"),
            ("xml", "'<a>é</a>'", "<a>é</a>"),
            ("char(3)", "'007'", "007"),
        ],
    )


@on("postgres")
def test_postgresql_values_that_the_lake_has_no_type_for_are_rescued(origin):
    origin.execute(
        "CREATE TABLE orders (id int, n numeric(5,2), free numeric, t timestamptz, d date, grid int[])",
        "INSERT INTO orders VALUES (1, 1, 1, now(), '2024-01-01', '{1}')",
    )
    origin.declare(mode="incremental", cursor="t")
    origin.load()
    origin.execute("INSERT INTO orders VALUES (2, 'NaN', 1e-40, 'infinity', '0044-03-15 BC', '{{1,2},{3,4}}')")
    assert origin.load().rescued == 1
    [(*values, rescued)] = origin.project.rows("SELECT n, free, t, d, grid, _rescued FROM bronze.orders WHERE id = 2")
    assert set(values) == {None}
    expected = {"n": "NaN", "free": 1e-40, "t": "infinity", "d": "0044-03-15 BC", "grid": "[[1,2],[3,4]]"}
    assert json.loads(rescued) == expected
    assert origin.load().written == 0


@on("postgres")
def test_a_numeric_that_is_stored_as_text_is_written_alike_in_every_load(origin):
    origin.execute("CREATE TABLE orders (id int, n numeric)", "INSERT INTO orders VALUES (1, 1e50), (2, 1.5)")
    origin.declare(mode="incremental", cursor="id")
    origin.load()
    origin.execute("INSERT INTO orders VALUES (3, 2.5)")
    origin.load()
    assert origin.project.rows("SELECT n FROM bronze.orders ORDER BY id") == [(str(10**50),), ("1.5",), ("2.5",)]


@on("mysql", "mariadb")
def test_mysql_values_arrive_exactly(origin):
    round_trip(
        origin,
        [
            ("bigint", "9007199254740993", 2**53 + 1),
            ("bigint unsigned", "18446744073709551615", Decimal(2**64 - 1)),
            ("decimal(22,2)", "12345678901234567890.12", Decimal("12345678901234567890.12")),
            ("decimal(65,30)", "19.9", Decimal("19.9")),
            ("double", "0.1", 0.1),
            ("bit(9)", "257", 257),
            ("year", "2024", 2024),
            ("timestamp(6) NULL", "'2024-05-01 12:00:00.123456'", NOON),  # the server's zone is -03:00
            ("datetime(6)", "'2024-05-01 15:00:00.123456'", NOON),
            ("date", "'2024-02-29'", date(2024, 2, 29)),
            ("time", "'-838:59:59'", "-838:59:59"),
            ("blob", "x'00ff'", b"\x00\xff"),
            ("json", """'{"n": 9007199254740993}'""", '{"n": 9007199254740993}'),
            ("float", "1234567.875", 1234567.875),
            ("float", "19.9", 19.9),
            ("float(9,2)", "12345.67", 12345.67),
            ("varchar(9) CHARACTER SET latin1", "'São'", "São"),
            ("text", "'😀'", "😀"),
            ("set('a','b')", "'a,b'", "a,b"),
        ],
    )


@on("mysql", "mariadb")
def test_a_mysql_zero_date_is_rescued_and_is_no_cursor(origin):
    origin.create()
    origin.insert((1, "a", 0))
    origin.declare(mode="incremental", cursor="updated_at")
    origin.load()
    origin.execute("SET sql_mode = ''", "INSERT INTO orders VALUES (2, 'b', '0000-00-00')")
    assert origin.load().written == 1
    assert origin.load().written == 0
    assert "0000-00-00" in origin.project.rows("SELECT _rescued FROM bronze.orders WHERE id = 2")[0][0]


@on("mysql")
def test_a_mysql_vector_is_binary(origin):
    round_trip(origin, [("vector(2)", "STRING_TO_VECTOR('[1.5, -2]')", struct.pack("<2f", 1.5, -2))])


@on("mariadb")
def test_a_mariadb_uuid_is_text(origin):
    round_trip(origin, [("uuid", f"'{UUID}'", UUID)])


@on("sqlite")
def test_sqlite_values_arrive_exactly(origin):
    round_trip(
        origin,
        [
            ("integer", "9007199254740993", 2**53 + 1),
            ("decimal(10,2)", "19.9", Decimal("19.90")),
            ("real", "0.1", 0.1),
            ("blob", "x'00ff'", b"\x00\xff"),
            ("datetime", "'2024-05-01T12:00:00.123456-03:00'", NOON),
            ("datetime", "1714575600", 1714575600),
            ("date", "'2024-02-29'", date(2024, 2, 29)),
            ("integer", "'n/a'", "n/a"),
            ("text", "'007'", "007"),
        ],
    )


@on("sqlite")
def test_sqlite_times_are_compared_however_they_are_written(origin):
    origin.create()
    origin.declare(mode="incremental", cursor="updated_at")
    for key, time in enumerate(["2024-05-01T10:00:00", "2024-05-01 11:00:00", "2024-05-01T09:00:00-03:00"]):
        origin.execute(f"INSERT INTO orders VALUES ({key}, 'a', '{time}')")
        assert origin.load().written == 1


@on(*SQL)
def test_big_integers_and_long_decimals_reach_silver_exactly(origin):
    amount = "text" if origin.mark == "?" else "decimal(22,2)"  # SQLite has no exact decimal
    origin.execute(
        f"CREATE TABLE orders (id bigint, amount {amount})",
        "INSERT INTO orders VALUES (9007199254740993, '12345678901234567890.12')",
    )
    silver = {"orders": {"sql": "SELECT id, amount FROM bronze.orders"}}
    origin.project.pipeline("shop", {"bronze": {"orders": origin.source()}, "silver": silver})
    origin.project.run("shop")
    [(key, amount)] = origin.project.rows("SELECT id, amount FROM silver.orders")
    assert (key, str(amount)) == (2**53 + 1, "12345678901234567890.12")


@on(*SQL, "mariadb")
def test_names_and_cursor_values_stay_text(origin):
    table, column = 'Or"d`ers; 100% :x', "Có'digo %s :start"
    mark = '"' if origin.time_type == "timestamptz" else "`"
    quoted = [mark + name.replace(mark, mark * 2) + mark for name in (table, column)]
    origin.execute(f"CREATE TABLE {quoted[0]} ({quoted[1]} varchar(40))")
    origin.declare(table=table, mode="incremental", cursor=column)
    values = ["B", "a'); --\\", "a'); --\\ :start %s", "b"]  # in the order of their bytes, not of the collation
    for value in values:
        origin.db.cursor().execute(
            f"INSERT INTO {quoted[0].replace('%', '%%') if origin.mark == '%s' else quoted[0]} VALUES ({origin.mark})",
            [value],
        )
        assert origin.load().written == 1
    assert origin.project.rows("SELECT co_digo_s_start FROM bronze.orders ORDER BY 1") == [(v,) for v in values]


@on(*SQL)
@pytest.mark.parametrize("settings", [{}, {"mode": "incremental", "cursor": "ID"}])
def test_a_query_is_sent_as_it_is_written(origin, settings):
    origin.create()
    origin.insert((1, "a:b 5%", 0), (2, "c", 0))
    query = "WITH o AS (SELECT * FROM orders)\nSELECT id, note FROM o WHERE note LIKE '%:b 5%' -- why: so\n;"
    origin.query(query, **settings)
    origin.load()
    assert origin.loaded() == [(1, "a:b 5%")]


@on("postgres", "sqlite")
def test_two_columns_of_one_name_are_both_kept(origin):
    origin.query("SELECT 1 AS id, 2 AS id")
    assert origin.project.rows("SELECT COLUMNS('^id') FROM bronze.orders") == [(1, 2)]


@on("postgres", "mysql")
def test_a_column_whose_type_changes_loses_no_value(origin):
    origin.execute("CREATE TABLE orders (id int, code int)", "INSERT INTO orders VALUES (1, 5)")
    origin.declare(mode="incremental", cursor="id")
    origin.load()
    change = "ALTER code TYPE text" if origin.time_type == "timestamptz" else "MODIFY code text"
    origin.execute(f"ALTER TABLE orders {change}", "INSERT INTO orders VALUES (2, '6'), (3, '007')")
    origin.load()
    rows = origin.project.rows("SELECT code, _rescued FROM bronze.orders ORDER BY id")
    assert rows == [("5", None), ("6", None), ("007", None)]


@on("postgres", "sqlite")
def test_a_column_that_is_added_with_a_default_is_named_with_the_way_to_load_it(origin):
    origin.create()
    origin.insert((1, "a", 0), (2, "b", 1))
    origin.declare(mode="incremental", cursor="updated_at")
    origin.load()
    origin.execute("ALTER TABLE orders ADD points int DEFAULT 10", "ALTER TABLE orders ADD blank int")
    [warning] = [warning for warning in origin.load().warnings if "--reset" in warning]
    assert "`points` has a value in 2 rows" in warning


@on(*SQL, "mariadb")
def test_mistakes_are_named_and_not_retried(origin):
    origin.create()
    origin.insert((1, "a", 0))
    for settings, words in [
        ({"table": "ordres"}, "ordres"),
        ({"mode": "incremental", "cursor": "changed"}, "id, note, updated_at"),
        ({"mode": "incremental", "cursor": "id", "lookback": "5m"}, "plain number"),
    ]:
        origin.declare(**settings)
        with pytest.raises(ConfigError, match=words):
            origin.load()
    with pytest.raises(ConfigError):
        origin.query("DELETE FROM orders RETURNING id")
    assert origin.query("SELECT * FROM orders").written == 1


@on("postgres")
def test_an_error_in_the_middle_of_a_query_fails_the_load_and_quotes_no_row(origin):
    query = (
        "SELECT (CASE WHEN g < 3000 THEN g::text ELSE reverse('airaM') || g END)::int FROM generate_series(1, 4000) g"
    )
    with pytest.raises(DataError, match="invalid input syntax") as raised:
        origin.query(query)
    assert "Maria" not in "".join(traceback.format_exception(raised.value))


@on("postgres")
def test_a_session_ended_by_the_server_can_be_retried(origin):
    with pytest.raises(TransientError):
        origin.query(
            "SELECT CASE WHEN g = 3000 THEN pg_terminate_backend(pg_backend_pid()) END FROM generate_series(1, 4000) g"
        )


@on("postgres", "mysql", "mariadb")
def test_a_refused_login_and_a_server_that_is_down_are_told_apart_without_the_password(origin):
    origin.declare()
    wrong = origin.address(origin.port).replace(origin.server.password, "s3cret%40x")
    for address, kind in [(wrong, ConfigError), (wrong.replace(f":{origin.port}", f":{free_port()}"), TransientError)]:
        origin.project.settings({"AIRFLOW_CONN_SHOP": address})
        with pytest.raises(kind, match="connection 'shop'") as raised:
            origin.load()
        assert "s3cret" not in "".join(traceback.format_exception(raised.value, limit=0))


@on("sqlite")
def test_a_missing_sqlite_file_is_not_created(origin):
    origin.declare()
    origin.project.settings({"AIRFLOW_CONN_SHOP": "sqlite:///none.db"})
    with pytest.raises(ConfigError, match=r"none\.db"):
        origin.load()
    assert not (origin.project.root / "none.db").exists()


@on("sqlite")
def test_a_cursor_of_day_first_text_is_refused(origin):
    with pytest.raises(ConfigError, match="does not sort"):
        origin.query("SELECT '31/01/2024' AS day", mode="incremental", cursor="day")


@pytest.mark.parametrize(("kind", "driver"), [("mysql", "pymysql"), ("mssql", "pymssql"), ("oracle", "oracledb")])
def test_a_missing_driver_gives_the_install_command(kind, driver, monkeypatch):
    monkeypatch.setitem(sys.modules, driver, None)
    connection = parse_connection("erp", f"{kind}://me:pw@127.0.0.1:{free_port()}/erp")
    with pytest.raises(ConfigError, match=f"pip install {driver}"), open_database(connection):
        pass


def test_an_address_written_for_sqlalchemy_is_taken_for_postgres():
    connection = parse_connection("erp", f"postgresql+psycopg2://me:pw@127.0.0.1:{free_port()}/erp")
    with pytest.raises(TransientError, match="PostgreSQL"), open_database(connection):
        pass


@on(*SQL)
def test_stream_binds_parameters(origin):
    origin.create()
    origin.insert((1, "a", 0), (2, "it's", 0))
    with open_database(origin.project.workspace.connection("shop"), origin.project.root) as database:
        source = database.subquery("SELECT id, note FROM orders WHERE note <> ':after';")
        batches = database.stream(f"SELECT id, {database.quote('note')} FROM {source} WHERE id > :after", {"after": 1})
        assert list(batches) == [[(2, "it's")]]


@on("postgres", "mysql", "mariadb")
@pytest.mark.timeout(90, func_only=True)
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_load_that_is_stopped_does_not_wait_for_the_rest_of_its_rows(origin):
    origin.create()
    origin.insert(*[(1, "", 0)] * 1000)
    endless = {  # The hint keeps MySQL from building the whole join before it sends a row.
        "timestamptz": "SELECT generate_series(1, 10000000000) AS id",
        "datetime(6)": "SELECT /*+ NO_BNL() */ 1 FROM orders a, orders b, orders c, orders d",
    }
    with open_database(origin.project.workspace.connection("shop")) as database:
        assert next(database.stream(endless[origin.time_type]))[0] == (1,)
    running = {
        "timestamptz": "SELECT 1 FROM pg_stat_activity WHERE application_name = 'pilake'",
        "datetime(6)": "SELECT 1 FROM information_schema.processlist WHERE info LIKE '%orders d'",
    }

    def ended():
        cursor = origin.db.cursor()
        cursor.execute(running[origin.time_type])
        return not cursor.fetchall()

    wait_for(ended, "the server to end the query", timeout=60)


@on("postgres")
def test_a_timeout_interrupts_a_postgresql_query_that_has_sent_nothing(origin):
    def interrupt(*_):
        raise KeyboardInterrupt

    def asleep():
        return origin.db.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").fetchall()

    def signal_once_asleep():
        wait_for(asleep, "the query")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    earlier = signal.signal(signal.SIGUSR1, interrupt)
    threading.Thread(target=signal_once_asleep, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            origin.query("SELECT pg_sleep(300)::text")
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    wait_for(lambda: not asleep(), "the server to end the query", timeout=60)
