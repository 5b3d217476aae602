"""Pagila, from one `pilake add` to a star schema, and then through a week of changes with no rebuild."""

import subprocess

import psycopg
import pytest
import yaml

from pilake.errors import PilakeError
from tests.support.tools import conda_bin, sample

pytestmark = pytest.mark.long

STAR = """
silver:
  dim_customer:
    sql: SELECT customer_id, last_name, email, store_id FROM bronze.customer
    write: history
    key: [customer_id]
    track: [store_id]
  dim_film:
    sql: SELECT film_id, title, rental_rate, length FROM bronze.film
    incremental: true
    write: upsert
    key: [film_id]
  dim_copy:
    sql: SELECT inventory_id, film_id FROM bronze.inventory
  fact_rental:
    sql: SELECT rental_id, customer_id, inventory_id, return_date FROM bronze.rental
    incremental: true
    write: upsert
    key: [rental_id]
    checks:
      - {column: inventory_id, references: silver.dim_copy.inventory_id, on_fail: reject}
  fact_payment:
    sql: SELECT payment_id, rental_id, amount FROM bronze.payment
gold:
  stores:
    sql: |
      SELECT c.store_id, count(DISTINCT r.rental_id) AS rentals, count(r.return_date) AS returned,
        sum(p.amount) AS revenue, sum(f.rental_rate) AS list_price, count(DISTINCT c.email) AS addresses
      FROM silver.fact_rental r
      JOIN silver.dim_customer c ON c.customer_id = r.customer_id AND c._is_current
      JOIN silver.dim_copy USING (inventory_id)
      JOIN silver.dim_film f USING (film_id)
      LEFT JOIN silver.fact_payment p USING (rental_id)
      GROUP BY ALL
"""
STORES = """
SELECT c.store_id, count(DISTINCT r.rental_id), count(r.return_date), sum(p.amount), sum(f.rental_rate),
    count(DISTINCT c.{email})
FROM rental r JOIN customer c USING (customer_id) JOIN inventory USING (inventory_id) JOIN film f USING (film_id)
LEFT JOIN payment p USING (rental_id) GROUP BY 1 ORDER BY 1
"""
RENT = "INSERT INTO rental (rental_id, rental_date, inventory_id, customer_id, staff_id) VALUES ({}, now(), {}, 1, 1);"
PAY = """INSERT INTO payment (customer_id, staff_id, rental_id, amount, payment_date)
VALUES (1, 1, {}, {}, '2022-07-15');"""


class Shop:
    def __init__(self, project, db):
        self.project, self.db, self.email = project, db, "email"

    def edit(self, pipeline, change):
        file = yaml.safe_load((self.project.root / f"dags/pipelines/{pipeline}.yml").read_text())
        change(file)
        self.project.pipeline(pipeline, file)

    def day(self, changes=""):
        """Changes the source, runs both pipelines and compares. Gives the warnings."""
        if changes:
            self.db.execute(changes)
        reports = {**self.project.run("pagila"), **self.project.run("star")}
        theirs = self.db.execute(STORES.format(email=self.email)).fetchall()
        assert self.project.rows("FROM gold.stores ORDER BY 1") == theirs
        for ours, table, columns in [
            ("silver.dim_customer WHERE _is_current", "customer", "customer_id, last_name, {email}, store_id"),
            ("silver.dim_film", "film", "film_id, title, rental_rate"),
        ]:
            theirs = self.db.execute(f"SELECT {columns.format(email=self.email)} FROM {table} ORDER BY 1").fetchall()
            assert self.project.rows(f"SELECT {columns.format(email='email')} FROM {ours} ORDER BY 1") == theirs
        return " ".join(warning for report in reports.values() for warning in report.warnings)


@pytest.fixture
def shop(project, postgres):
    files = [f"--file={sample('pagila', name)}" for name in ("pagila-schema.sql", "pagila-data.sql")]
    url = postgres.url.removesuffix("postgres") + "pagila"
    with psycopg.connect(postgres.url, autocommit=True) as db:
        db.execute("CREATE DATABASE pagila")
        db.execute("CREATE ROLE postgres SUPERUSER")  # The dump gives it the tables.
    psql = [conda_bin("postgresql=18") / "psql", "--quiet", "--set=ON_ERROR_STOP=1", *files, url]
    subprocess.run(psql, check=True, capture_output=True)
    project.settings({"AIRFLOW_CONN_PAGILA": url})
    with psycopg.connect(url, autocommit=True) as db:
        yield Shop(project, db)


def test_the_totals_equal_the_sources_on_each_day(shop, project):
    added = project.cli("add", "--connection", "pagila", check=True)
    assert (added.stdout.count("incremental"), added.stdout.count("overwrite"), added.stderr) == (14, 1, "")
    project.pipeline("star", STAR)
    assert not shop.day()
    assert project.rows("SELECT sum(revenue)::TEXT FROM gold.stores") == [("67416.51",)]

    # Monday: inserts and updates.
    assert not shop.day(f"""
        {RENT.format(20001, 1)} {PAY.format(20001, 4.99)}
        UPDATE rental SET return_date = now() WHERE return_date IS NULL AND customer_id < 100;
        UPDATE customer SET store_id = 3 - store_id WHERE customer_id < 10;
        UPDATE film SET rental_rate = 5.99 WHERE film_id < 50
    """)

    # Tuesday: a customer is deleted, with their rentals and payments.
    shop.db.execute("CREATE TEMP TABLE backup AS SELECT * FROM rental WHERE customer_id = 21")
    assert not shop.day("""
        DELETE FROM payment WHERE rental_id IN (SELECT rental_id FROM rental WHERE customer_id IN (20, 21));
        DELETE FROM payment WHERE customer_id = 20;
        DELETE FROM rental WHERE customer_id IN (20, 21);
        DELETE FROM customer WHERE customer_id = 20
    """)

    # Wednesday: a rental comes before its copy, and some deleted rentals come back with their old times.
    shop.day(f"""
        ALTER TABLE rental DROP CONSTRAINT rental_inventory_id_fkey;
        {RENT.format(20002, 9001)} {PAY.format(20002, 2.99)}
        INSERT INTO rental SELECT * FROM backup
    """)
    assert project.rows("SELECT rental_id FROM silver.fact_rental_rejects") == [(20002,)]

    # Thursday: the copy arrives, and a column is added.
    assert "`points` has a value in" in shop.day("""
        INSERT INTO inventory (inventory_id, film_id, store_id) VALUES (9001, 1, 1);
        ALTER TABLE customer ADD points integer DEFAULT 10;
        UPDATE customer SET points = 50 WHERE customer_id = 1
    """)
    project.cli("state", "bronze.customer", "--reset", "--yes", check=True)  # As the warning says.
    shop.day()
    assert project.rows("SELECT sum(points) FROM bronze.customer") == [(597 * 10 + 50,)]

    # Friday: two amounts are widened, and outgrow their old types at once.
    shop.day(f"""
        DROP VIEW sales_by_film_category, sales_by_store, film_list, nicer_but_slower_film_list;
        DROP MATERIALIZED VIEW rental_by_category;
        ALTER TABLE payment ALTER amount TYPE numeric(12, 2);
        ALTER TABLE film ALTER rental_rate TYPE numeric(9, 3);
        UPDATE film SET rental_rate = 1234.567 WHERE film_id = 1;
        {RENT.format(20003, 1)} {PAY.format(20003, 12345.67)}
    """)

    # Saturday: a column is renamed. The run stops and names the way on.
    shop.email = "mail"
    with pytest.raises(PilakeError, match="renamed"):
        shop.day("ALTER TABLE customer RENAME email TO mail; UPDATE customer SET mail = 'a@b.c' WHERE customer_id = 2")
    assert project.rows("SELECT count(*) FROM silver.dim_customer WHERE email IS NULL") == [(0,)]
    shop.edit("pagila", lambda file: file["bronze"]["customer"].update(renamed={"mail": "email"}))
    shop.day()

    # Sunday: a column is dropped. The run stops, and goes on once no table reads it.
    with pytest.raises(PilakeError, match="length"):
        shop.day("ALTER TABLE film DROP length; UPDATE film SET rental_rate = 0.5 WHERE film_id = 2")
    assert project.rows("SELECT count(*) FROM silver.dim_film WHERE length IS NULL") == [(0,)]
    sql = "SELECT film_id, title, rental_rate FROM bronze.film"
    shop.edit("star", lambda file: file["silver"]["dim_film"].update(sql=sql))
    shop.day()
