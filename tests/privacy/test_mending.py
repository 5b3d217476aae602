"""Consent and erasure through a rename, a dry run and a rebuild in part."""

import pytest

from pilake.errors import ConfigError, PilakeError
from pilake.privacy.registry import Registry
from pilake.project.renaming import rename_table
from tests.privacy.people import ANA, BIA, CAIO, PERSONAL, consent, erase, register, revoke
from tests.project.test_dry_run import preview
from tests.transform.test_partial_rebuild import rebuild

ROWS = [(1, ANA, "Ana", "Recife"), (2, BIA, "Bia", "Recife"), (3, CAIO, "Caio", "Natal")]


def declare(clinic, source="people", table="t", personal=PERSONAL):
    sql = f"SELECT id, cpf, nome, city FROM bronze.{source}"
    silver = {table: clinic.table(sql, write="history", key="id")}
    gold = {"log": {"sql": f"SELECT cpf, nome FROM silver.{table}", "write": "append"}}
    bronze = {source: {"source": "file", "path": "in/*.parquet", "personal": personal}}
    clinic.mode = "overwrite"
    clinic.project.pipeline("clinic", {"bronze": bronze, "silver": silver, "gold": gold})


def names(clinic, table):
    return [name for (name,) in clinic.rows("nome", table)]


@pytest.mark.parametrize(("old", "new"), [("bronze.people", "bronze.patients"), ("silver.t", "silver.dim")])
@pytest.mark.parametrize("edited_first", [True, False])
def test_consents_proofs_and_history_outlive_a_rename(clinic, old, new, edited_first):
    project, renamed = clinic.project, {"source": "patients"} if old.startswith("bronze") else {"table": "dim"}
    consent(project, ANA, CAIO)
    consent(project, BIA, attributes="cpf")
    declare(clinic)
    clinic.load(*ROWS)
    if edited_first:
        declare(clinic, **renamed)
    rename_table(project.workspace, old, new)
    declare(clinic, **renamed)
    reports = clinic.run()
    assert not any(report.warnings or "stored rows withdrawn" in report.counts for report in reports.values())
    revoke(project, ANA)
    clinic.run()
    assert names(clinic, f"silver.{renamed.get('table', 't')}") == ["Caio", None]
    assert names(clinic, "gold.log") == ["Caio"] * 3 + [None] * 3
    assert [entry["dataset"] for entry in Registry(project.lake).current("purposes")] == [
        renamed.get("source", "people")
    ]


def test_a_source_that_declares_nothing_still_keeps_an_erased_person_out_under_its_new_name(clinic):
    def source(name):
        clinic.project.pipeline("clinic", {"bronze": {name: {"source": "file", "path": "in/*.parquet"}}})

    clinic.mode = "overwrite"
    source("people")
    clinic.load(*ROWS)
    erase(clinic.project, ANA)
    source("patients")
    erase(clinic.project, BIA)  # The table has no pipeline at this moment.
    rename_table(clinic.project.workspace, "bronze.people", "bronze.patients")
    clinic.load(*ROWS, (4, None, "Duda", "Natal"))
    assert not {ANA, BIA} & {cpf for (cpf,) in clinic.rows("cpf", "bronze_all.patients")}


def test_an_erasure_between_the_edit_and_the_rename_reaches_totals(clinic):
    def totals(name):
        bronze = {name: {"source": "file", "path": "in/*.parquet", "mode": "incremental", "personal": PERSONAL}}
        table = clinic.table(
            f"SELECT city, count(*) AS n FROM bronze.{name} GROUP BY ALL", write="append", incremental=True
        )
        clinic.project.pipeline("clinic", {"bronze": bronze, "silver": {"t": table}})

    clinic.mode = "incremental"
    register(clinic.project, "purposes", ("people", "study", "research"))
    totals("people")
    clinic.load(*ROWS)
    totals("patients")
    erase(clinic.project, ANA)
    rename_table(clinic.project.workspace, "bronze.people", "bronze.patients")
    clinic.run()
    assert clinic.rows("city, n") == [("Natal", 1), ("Recife", 1)]


def test_a_name_with_other_purposes_is_refused(clinic):
    declare(clinic)
    clinic.load(*ROWS)
    register(clinic.project, "purposes", ("patients", "study", "legitimate_interest"))
    with pytest.raises(ConfigError, match="purposes for the dataset patients"):
        rename_table(clinic.project.workspace, "bronze.people", "bronze.patients")


def test_a_dry_run_passes_the_gate_and_shows_no_row(clinic):
    consent(clinic.project, ANA, BIA)
    declare(clinic)
    clinic.load(*ROWS)
    revoke(clinic.project, ANA)
    found = preview(clinic.project, "clinic")
    assert [(one.difference.removed, one.difference.rows) for one in found.values()] == [(1, 1), (1, 2)]
    assert not any(one.difference.samples for one in found.values())
    register(clinic.project, "purposes", ("people", "other", "consent"), whole=True)
    assert "is not authorised" in str(preview(clinic.project, "clinic")["silver.t"].error)


def test_a_rebuild_in_part_passes_the_gate_and_never_keeps_a_revoked_row(clinic):
    consent(clinic.project, ANA, BIA)
    clinic.declare({"t": clinic.table()})
    clinic.load(*ROWS)
    rebuild(clinic.project, "id > 1")
    assert names(clinic, "silver.t") == ["Ana", "Bia"]
    revoke(clinic.project, ANA)
    with pytest.raises(PilakeError, match=r"Run `pilake run silver\.t` first"):
        rebuild(clinic.project, "id > 1")
    clinic.run()
    assert names(clinic, "silver.t") == ["Bia"]


def test_an_incremental_table_obeys_a_revocation_before_and_after_a_rebuild_in_part(clinic):
    consent(clinic.project, ANA, BIA, CAIO)
    clinic.declare({"t": clinic.table(write="append", incremental=True)}, mode="incremental")
    clinic.load(*ROWS)
    revoke(clinic.project, ANA)
    rebuild(clinic.project, "id > 1")
    assert names(clinic, "silver.t") == ["Bia", "Caio"]
    revoke(clinic.project, BIA)
    clinic.run()
    assert names(clinic, "silver.t") == ["Caio"]
