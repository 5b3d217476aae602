"""A table that draws on personal data is skipped only while the registry says of it what it said at its build."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from pilake.errors import ConfigError
from pilake.privacy.gated_build import GatedBuild
from pilake.privacy.permits import RefusedError
from pilake.privacy.records import read_records
from tests.privacy.people import ANA, BIA, consent, erase, register, revoke

TWO = [(1, ANA, "Ana", "Recife"), (2, BIA, "Bia", "Olinda")]
NAMES = {"names": {"sql": "SELECT id, nome FROM silver.t"}}
IN_TWO_DAYS = f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%d}"


@pytest.fixture
def a_week_passes(monkeypatch):
    now = time.time_ns
    return lambda: monkeypatch.setattr(time, "time_ns", lambda: now() + 7 * 86_400 * 10**9)


@pytest.fixture(params=[{}, {"incremental": True, "write": "upsert", "key": "id"}], ids=["overwrite", "incremental"])
def idle(request, clinic):
    """Ana's consent ends in two days."""
    clinic.declare({"t": clinic.table(**request.param)}, NAMES, mode="incremental")
    register(clinic.project, "consents", (ANA, "study", "*", "2024-01-01", IN_TWO_DAYS))
    consent(clinic.project, BIA)
    clinic.load(*TWO)
    assert is_idle(clinic)
    return clinic


def is_idle(clinic):
    return all(report.skipped for table, report in clinic.run().items() if not table.startswith("bronze."))


@pytest.mark.parametrize("change", ["revocation", "erasure", "time"])
def test_somebody_who_leaves_is_gone_after_the_next_run(idle, change, a_week_passes):
    assert len(list(read_records(idle.project.lake.store))) == 2  # A skipped table processes nothing.
    a_week_passes() if change == "time" else (revoke if change == "revocation" else erase)(idle.project, ANA)
    idle.run()
    assert idle.rows() == idle.rows(table="gold.names") == [(2, "Bia")]
    assert is_idle(idle)


def test_a_table_whose_input_is_behind_is_refused_and_not_skipped(idle, a_week_passes):
    a_week_passes()
    with pytest.raises(RefusedError, match="built before the latest revocation"):
        idle.run(only=["gold.names"])


def test_a_revocation_during_a_run_is_not_taken_as_applied(idle, monkeypatch):
    commit = GatedBuild.commit

    def commit_and_revoke(build, *arguments):
        commit(build, *arguments)
        if build.step.table == "silver.t":
            revoke(idle.project, ANA)

    with monkeypatch.context() as patch:
        patch.setattr(GatedBuild, "commit", commit_and_revoke)
        idle.load((3, BIA, "Bia", "Recife"))
    with pytest.raises(RefusedError, match="built before the latest revocation"):
        idle.run(only=["gold.names"])
    idle.run()
    assert idle.rows(table="gold.names") == [(2, "Bia"), (3, "Bia")]


def test_a_contract_that_runs_out_stops_the_table(clinic, a_week_passes):
    register(clinic.project, "purposes", ("people", "study", "contract"))
    register(clinic.project, "contracts", ("C-1", "people", "study", "2024-01-01", IN_TWO_DAYS))
    clinic.declare({"t": clinic.table()})
    clinic.load(*TWO)
    assert is_idle(clinic)
    a_week_passes()
    with pytest.raises(RefusedError, match="No contract is in force"):
        clinic.run()


def test_a_new_declaration_is_a_change(clinic):
    consent(clinic.project, ANA, attributes="cpf")
    clinic.declare({"t": {"sql": "SELECT id, nome, city FROM bronze.people"}}, personal=None)
    clinic.load(*TWO)
    clinic.declare({"t": clinic.table("SELECT id, nome, city FROM bronze.people")})
    clinic.run()
    assert clinic.rows("*") == [(1, None, "Recife")]
    personal = {"subject": "cpf", "columns": ["cpf", "nome", "city"]}
    clinic.declare({"t": clinic.table("SELECT id, nome, city FROM bronze.people")}, personal=personal)
    clinic.run()
    assert clinic.rows("*") == [(1, None, None)]


def test_another_pseudonym_key_is_noticed_where_nothing_is_declared_personal(project):
    project.write("in.csv", f"cpf\n{ANA}\n")
    bronze = {"src": {"source": "file", "path": "in.csv"}}
    project.pipeline("p", {"bronze": bronze, "silver": {"t": {"sql": "SELECT pseudonym(cpf) AS p FROM bronze.src"}}})
    project.run("p")
    assert project.run("p")["silver.t"].skipped
    project.settings({"PILAKE_PRIVACY_KEY": "another key, long enough to be taken"})
    with pytest.raises(ConfigError, match="is not the key"):
        project.run("p")
