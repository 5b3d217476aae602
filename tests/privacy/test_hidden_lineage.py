"""Rows that were made from personal data stay guarded when the pipeline files no longer show where they came from."""

import pytest

from pilake.errors import ConfigError, PilakeError
from pilake.pipeline.loading import load_plan
from pilake.serving.offer import make_offer
from tests.privacy.people import ANA, BIA, CAIO, PERSONAL, consent, erase, register, revoke

PEOPLE = {"source": "file", "path": "people.csv", "personal": PERSONAL}
GATED = {"sql": "SELECT cpf, nome FROM bronze.people", "purpose": "study"}
STORES = {"source": "file", "path": "stores.csv"}


@pytest.fixture
def lake(project):
    project.write("people.csv", f"cpf,nome\n{ANA},Ana\n{BIA},Bia\n")
    project.write("stores.csv", "cpf,nome\nnone,Loja\n")
    register(project, "purposes", ("people", "study", "consent"), ("others", "study", "consent"))
    consent(project, ANA, BIA, CAIO)
    return project


def errors(project, pipeline):
    return [problem.message for problem in load_plan(project.workspace).errors(pipeline)]


@pytest.mark.parametrize(
    "broken",
    [
        {"sql": "SELECT (cpf FROM bronze.people", "purpose": "study"},
        {"sql_file": "missing.sql", "purpose": "study"},
        {"sql": "FROM bronze.peple", "purpose": "study"},
    ],
)
def test_code_that_cannot_be_read_closes_its_table_to_other_pipelines(project, broken):
    project.pipeline("a", {"bronze": {"people": PEOPLE, "stores": STORES}, "silver": {"t": broken}})
    project.pipeline("b", {"gold": {"near": {"sql": "FROM silver.t"}}})
    project.pipeline("c", {"gold": {"far": {"sql": "FROM gold.near"}}})
    project.pipeline("d", {"silver": {"stores": {"sql": "FROM bronze.stores"}}})
    assert errors(project, "b") == [
        "silver.t may hold personal data, and dags/pipelines/a.yml has a mistake. Correct it."
    ]
    assert errors(project, "c") == [
        "gold.near may hold personal data, and dags/pipelines/a.yml has a mistake. Correct it."
    ]
    assert errors(project, "d") == []


def test_a_mistake_in_a_declaration_closes_the_tables_further_down(project):
    project.pipeline("a", {"bronze": {"people": {**PEOPLE, "mode": "wrong"}}, "silver": {"t": GATED}})
    project.pipeline("b", {"gold": {"g": {"sql": "FROM silver.t"}}})
    assert "may hold personal data" in errors(project, "b")[0]


def test_a_second_block_of_the_same_name_does_not_hide_a_declaration(project):
    project.pipeline("a", {"bronze": {"people": STORES}})
    project.pipeline("b", {"bronze": {"people": PEOPLE}})
    project.pipeline("c", {"silver": {"t": GATED}})
    assert "may hold personal data" in errors(project, "c")[0]


def test_a_mistake_stops_no_other_pipeline_where_nothing_is_personal(project):
    project.pipeline("a", {"bronze": {"stores": STORES}, "silver": {"t": {"sql": "SELECT (a FROM bronze.stores"}}})
    project.pipeline("b", {"gold": {"g": {"sql": "FROM silver.t"}}})
    assert errors(project, "b") == []


def test_a_table_is_neither_read_nor_served_until_its_personal_rows_have_gone(lake):
    bronze = {"people": PEOPLE, "stores": STORES}
    lake.pipeline("a", {"bronze": bronze, "silver": {"t": GATED}})
    lake.run("a")
    lake.pipeline("a", {"bronze": bronze, "silver": {"t": {"sql": "SELECT cpf, nome FROM bronze.stores"}}})
    lake.pipeline("b", {"gold": {"g": {"sql": "SELECT nome FROM silver.t"}}})
    with pytest.raises(PilakeError, match=r"silver.t was built from personal data.*pilake run a"):
        lake.run("b")
    assert make_offer(lake.lake, load_plan(lake.workspace)).served.tables == []
    lake.run("a")
    lake.run("b")
    assert lake.rows("FROM gold.g") == [("Loja",)]
    assert make_offer(lake.lake, load_plan(lake.workspace)).served.tables == ["gold.g", "silver.t"]


def test_new_code_does_not_release_the_rows_that_a_table_keeps(lake):
    bronze, keeps = {"people": PEOPLE, "stores": STORES}, {"write": "upsert", "key": "cpf"}
    lake.write("stores.csv", f"cpf,nome\n{CAIO},Loja\n")
    lake.pipeline("a", {"bronze": bronze, "silver": {"t": GATED | keeps}})
    lake.run("a")
    lake.pipeline("a", {"bronze": bronze, "silver": {"t": {"sql": "SELECT cpf, nome FROM bronze.stores", **keeps}}})
    with pytest.raises(PilakeError, match=r"keeps rows from bronze\.people"):
        lake.run("a")
    lake.run("a", ["silver.t"], rebuild=True)
    assert lake.rows("SELECT nome FROM silver.t") == [("Loja",)]


def test_a_declaration_can_be_taken_back(lake):
    table = {"sql": GATED["sql"], "write": "upsert", "key": "cpf"}
    gold = {"g": {"sql": "SELECT nome FROM silver.t"}}
    lake.pipeline("a", {"bronze": {"people": PEOPLE}, "silver": {"t": GATED | table}, "gold": gold})
    lake.run("a")
    lake.pipeline("a", {"bronze": {"people": {**STORES, "path": "people.csv"}}, "silver": {"t": table}, "gold": gold})
    lake.run("a")
    assert lake.rows("FROM gold.g ORDER BY 1") == [("Ana",), ("Bia",)]


def test_a_revocation_reaches_rows_from_a_dataset_that_the_code_no_longer_reads(lake):
    lake.write("others.csv", f"cpf,nome\n{CAIO},Caio\n")
    bronze = {"people": PEOPLE, "others": {**PEOPLE, "path": "others.csv"}}
    for dataset in bronze:
        table = {"sql": f"SELECT cpf, nome FROM bronze.{dataset}", "purpose": "study", "write": "upsert", "key": "cpf"}
        lake.pipeline("a", {"bronze": bronze, "silver": {"t": {**table, "subject": "cpf"}}})
        lake.run("a")
    revoke(lake, ANA)
    lake.run("a")
    assert lake.rows("SELECT nome FROM silver.t ORDER BY 1") == [("Bia",), ("Caio",)]


def test_an_erasure_waits_for_a_mistake_that_hides_a_personal_table(lake):
    lake.pipeline("a", {"bronze": {"people": PEOPLE}, "silver": {"t": GATED}})
    lake.pipeline("b", {"gold": {"g": {"sql": "SELECT string_agg(nome) AS names FROM silver.t"}}})
    lake.run("a")
    lake.run("b")
    lake.pipeline("b", {"gold": {"g": {"sql": "SELECT (string_agg(nome) AS names FROM silver.t"}}})
    with pytest.raises(ConfigError, match="no table is overlooked"):
        erase(lake, ANA)
