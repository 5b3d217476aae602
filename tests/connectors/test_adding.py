"""`pilake add --connection`: a pipeline file for a whole database."""

import pytest
import yaml

import pilake
from pilake.errors import ConfigError
from pilake.project.adding_database import add_database
from tests.connectors.conftest import on
from tests.connectors.origins import at

INCREMENTAL = {"mode": "incremental", "lookback": "2h", "deletes": "detect"}


def add(origin, **options):
    options = {"tables": None, "name": None, "mode": None, "force": True, **options}
    added = add_database(origin.project.workspace, "shop", **options)
    assert not [problem for problem in pilake.open(origin.project.root).check() if not problem.warning]
    return added


def choices(origin, pipeline="shop"):
    """What the file says of each table, beside where it is."""
    file = yaml.safe_load((origin.project.root / f"dags/pipelines/{pipeline}.yml").read_text())
    places = ("source", "connection", "table", "collection")
    return {name: {key: block[key] for key in block if key not in places} for name, block in file["bronze"].items()}


@on("postgres", "mysql", "mariadb", "sqlite")
def test_a_cursor_is_chosen_only_where_it_sees_updates(origin):
    time = origin.time_type
    origin.execute(
        f"CREATE TABLE orders (id int PRIMARY KEY, note text, updated_at {time})",
        f"CREATE TABLE items (line int, order_id int, created_at {time}, PRIMARY KEY (order_id, line))",
        f"CREATE TABLE log (note text, updated_at {time})",
        f"CREATE TABLE gaps (id int PRIMARY KEY, atualizado_em {time})",
        "CREATE TABLE codes (code varchar(9) NOT NULL UNIQUE, other int UNIQUE, updated_at text)",
        "CREATE TABLE loose (code varchar(9) UNIQUE)",
        "CREATE VIEW notes AS SELECT note FROM orders",
        "INSERT INTO gaps VALUES (1, NULL)",
    )
    origin.insert((1, "a", 0), (2, "b", 0), (3, "c", 0))
    added = add(origin, tables=f"{origin.name}.[!n]*" if time == "timestamptz" else None)
    assert choices(origin) == {
        "orders": {**INCREMENTAL, "cursor": "updated_at", "key": ["id"]},
        "items": {"key": ["order_id", "line"]},
        "log": {},
        "gaps": {"key": ["id"]},
        "codes": {"key": ["code"]},
        "loose": {},
    }
    assert "chosen by its name in: orders." in added.warnings[0]
    assert "misses any update that does not set it" in (origin.project.root / added.file).read_text()
    origin.project.run("shop", only=["bronze.orders", "bronze.items"])
    origin.execute("DELETE FROM orders WHERE id < 3")
    origin.insert((2, "changed", 1))
    origin.project.run("shop", only=["bronze.orders"])
    assert origin.loaded() == [(2, "changed"), (3, "c")]


@on("postgres", "mysql", "mariadb", "sqlite")
def test_a_time_that_the_database_sets_needs_no_warning(origin):
    table = f"CREATE TABLE orders (id int PRIMARY KEY, modified {origin.time_type}, updated_at {origin.time_type}"
    statements = {
        "timestamptz": [
            f"{table})",
            "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql "
            "AS 'BEGIN NEW.updated_at := now(); RETURN NEW; END'",
            "CREATE TRIGGER stamp BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION stamp()",
        ],
        "datetime(6)": [f"{table} ON UPDATE CURRENT_TIMESTAMP(6))"],
        "datetime": [
            f"{table})",
            "CREATE TRIGGER stamp AFTER UPDATE ON orders "
            "BEGIN UPDATE orders SET updated_at = CURRENT_TIMESTAMP WHERE id = NEW.id; END",
        ],
    }
    origin.execute(*statements[origin.time_type])
    added = add(origin, tables=f"{origin.name}.*" if origin.time_type == "timestamptz" else None)
    assert (choices(origin)["orders"]["cursor"], added.warnings) == ("updated_at", [])


@on("postgres")
def test_partitions_views_other_schemas_and_rights(origin):
    reader = origin.name
    origin.execute(f"CREATE DATABASE {reader}", f"CREATE ROLE {reader} LOGIN PASSWORD '{origin.server.password}'")
    url = origin.server.url.removesuffix("postgres") + reader
    with type(origin.db).connect(url, autocommit=True) as db:
        db.execute(f"""
            CREATE TABLE sales (id int, day date, PRIMARY KEY (day, id) INCLUDE (id)) PARTITION BY RANGE (day);
            CREATE TABLE sales_old PARTITION OF sales DEFAULT;
            INSERT INTO sales VALUES (1, '2024-01-01');
            CREATE TABLE cities (id int PRIMARY KEY);
            CREATE TABLE capitals () INHERITS (cities);
            INSERT INTO cities VALUES (1); INSERT INTO capitals VALUES (1);
            CREATE VIEW days AS SELECT day FROM sales;
            CREATE MATERIALIZED VIEW later AS SELECT 1 AS n WITH NO DATA;
            CREATE TABLE nothing ();
            CREATE SCHEMA "Old.Shop"; CREATE TABLE "Old.Shop".sales (id int NOT NULL);
            CREATE UNIQUE INDEX ON "Old.Shop".sales (id) WHERE id > 0;
            GRANT USAGE ON SCHEMA "Old.Shop" TO {reader};
            GRANT SELECT ON ALL TABLES IN SCHEMA public, "Old.Shop" TO {reader};
            CREATE TABLE salaries (id int);
        """)
    origin.project.settings({"AIRFLOW_CONN_SHOP": url.replace("tester", reader)})
    added = add(origin)
    assert choices(origin) == {"capitals": {}, "cities": {}, "sales": {"key": ["day", "id"]}, "old_shop_sales": {}}
    assert sorted(added.left_out) == [f"public.{n}" for n in ("days", "later", "nothing", "salaries", "sales_old")]
    assert [report.read for report in origin.project.run("shop").values()] == [1, 2, 1, 0]
    assert [table.name for table in add(origin, tables="DAYS, sales_*,later").tables] == ["days", "sales_old"]
    with pytest.raises(ConfigError, match=r"No table matches 'sale'.*public\.sales"):
        add(origin, tables="sale")
    with pytest.raises(ConfigError, match="the login may not read it"):
        add(origin, tables="salaries")


@on("sqlite")
def test_odd_and_clashing_names_each_get_a_table_of_their_own(origin):
    names = {
        "Order Details": "shop_order_details",
        "order_details": "order_details",
        "Order-Details": "shop_order_details_2",
        "2024.q1": "t_2024_q1",
        'a"b\n# c: [d]': "a_b_c_d",
        "no": "no",
        "订单": "table",
        "qa_rejects": "qa_rejects_table",
        "people": "shop_people",
    }
    for number, name in enumerate(names):
        origin.execute(f"CREATE TABLE `{name}` AS SELECT {number} AS n")
    origin.project.write("data/people.csv", "id\n1\n")
    origin.project.pipeline("files", {"bronze": {"people": {"source": "file", "path": "data/people.csv"}}})
    assert {table.label: table.name for table in add(origin).tables} == names
    origin.project.run("shop")
    query = " UNION ALL ".join(f'SELECT n FROM bronze."{name}"' for name in names.values())
    assert origin.project.rows(query) == [(number,) for number in range(len(names))]
    origin.execute("CREATE TABLE `ORDER  DETAILS` (n)")
    assert names.items() < {table.label: table.name for table in add(origin).tables}.items()


@on("mongodb")
def test_collections(origin):
    database = origin.client[origin.name]
    database.orders.insert_many([{"note": "a", "updatedAt": at(0)}, {"note": "b", "updatedAt": at(1)}])
    database["Old.Carts"].insert_many([{"_id": 1}, {"_id": 2, "updatedAt": at(0)}])
    database.mixed.insert_many([{"_id": 1}, {"_id": "1"}])
    database.create_collection("notes", viewOn="orders", pipeline=[])
    assert list(add(origin).left_out) == ["notes"]
    assert choices(origin) == {
        "old_carts": {"key": ["_id"]},
        "mixed": {},
        "orders": {**INCREMENTAL, "cursor": "updatedAt", "key": ["_id"]},
    }
    assert [report.read for report in origin.project.run("shop").values()] == [2, 2, 2]


@on("sqlite")
def test_the_command(origin):
    origin.execute("CREATE TABLE orders (id integer PRIMARY KEY, updated_at datetime)", "CREATE TABLE other (id)")
    done = origin.project.cli("add", "--connection", "shop", "--tables", "ord*", "--name", "erp", "--mode", "overwrite")
    assert "bronze.orders" in done.stdout and "pilake run erp" in done.stdout, done.stderr
    assert choices(origin, "erp") == {"orders": {"key": ["id"]}}
    refused = origin.project.cli("add", "shop.db", "--tables", "orders")
    assert (refused.returncode, "--tables does not apply to a file" in refused.stderr) == (2, True)
    with pytest.raises(ConfigError, match="--force"):
        add(origin, name="erp", force=False)
