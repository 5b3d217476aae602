import secrets
import sqlite3
import subprocess
from contextlib import closing

import psutil
import psycopg
import pytest

from pilake.errors import ConfigError, DataError
from tests.nfe.conftest import accounts, numbers
from tests.nfe.documents import invoice, item
from tests.support.tools import wait_for


@pytest.fixture
def database(project, postgres):
    """A connection, and the name of a table for the test to create."""
    project.settings({"AIRFLOW_CONN_DB": postgres.url})
    name = f"notas_{secrets.token_hex(4)}"
    with psycopg.connect(postgres.url, autocommit=True) as session:
        yield session, name
        session.execute(f"DROP TABLE {name}")


@pytest.fixture
def sqlite(project):
    project.settings({"AIRFLOW_CONN_DB": '{"conn_type": "sqlite", "host": "notas.db"}'})
    with closing(sqlite3.connect(project.root / "notas.db", isolation_level=None)) as session:
        session.execute("CREATE TABLE notas (ID integer, XML clob)")
        yield lambda *rows: session.executemany("INSERT INTO notas VALUES (?, ?)", rows)


@pytest.mark.parametrize("kind", ["text", "xml", "bytea"])
def test_a_column_of_each_type_is_read_from_the_first_id(project, load, database, kind):
    session, table = database
    session.execute(f'CREATE TABLE {table} ("Número" numeric(12), "Doc" {kind})')
    for number in (1, 2, 3):
        document = invoice(number).replace("UTF-8", "ISO-8859-1")
        session.execute(
            f"INSERT INTO {table} VALUES (%s, %s)",
            [number, document.encode("latin-1") if kind == "bytea" else document],
        )
    load(connection="db", table=table, id_column="Número", xml_column="Doc", first_id=2)
    assert project.rows("SELECT document, emit_xmun FROM bronze.nfe_invoices ORDER BY 1") == [
        ("2", "João Pessoa"),
        ("3", "João Pessoa"),
    ]


def test_a_row_that_is_committed_behind_the_cursor_is_loaded_once(project, load, sqlite):
    source = {"connection": "db", "query": "SELECT * FROM notas"}
    assert accounts(load(**source)) == (0, 0, 0, 0)
    sqlite((2, invoice(2)), (6, invoice(6)), (7, None), (None, invoice(9)))
    report = load(**source)
    assert (accounts(report), report.warnings) == ((3, 2, 1, 0), ["1 rows have no id, and are not read."])
    assert project.rows("SELECT _source, _reason FROM bronze.nfe_rejects") == [("db/query", "7: the document is empty")]
    sqlite((1, invoice(1)), (4, invoice(4)), (8, invoice(8)))
    load(**source)
    sqlite((3, invoice(3)))
    assert accounts(load(**source))[0] == 1
    assert numbers(project) == [1, 2, 3, 4, 6, 8]


def test_an_id_that_cannot_order_the_rows_is_refused(load, sqlite):
    sqlite((1, invoice(1)), (1, invoice(2)))
    with pytest.raises(DataError, match="two rows whose id is 1"):
        load(connection="db", table="notas")
    with pytest.raises(ConfigError, match="does not hold whole numbers"):
        load(connection="db", table="notas", id_column="xml")
    with pytest.raises(ConfigError, match="Set `xml_column` to one of: ID, XML"):
        load(connection="db", table="notas", xml_column="doc")


@pytest.mark.long
def test_125000_invoices_killed_midway_end_with_each_invoice_and_item_once(project, database):
    session, table = database
    count, items, cents = 125_000, 0, 0
    baskets = [[item(1)], [item(2, price=199)], [item(3), item(4, quantity=7)]]  # small, since size proves nothing here
    session.execute(f"CREATE UNLOGGED TABLE {table} (id bigint PRIMARY KEY, xml text COMPRESSION lz4)")
    with session.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["int8", "text"])
        for number in range(1, count + 1):
            basket = baskets[number % len(baskets)]
            copy.write_row((number, invoice(number, basket)))
            items, cents = items + len(basket), cents + sum(one.cents for one in basket)
    source = {"source": "nfe", "connection": "db", "table": table, "batch_size": 25_000, "workers": 2}
    project.pipeline("p", {"bronze": {"nfe": source}})

    with subprocess.Popen(project.command("run", "p"), cwd=project.root) as run:
        # Items are committed first, so the kill often falls between their commit and that of their invoices.
        second = project.root / "lake/01_bronze/nfe_items/_delta_log" / f"{1:020d}.json"
        wait_for(lambda: second.exists() or run.poll() is not None, "the second batch", timeout=600, every=0.01)
        workers = psutil.Process(run.pid).children()
        run.kill()
    assert len(workers) == 2
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, 30)[1])
    [(committed, declared)] = project.rows("SELECT count(*), sum(item_count) FROM bronze.nfe_invoices")
    assert 0 < committed < count
    assert project.rows("SELECT count(*) FROM bronze.nfe_items") == [(declared,)]

    assert accounts(project.run("p")["bronze.nfe"]) == (count - committed, count - committed, 0, 0)
    assert project.rows(
        "SELECT count(*), count(DISTINCT chnfe), 100 * sum(vnf), count(flags) FROM bronze.nfe_invoices"
    ) == [(count, count, cents, 0)]
    assert project.rows("SELECT count(*), count(DISTINCT (chnfe, nitem)), 100 * sum(vprod) FROM bronze.nfe_items") == [
        (items, items, cents)
    ]
    assert project.rows("SELECT count(*), 100 * sum(vpag) FROM bronze.nfe_payments") == [(count, cents)]
