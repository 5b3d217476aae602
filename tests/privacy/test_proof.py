"""A table is patched only by proof. Without one it is rebuilt, and where that would lose rows, it stops."""

from datetime import UTC, datetime

import pytest

from pilake.errors import ConfigError, DataError, PilakeError
from tests.privacy.people import ANA, BIA, CAIO, consent, erase, revoke
from tests.privacy.queries import CUSTOMERS
from tests.privacy.shop import ORDERS_WITH_NAMES, Shop
from tests.privacy.test_erasure import traces
from tests.support.engines import Engine, parquet

HASHED = "SELECT md5(CAST(id AS STRING)) AS who, nome FROM bronze.customers"
TEXT_ID = "SELECT concat(id, '') AS who, nome FROM bronze.customers"


@pytest.fixture
def shop(project):
    return Shop(Engine("duckdb", project))


def names(shop, table="silver.t"):
    return " ".join(str(name) for (name,) in shop.rows("nome", table))


def test_an_orders_id_is_not_taken_for_the_customers(engine):
    shop = Shop(engine)
    shop.declare(t=shop.table(ORDERS_WITH_NAMES, incremental=["bronze.orders"], write="upsert", key="id"))
    shop.run()
    held = shop.export(1)["tables"]
    assert [row["id"] for row in held.get("silver.t", [])] == ([5] if engine.name == "duckdb" else [])
    assert "Caio" not in str(held)
    revoke(shop.project, "2")
    assert ("rebuilt for privacy" in shop.run()["silver.t"].counts) == (engine.name != "duckdb")
    erase(shop.project, "1")
    assert shop.rows("id, nome") == [(1, "Caio"), (2, "Davi"), (3, "Eva"), (7, "Caio"), (8, "Davi")]
    assert traces(shop.project, ["Ana"]) == set()


def test_an_erasure_reaches_what_a_self_join_put_in_anothers_row(engine):
    shop = Shop(engine)
    sql = "SELECT a.id, a.referrer, b.nome FROM bronze.customers a LEFT JOIN bronze.customers b ON b.id = a.referrer"
    shop.declare(t=shop.table(sql, incremental=True, write="append"))
    shop.run()
    assert erase(shop.project, "2").rebuilt == ["silver.t"]
    assert shop.rows("*") == [(1, 2, None), (3, 4, "Davi"), (4, 1, "Ana"), (5, 2, None)]
    assert traces(shop.project, ["Bia"]) == set()


def test_history_without_proof_stops_until_its_subject_is_declared(engine):
    shop = Shop(engine)
    table = shop.table(TEXT_ID, write="history", key="who")
    shop.declare(mode="overwrite", t=table)
    assert "name the column with `subject`" in shop.run()["silver.t"].warnings[0]
    shop.project.write("customers/1.parquet", parquet([{**CUSTOMERS[0], "nome": "Aninha"}, *CUSTOMERS[1:]]))
    shop.run()
    with pytest.raises(PilakeError, match=r"not finished(.|\n)*silver.t may hold.*its history.*`subject: COLUMN`"):
        erase(shop.project, "2")
    assert names(shop) == "Ana Aninha Bia Caio Davi Eva"

    shop.declare(mode="overwrite", t={**table, "subject": "nome"})
    with pytest.raises(ConfigError, match="holds the identifier of nobody"):
        shop.run()
    shop.declare(mode="overwrite", t={**table, "subject": "Who"})
    assert erase(shop.project, "2").rebuilt == []
    assert (names(shop), traces(shop.project, ["Bia"])) == ("Ana Aninha Caio Davi Eva", set())
    assert [row["nome"] for row in shop.export(3)["tables"]["silver.t"]] == ["Caio"]


def test_a_misspelt_subject_is_refused_before_anything_is_written(shop):
    shop.declare(t=shop.table(TEXT_ID, write="append", subject="whoo"))
    with pytest.raises(ConfigError, match=r"`subject` of silver.t names `whoo`.*Did you mean `who`"):
        shop.run()
    assert shop.project.lake.stored("silver.t") is None


@pytest.mark.parametrize("keys", [{"write": "append", "incremental": True}, {"write": "upsert", "key": "who"}])
def test_a_rebuild_that_would_lose_rows_stops_and_one_by_hand_ends_that(shop, keys):
    shop.declare(mode="overwrite", t=shop.table(HASHED, **keys))
    shop.project.write("customers/1.parquet", parquet(CUSTOMERS[:2]))
    shop.run()
    shop.project.write("customers/1.parquet", parquet(CUSTOMERS[2:]))
    shop.run()
    revoke(shop.project, "3")
    with pytest.raises(DataError, match=r"A rebuild may lose.*pilake rebuild silver.t --yes"):
        shop.run()
    assert names(shop) == "Ana Bia Caio Davi Eva"
    shop.run(only=["silver.t"], rebuild=True)
    revoke(shop.project, "4")
    shop.run()
    assert names(shop) == "Eva"


def test_a_source_that_only_grows_or_totals_that_keep_their_keys_can_be_rebuilt(shop):
    totals = shop.table(
        "SELECT city, max(nome) AS nome FROM bronze.customers GROUP BY city", write="upsert", key="city"
    )
    shop.declare(mode="overwrite", t=shop.table(HASHED, write="upsert", key="who"), totals=totals)
    shop.project.write("customers/1.parquet", parquet(CUSTOMERS[:3]))
    shop.run()
    revoke(shop.project, "1")
    shop.project.write("customers/1.parquet", parquet(CUSTOMERS))
    shop.run()
    assert names(shop) == "Bia Caio Davi Eva"
    revoke(shop.project, "5")
    shop.project.write("customers/1.parquet", parquet(CUSTOMERS[2:]))  # Bia leaves the source in the same run.
    with pytest.raises(DataError, match=r"bronze\.customers no longer shows"):
        shop.run()
    assert (names(shop), names(shop, "silver.totals")) == ("Bia Caio Davi Eva", "Caio Davi")


def test_todays_code_proves_nothing_of_rows_that_earlier_code_wrote(shop):
    shop.declare(t=shop.table("SELECT referrer AS id, nome, id AS who FROM bronze.customers", write="append"))
    shop.run()
    shop.declare(t=shop.table("SELECT id, nome, referrer AS who FROM bronze.customers", write="append"))
    shop.run()
    revoke(shop.project, "1")
    with pytest.raises(DataError, match="the rows that earlier runs appended"):
        shop.run()


def test_rows_without_an_identifier_are_removed_only_when_asked(shop):
    shop.declare(t=shop.table("SELECT id, nome FROM bronze.customers", write="append"))
    revoke(shop.project, "1", "id")
    revoke(shop.project, "2", "id")
    shop.run()
    revoke(shop.project, "3")
    shop.run()
    assert names(shop) == "Ana Ana Bia Bia Davi Davi Eva Eva"
    revoke(shop.project, "1")
    with pytest.raises(DataError, match=r"4 row\(s\) have NULL for their subject.*--allow-deletes"):
        shop.run()
    shop.run(allow_deletes=True)
    assert names(shop) == "Bia Davi Davi Davi Eva Eva Eva"


def test_the_proof_goes_on_through_silver_to_gold(shop):
    gold = {"h": {"sql": "SELECT id, customer_id AS who, nome FROM silver.t", "write": "history", "key": "id"}}
    shop.declare(gold, t=shop.table(ORDERS_WITH_NAMES))
    assert not shop.run()["gold.h"].warnings
    erase(shop.project, "3")
    assert shop.rows("id, nome", "gold.h") == [(2, "Davi"), (3, "Eva"), (5, "Ana"), (6, "Bia"), (8, "Davi")]


def test_more_consent_loses_no_row_that_bronze_no_longer_shows(shop):
    shop.declare(
        mode="overwrite", t=shop.table("SELECT id, nome FROM bronze.customers", incremental=True, write="append")
    )
    revoke(shop.project, "1", "nome")
    revoke(shop.project, "2")
    shop.project.write("customers/1.parquet", parquet(CUSTOMERS[:1]))
    shop.run()
    shop.project.write("customers/1.parquet", parquet(CUSTOMERS[1:2]))
    shop.run()
    consent(shop.project, 1, 2, at=datetime.now(UTC).isoformat())
    shop.run()
    assert shop.rows("*") == [(1, None), (2, "Bia")]


def test_a_row_that_is_about_two_people_is_not_exported(clinic):
    clinic.declare({"t": clinic.table()}, personal={"subject": ["cpf", "city"], "columns": ["nome"]})
    consent(clinic.project, ANA, BIA)
    clinic.load((1, ANA, "Ana", None), (2, BIA, "Bia", ANA))
    held = Shop.export(clinic, ANA)
    assert ("Bia" in str(held), BIA in str(held), len(held["tables"]["bronze.people"])) == (False, False, 1)
    assert held["mentions_in_rows_of_others"] == {"bronze.people": {"city": 1}, "silver.t": {"cpf": 1, "city": 1}}


@pytest.mark.parametrize("order", ["later", "same load", "same load, first"])
def test_a_column_under_a_new_header_is_withheld_from_partial_consent(any_engine, order):
    clinic, project = any_engine, any_engine.project
    table = clinic.table("SELECT * FROM bronze.people", incremental=True, write="append")

    def declare(**more):
        personal = {"subject": "cpf", "columns": ["cpf", "nome"], **more}
        source = {"source": "file", "path": "in/*.csv", "mode": "incremental", "personal": personal}
        project.pipeline("clinic", {"bronze": {"people": source}, "silver": {"t": table}})

    declare()
    consent(project, ANA, CAIO)
    consent(project, BIA, attributes="cpf")
    project.write("in/b.csv", f"cpf,nome,dose\n{CAIO},Caio,1\n")
    if order == "later":
        assert not clinic.run()["silver.t"].warnings
    name = "a" if order.endswith("first") else "c"
    project.write(f"in/{name}.csv", f"cpf,Nome completo,dose,lote\n{ANA},Ana,2,x\n{BIA},Bia,3,y\n")
    (warning,) = clinic.run()["silver.t"].warnings
    assert "nome_completo, lote" in warning and "personal.not_personal" in warning
    assert clinic.rows("dose, nome_completo, lote") == [(1, None, None), (2, "Ana", "x"), (3, None, None)]
    if clinic.engine.name == "duckdb":
        declare(not_personal="lote")
        clinic.run()
        assert clinic.rows("dose, nome_completo, lote") == [(1, None, None), (2, "Ana", "x"), (3, None, "y")]
        declare(not_personal="lote", columns=["cpf", "nome", "Nome completo"])
        assert not clinic.run()["silver.t"].warnings
        assert clinic.rows("dose, nome_completo, lote") == [(1, None, None), (2, "Ana", "x"), (3, None, "y")]


@pytest.mark.parametrize("columns", [[], ["nome", "Nome completo", "email"]])
def test_a_revocation_follows_a_personal_column_to_its_new_header(clinic, columns):
    project = clinic.project
    source = {"source": "file", "path": "in/*.csv", "personal": {"subject": "cpf", "columns": columns}}
    table = clinic.table("SELECT nome_completo, email FROM bronze.people WHERE dose > 1")
    project.pipeline("clinic", {"bronze": {"people": source}, "silver": {"t": table}})
    consent(project, ANA, BIA)
    revoke(project, BIA, "nome")
    project.write("in/a.csv", f"cpf,nome,dose\n{ANA},Ana,1\n")
    project.write("in/b.csv", f"cpf,nome,dose,email\n{ANA},Ana,1,\n")
    project.write("in/c.csv", f"cpf,Nome completo,dose,email\n{ANA},Ana,2,a@x.org\n{BIA},Bia,2,b@x.org\n")
    clinic.run()
    assert clinic.rows("*") == [("Ana", "a@x.org"), (None, "b@x.org")]


@pytest.mark.parametrize("keys", [{"track": "id"}, {"track": "city"}, {"ignore": "nome"}])
def test_a_key_that_passes_to_somebody_else_mixes_their_versions(shop, keys):
    sql = "SELECT code, id, nome, city FROM bronze.customers"
    shop.declare(mode="overwrite", t=shop.table(sql, write="history", key="code", **keys))
    shop.project.write("customers/1.parquet", parquet([CUSTOMERS[0], *CUSTOMERS[2:]]))
    shop.run()
    shop.project.write("customers/1.parquet", parquet([{**CUSTOMERS[1], "code": CUSTOMERS[0]["code"]}, *CUSTOMERS[2:]]))
    shop.run()
    assert "Bia" not in str(shop.export(1)) and "Ana" not in str(shop.export(2))
    erase(shop.project, "3")
    with pytest.raises(PilakeError, match=r"has passed between people(.|\n)*--allow-deletes"):
        erase(shop.project, "1")
    shop.run(allow_deletes=True)
    erase(shop.project, "1")
    assert (names(shop), traces(shop.project, ["Ana"])) == ("Bia Davi Eva", set())


def test_an_erasure_reaches_a_reject_that_has_no_identifier(shop):
    checks = [{"not_null": "id", "on_fail": "reject"}]
    shop.declare(t=shop.table("SELECT id, nome FROM bronze.customers", incremental=True, write="append", checks=checks))
    revoke(shop.project, "1", "id")
    shop.run()
    assert names(shop, "silver.t_rejects") == "Ana"
    erase(shop.project, "1")
    assert traces(shop.project, ["Ana"]) == set()


def test_revoking_only_the_identifier_keeps_the_rest_of_the_row(shop):
    shop.declare(t=shop.table("SELECT id, nome FROM bronze.customers WHERE code > 3", incremental=True, write="append"))
    shop.run()
    revoke(shop.project, "1", "id")
    shop.run()
    assert shop.rows("*") == [(2, "Bia"), (None, "Ana")]


def test_a_source_that_was_dropped_and_loaded_again_no_longer_tells_whom_a_table_holds(shop):
    kept = shop.table("SELECT id, nome FROM bronze.customers", write="history", key="id", deletes="keep")
    shop.declare(t=kept, hashed=shop.table(HASHED, write="append"))
    shop.run()
    shop.project.cli("drop", "bronze.customers", "--yes", check=True)
    shop.project.write("customers/1.parquet", parquet(CUSTOMERS[2:]))
    shop.run()
    revoke(shop.project, "1")
    shop.run(only=["silver.t"])
    assert names(shop) == "Bia Caio Davi Eva"
    shop.declare(hashed=shop.table(HASHED, write="append"))
    shop.project.cli("drop", "silver.t", "--yes", check=True)
    with pytest.raises(PilakeError, match=r"not finished(.|\n)*silver.hashed"):
        erase(shop.project, "2")


def test_loads_are_not_merged_by_a_rebuild(shop):
    sql = "SELECT id, nome FROM bronze.customers QUALIFY row_number() OVER (PARTITION BY code ORDER BY nome) = 1"
    shop.declare(t=shop.table(sql, incremental=True, write="append"))
    shop.run()
    shop.project.write("customers/2.parquet", parquet([{**CUSTOMERS[0], "nome": "Aninha"}]))
    shop.run()
    revoke(shop.project, "2")
    shop.run()
    assert names(shop) == "Ana Aninha Caio Davi Eva"


def test_changed_code_upstream_is_a_loss_for_a_rebuild(shop):
    sql = "SELECT o.id, nome FROM bronze.orders o JOIN silver.active c ON c.id = o.customer_id"
    table = shop.table(sql, incremental=True, write="append")
    shop.declare(active=shop.table("SELECT id, nome FROM bronze.customers"), t=table)
    shop.run()
    revoke(shop.project, "2")
    shop.declare(active=shop.table("SELECT id, nome FROM bronze.customers WHERE id > 1"), t=table)
    with pytest.raises(DataError, match=r"silver\.active may no longer show"):
        shop.run()


def test_an_upsert_without_proof_is_rebuilt_after_rows_were_only_updated(engine):
    shop = Shop(engine)
    sql = "SELECT code, nome FROM bronze.customers"
    shop.declare(mode="overwrite", t=shop.table(sql, incremental=True, write="upsert", key="code"))
    shop.run()
    shop.project.write("customers/1.parquet", parquet([{**CUSTOMERS[0], "nome": "Aninha"}, *CUSTOMERS[1:]]))
    revoke(shop.project, "2")
    shop.run()
    assert names(shop) == "Aninha Caio Davi Eva"


def test_a_newly_declared_column_affects_only_those_who_do_not_allow_it(clinic):
    tables = {"n": clinic.table("SELECT count(*) AS n FROM bronze.people", write="append")}
    tables["t"] = clinic.table(write="history", key="id")
    clinic.declare(tables)
    consent(clinic.project, ANA)
    clinic.load((1, ANA, "Ana", "Recife"), (2, BIA, "Bia", "Recife"))
    clinic.declare(tables, personal={"subject": "cpf", "columns": ["nome", "city"]})
    clinic.load((1, ANA, "Ana", "Natal"), (2, BIA, "Bia", "Recife"))
    assert (clinic.rows("city"), clinic.rows("n", "silver.n")) == ([("Natal",), ("Recife",)], [(1,), (1,)])
