"""Requests reach what changing sources and stopped runs leave behind, and messages name nobody."""

import json
import sqlite3
from contextlib import closing

import pytest

from pilake.errors import PilakeError
from pilake.project.request import Request
from pilake.project.running import preview_pipeline, run_pipeline
from tests.privacy.people import ANA, BIA, CAIO, DUDA, PERSONAL, consent, dotted, erase, register, revoke
from tests.support.engines import parquet

PEOPLE = {"source": "file", "path": "in/*.csv", "personal": PERSONAL}
GATED = {"sql": "SELECT cpf, nome FROM bronze.people", "purpose": "study"}


@pytest.fixture
def lake(project):
    register(project, "purposes", ("people", "study", "consent"))
    consent(project, ANA, BIA, CAIO)
    return project


def stored_with(project, text, folder=""):
    return [
        entry.key for entry in project.lake.store.entries(folder) if text.encode() in project.lake.store.get(entry.key)
    ]


def test_an_erasure_takes_the_tombstones_of_the_persons_keys(lake):
    def execute(script):
        with closing(sqlite3.connect(lake.root / "erp.db")) as database:
            database.executescript(script)
        lake.run("p")

    lake.settings({"AIRFLOW_CONN_ERP": json.dumps({"conn_type": "sqlite", "host": str(lake.root / "erp.db")})})
    source = {"source": "sql", "connection": "erp", "table": "people", "mode": "incremental", "cursor": "n"}
    keys = {"key": "email", "deletes": "detect", "max_deletes": "100%", "personal": {"subject": "cpf"}}
    lake.pipeline("p", {"bronze": {"people": source | keys}})
    rows = f"('ana@x.br', '{ANA}', 1), ('bia@x.br', '{BIA}', 2), ('desk@x.br', '{BIA}', 3), ('caio@x.br', '{CAIO}', 4)"
    execute(f"CREATE TABLE people (email TEXT, cpf TEXT, n INTEGER); INSERT INTO people VALUES {rows}")
    execute(f"UPDATE people SET cpf = '{ANA}', n = 5 WHERE email = 'desk@x.br'")
    execute("DELETE FROM people WHERE email <> 'caio@x.br'")
    erase(lake, ANA)
    # The key that Bia once held stays deleted, and does not come back with her row.
    assert lake.rows("SELECT email, count(*) FROM bronze_all.people GROUP BY 1 ORDER BY 1") == [
        ("bia@x.br", 2),
        ("caio@x.br", 1),
        ("desk@x.br", 2),
    ]
    assert lake.rows("SELECT email FROM bronze.people") == [("caio@x.br",)]


def test_a_revocation_finds_a_subject_that_a_new_type_has_moved_aside(lake):
    table = {"sql": "SELECT normalize_cpf(cpf) AS cpf, nome FROM bronze.people", "purpose": "study"}
    silver = {"t": {**table, "write": "upsert", "key": "cpf"}}
    lake.write("in/a.csv", f"cpf,nome\n{dotted(ANA)},Ana\n")
    lake.pipeline("p", {"bronze": {"people": PEOPLE}, "silver": silver})
    lake.run("p")
    lake.write("in/a.csv", f"cpf,nome\n{CAIO},Caio\n")
    lake.pipeline("p", {"bronze": {"people": {**PEOPLE, "columns": {"cpf": "integer"}}}, "silver": silver})
    lake.run("p")
    assert lake.rows("SELECT cpf FROM bronze_all.people WHERE nome = 'Ana'") == [(None,)]
    revoke(lake, ANA)
    lake.run("p")
    assert lake.rows("SELECT nome FROM silver.t") == [("Caio",)]


def test_an_erasure_finds_a_renamed_subject_in_an_upload(lake):
    source = {"source": "file", "path": "in/*.csv", "renamed": {"client": "id"}, "personal": {"subject": "id"}}
    lake.pipeline("p", {"bronze": {"people": source}})
    lake.lake.store.put("_uploads/in/a.csv", b"client,nome,age\n7,Ana,8\n8,Bia,7\n")
    lake.run("p")
    erase(lake, "7")
    assert lake.lake.store.get("_uploads/in/a.csv") == b"client,nome,age\n8,Bia,7\n"


def test_an_erasure_removes_what_a_killed_first_job_staged(lake):
    lake.write("in/a.csv", f"cpf,nome\n{ANA},Ana\n")
    lake.pipeline("p", {"bronze": {"people": PEOPLE}})
    lake.run("p")
    lake.lake.store.put("_work/silver.t/0123/people/part-0.parquet", parquet([{"cpf": ANA, "nome": "Ana"}]))
    erase(lake, ANA)
    assert list(lake.lake.store.entries("_work")) == []


def test_an_erasure_removes_every_summary_that_names_the_person(lake):
    email = "ana@example.org"
    lake.write(f"in/{email}.csv", f"cpf,nome\n{email},Ana\n{email},Ana\n{email},Ana\n{email},Ana,1,2\n")
    lake.write(f"in/{email} copy.csv", "cpf,nome\n")
    lake.pipeline("p", {"bronze": {"people": PEOPLE}})
    lake.run("p")
    assert len(stored_with(lake, email, "_summaries")) == 2
    erase(lake, email)
    assert stored_with(lake, email, "_summaries") == []


def test_an_erasure_names_each_state_that_remembers_a_file_of_the_person(lake):
    silver = {"t": {**GATED, "incremental": True, "write": "upsert", "key": "cpf"}}
    bronze = {"people": {**PEOPLE, "mode": "incremental"}}
    lake.pipeline("p", {"bronze": bronze})
    for name in ("Ana", "Anna"):
        lake.write(f"in/{ANA}.csv", f"cpf,nome\n{ANA},{name}\n")
        lake.run("p")
    lake.pipeline("p", {"bronze": bronze, "silver": silver})
    lake.run("p")
    assert [note.split(" (")[0] for note in erase(lake, ANA).unreached] == [
        "the saved state of bronze.people",
        "the saved state of silver.t",
    ]


def test_a_cpf_in_a_files_name_is_masked_in_warnings_and_errors(lake, caplog):
    lake.write("in/a.csv", f"cpf,nome\n{BIA},Bia\n")
    lake.write(f"in/ficha_{ANA}.csv", "cpf,nome\n")
    lake.pipeline("p", {"bronze": {"people": PEOPLE}})
    assert lake.run("p")["bronze.people"].warnings == ["in/ficha_***.456.789-**.csv has no rows."]
    assert stored_with(lake, ANA, "_summaries") == []
    lake.write(f"in/{dotted(ANA)}.csv", b"\x1f\x8b\x08 is not a whole gzip file")
    with pytest.raises(PilakeError, match=r"in/\*\*\*.456.789-\*\*.csv") as failure:
        lake.run("p")
    said = f"{failure.value} {failure.value!r} {caplog.text}"
    assert ANA not in said and dotted(ANA) not in said
    assert stored_with(lake, dotted(ANA), "_summaries") == []


def test_an_erasure_says_that_it_built_a_table_with_the_default_parameters(lake):
    lake.write("in/a.csv", f"cpf,nome,city\n{ANA},Ana,Natal\n{BIA},Bia,Natal\n{CAIO},Caio,Recife\n")
    sql = "SELECT nome, '{{ ds }}' AS day FROM bronze.people WHERE city = '{{ params.city }}'"
    silver = {"t": {"sql": sql, "purpose": "study"}}
    lake.pipeline("p", {"params": {"city": "Recife"}, "bronze": {"people": PEOPLE}, "silver": silver})
    lake.run("p", date="2025-03-01", params={"city": "Natal"})
    found = erase(lake, ANA)
    assert lake.rows("FROM silver.t") == [("Caio", "2025-03-01")]
    assert (found.rebuilt, found.with_defaults) == (["silver.t"], ["silver.t"])


def test_a_revocation_follows_its_column_into_the_one_that_it_is_merged_with(lake):
    source = {**PEOPLE, "mode": "incremental", "personal": {"subject": "cpf"}}
    silver = {"t": {**GATED, "sql": "SELECT cpf, phone FROM bronze.people"}}
    lake.pipeline("p", {"bronze": {"people": source}, "silver": silver})
    consent(lake, DUDA, attributes="cpf|phone")
    revoke(lake, ANA, "telefone")
    for name, text in enumerate([f"cpf,phone\n{BIA},b\n", f"cpf,telefone\n{ANA},a\n{DUDA},d\n"]):
        lake.write(f"in/{name}.csv", text)
        lake.run("p")
    lake.pipeline("p", {"bronze": {"people": {**source, "renamed": {"telefone": "phone"}}}, "silver": silver})
    lake.run("p")
    assert dict(lake.rows("FROM silver.t")) == {ANA: None, BIA: "b", DUDA: "d"}


def test_a_table_that_waits_for_an_input_does_not_pass_for_erased(lake):
    lake.write("in/a.csv", f"cpf,nome\n{ANA},Ana\n{BIA},Bia\n")
    lake.pipeline(
        "p", {"bronze": {"people": PEOPLE}, "silver": {"t": {**GATED, "sql": "SELECT nome FROM bronze.people"}}}
    )
    lake.run("p")
    bronze = {"people": PEOPLE, "later": {"source": "file", "path": "in/*.json", "mode": "incremental"}}
    lake.pipeline(
        "p", {"bronze": bronze, "silver": {"t": {**GATED, "sql": "SELECT nome FROM bronze.people, bronze.later"}}}
    )
    lake.run("p")
    with pytest.raises(PilakeError, match="while an input has never had data"):
        erase(lake, ANA)
    lake.write("in/a.json", '[{"n": 1}]')
    lake.run("p")
    erase(lake, ANA)
    assert lake.rows("FROM silver.t") == [("Bia",)]


def test_a_waiting_reject_is_tried_again_only_as_far_as_consent_still_goes(lake):
    check = {"column": "city", "references": "bronze.cities.city", "on_fail": "reject"}
    table = {**GATED, "sql": "SELECT cpf, nome, city FROM bronze.people", "incremental": True, "write": "append"}
    bronze = {"people": {**PEOPLE, "mode": "incremental"}, "cities": {"source": "file", "path": "cities.csv"}}
    lake.pipeline("p", {"bronze": bronze, "silver": {"t": {**table, "checks": [check]}}})
    lake.write("cities.csv", "city,n\nRecife,1\n")
    lake.write("in/a.csv", f"cpf,nome,city\n{ANA},Ana,Natal\n{BIA},Bia,Natal\n{CAIO},Caio,Natal\n")
    lake.run("p")
    revoke(lake, ANA)
    revoke(lake, BIA, "nome")
    lake.write("cities.csv", "city,n\nRecife,1\nNatal,2\n")
    lake.run("p")
    assert lake.rows("SELECT nome FROM silver.t ORDER BY 1") == [("Caio",), (None,)]
    assert lake.rows("FROM silver.t_rejects") == []


def test_a_cpf_is_masked_in_the_warnings_of_the_loads_that_a_partial_rebuild_reads_first(lake, caplog):
    checks = [{"condition": f"cpf <> '{ANA}'", "on_fail": "warn"}]
    silver = {"t": {**GATED, "incremental": True, "write": "append", "checks": checks}}
    lake.pipeline("p", {"bronze": {"people": {**PEOPLE, "mode": "incremental"}}, "silver": silver})
    lake.write("in/a.csv", f"cpf,nome\n{BIA},Bia\n")
    lake.run("p")
    lake.write("in/b.csv", f"cpf,nome\n{ANA},Ana\n")
    run_pipeline(lake.workspace, "bronze.people", Request()).raise_failure()
    outcome = run_pipeline(lake.workspace, "silver.t", Request(where="nome = 'Bia'"))
    outcome.raise_failure()
    assert outcome.reports["silver.t"].warnings == ["check cpf <> '***.456.789-**' failed: 1 row(s)"]
    assert ANA not in caplog.text


@pytest.mark.parametrize("work", ["dry run", "erasure"])
def test_a_cpf_is_masked_in_the_warnings_of_work_that_is_no_run(lake, caplog, work):
    checks = [{"condition": f"max_cpf <> '{CAIO}'", "on_fail": "warn"}]
    sql = f"SELECT count(*) AS n, '{CAIO}' AS max_cpf FROM bronze.people"
    lake.pipeline("p", {"bronze": {"people": PEOPLE}, "silver": {"t": {**GATED, "sql": sql, "checks": checks}}})
    lake.write("in/a.csv", f"cpf,nome\n{BIA},Bia\n{CAIO},Caio\n")
    lake.run("p")
    caplog.clear()
    if work == "erasure":
        erase(lake, BIA)
    else:
        preview_pipeline(lake.workspace, "p", Request(force=True))
    assert "***." in caplog.text and CAIO not in caplog.text
