"""Stories of the gate. Those that take `any_engine` run on DuckDB, Sail and Spark."""

import hashlib
import json

import pytest

from pilake.errors import ConfigError, PilakeError
from pilake.privacy.records import read_records
from tests.privacy.people import ANA, BIA, CAIO, DUDA, consent, cpf_of, dotted, masked, register, revoke

FOUR = [(1, dotted(ANA), "Ana", "Recife"), (2, BIA.lstrip("0"), "Bia", "Olinda"), (3, CAIO, "Caio", "Recife")]
FOUR.append((4, DUDA, "Duda", "Recife"))


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


def test_rows_and_values_without_consent_are_withheld_and_recorded(any_engine):
    clinic = any_engine
    clinic.declare({"t": clinic.table("SELECT id, substr(cpf, 1, 3) AS start, upper(nome) AS n FROM bronze.people")})
    consent(clinic.project, ANA, dotted(BIA))
    consent(clinic.project, CAIO, attributes="CPF")
    bad = [(5, masked(ANA), "Twin", "Recife"), (6, None, "Nobody", "Recife"), (7, ANA[:-1] + "0", "Typo", "Recife")]
    report = clinic.load(*FOUR, *bad)["silver.t"]
    assert clinic.rows("*") == [(1, "123", "ANA"), (2, "456", "BIA"), (3, "987", None)]
    assert report.counts == {"rows withheld": 4, "values withheld": 1}
    (record,) = read_records(clinic.project.lake.store)
    assert (record["purpose"], record["datasets"][0]["basis"], record["registry_version"]) == ("study", ["consent"], 3)
    tally = {"rows": 7, "no_consent": 1, "bad_identifier": 3, "erased": 0, "values": {"nome": 1}}
    assert record["gate"] == {"bronze.people": tally}
    assert not any(text in json.dumps(record) for text in (ANA, dotted(ANA), DUDA, "Duda"))


def test_functions_give_the_same_on_both_engines(any_engine):
    clinic = any_engine
    register(clinic.project, "purposes", ("people", "study", "public_policy"))
    sql = "SELECT id, pseudonym(cpf) p, mask_cpf(cpf) m, normalize_cpf(cpf) n, is_valid_cpf(cpf) v FROM bronze.people"
    same = {"sql": "SELECT pseudonym(CAST(cpf AS BIGINT)) p FROM bronze.people WHERE id = 2", "purpose": "study"}
    clinic.declare({"t": clinic.table(sql), "same": same})
    clinic.load((1, dotted(BIA), "", ""), FOUR[1], (3, "111.111.111-11", "", ""), (4, masked(ANA), "", ""))
    ((pseudonym,),) = clinic.rows("p", "silver.same")
    rows = clinic.rows("*")
    assert rows[:2] == [(number, pseudonym, masked(BIA), BIA, True) for number in (1, 2)]
    assert rows[2][1] != pseudonym
    assert (rows[2][2:], rows[3][1:]) == ((None, None, False), (None, None, None, False))


def test_a_revocation_and_a_new_consent_reach_an_incremental_upsert(any_engine):
    clinic = any_engine
    clinic.declare({"t": clinic.table(incremental=True, write="upsert", key="id")}, mode="incremental")
    consent(clinic.project, ANA, BIA)
    clinic.load(*FOUR)
    clinic.load((3, CAIO, "Caio Jr", "Recife"))
    revoke(clinic.project, ANA)
    revoke(clinic.project, BIA, "nome")
    consent(clinic.project, CAIO)
    assert ("rebuilt for privacy" in clinic.run()["silver.t"].counts) == (clinic.engine.name != "duckdb")
    assert clinic.rows() == [(2, None), (3, "Caio Jr")]
    assert not clinic.run()["silver.t"].changed


def test_a_table_that_hashed_the_identifier_is_rebuilt(any_engine):
    clinic = any_engine
    table = clinic.table("SELECT md5(cpf) AS id, nome FROM bronze.people", incremental=True, write="append")
    clinic.declare({"t": table}, mode="incremental")
    consent(clinic.project, ANA, CAIO)
    clinic.load(*FOUR)
    revoke(clinic.project, ANA)
    consent(clinic.project, DUDA)
    clinic.load((5, CAIO, "Caio", "Olinda"))
    assert clinic.rows() == sorted([(md5(CAIO), "Caio")] * 2 + [(md5(DUDA), "Duda")])


def test_a_withheld_row_is_not_a_deleted_key(any_engine):
    clinic = any_engine
    sql = "SELECT id, pseudonym(cpf) AS who, city FROM bronze.people"
    clinic.declare({"t": clinic.table(sql, write="history", key="id", subject="who")})
    consent(clinic.project, ANA, BIA, CAIO, DUDA)
    clinic.load(*FOUR)
    revoke(clinic.project, ANA)
    revoke(clinic.project, BIA)
    report = clinic.load(*FOUR[:2], (3, masked(CAIO), "Caio", "Recife"), (4, DUDA, "Duda", "Natal"))["silver.t"]
    assert clinic.rows("id, city, _is_current") == [(3, "Recife", True), (4, "Natal", True), (4, "Recife", False)]
    assert "keys deleted" not in report.counts


def test_a_plain_spark_script_is_given_only_what_is_released(job_project, clinic):
    job_project.write(
        "spark_jobs/plain.py",
        "import os\nfrom pyspark.sql import SparkSession\nspark = SparkSession.builder.getOrCreate()\n"
        "spark.read.format('delta').load(os.environ['source_path']).write.parquet(os.environ['target_path'])\n",
    )
    clinic.declare({"t": {"spark_job": "plain.py", "inputs": ["bronze.people"], "purpose": "study"}})
    consent(job_project, BIA)
    clinic.load(*FOUR)
    assert clinic.rows() == [(2, "Bia")]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("return people.select(F.col('nome').cast('int'))", r"job\.py:6: \w+Exception .*not shown"),
        ("return people.select(F.udf(lambda name: print(name) or {}[name])('nome'))", r"job\.py:6: PythonException"),
        ("raise ValueError(people.first())", r"job\.py:6: ValueError \(the message is not shown"),
        ("sys.exit(people.first().nome)", r"job\.py:6: SystemExit \(the message is not shown"),
        ("return people.select('nomee')", r"job\.py:6: AnalysisException: .*nomee"),
    ],
)
def test_a_personal_job_shows_its_line_and_no_value(job_project, clinic, capsys, caplog, fault, message):
    caplog.set_level("INFO")
    job_project.write(
        "spark_jobs/job.py",
        "import sys\nfrom pyspark.sql import functions as F\ndef transform(spark, people):\n"
        f"    people.show()\n    print(people.first(), file=sys.stderr)\n    {fault}\n",
    )
    clinic.declare({"t": {"spark_job": "job.py", "inputs": ["bronze.people"], "purpose": "study"}})
    consent(job_project, CAIO)
    with pytest.raises(PilakeError, match=message) as raised:
        clinic.load(*FOUR)
    shown = "".join([*capsys.readouterr(), caplog.text, str(raised.value)])
    assert "printed line(s) are not shown" in shown
    assert "Caio" not in shown
    assert CAIO not in shown


def test_no_purpose_or_no_contract_in_force_fails_and_writes_nothing(clinic):
    project = clinic.project
    clinic.declare({"t": {**clinic.table(), "purpose": "sales"}})
    with pytest.raises(PilakeError, match="'sales' is not authorised"):
        clinic.load(*FOUR)
    register(project, "purposes", ("people", "sales", "contract|consent"))
    consent(project, ANA, purpose="sales")
    register(project, "contracts", ("c1", "people", "sales", "2020-01-01", "31/12/2020"))
    register(
        project, "contracts", ("c2", "people", "sales", "2999-01-01", ""), ("c3", "people", "study", "2020-01-01", "")
    )
    with pytest.raises(PilakeError, match="No contract is in force"):
        clinic.run()
    assert project.lake.names(("silver",)) == []
    register(project, "contracts", ("c1", "people", "sales", "2020-01-01", "9999-12-31"))
    clinic.run()
    assert clinic.rows() == [(1, "Ana")]
    assert [record["outcome"] for record in read_records(project.lake.store)] == ["refused", "refused", "done"]


@pytest.mark.parametrize("harm", ["data", "log", "key", "no key"])
def test_an_unreadable_registry_or_a_wrong_key_fails_closed(clinic, harm):
    root = clinic.project.root
    clinic.declare({"t": clinic.table()})
    consent(clinic.project, ANA)
    clinic.load(*FOUR)
    if "key" in harm:
        (root / ".env").write_text("PILAKE_PRIVACY_KEY=another" if harm == "key" else "")
    for path in root.glob(f"lake/_privacy/consents/{ {'data': '*.parquet', 'log': '_delta_log/*'}.get(harm, 'none') }"):
        path.write_bytes(b"{ruined")
    with pytest.raises(PilakeError, match="no personal data is released"):
        clinic.run()
    assert clinic.rows() == [(1, "Ana")]


def test_tables_downstream_follow_a_revocation_and_refuse_a_stale_input(clinic):
    gold = {
        "h": {"sql": "SELECT cpf, city FROM silver.t", "write": "history", "key": "cpf"},
        "n": {"sql": "SELECT count(*) AS n FROM silver.t"},
    }
    clinic.declare({"t": clinic.table()}, gold)
    consent(clinic.project, ANA, CAIO, DUDA)
    clinic.load(*FOUR)
    revoke(clinic.project, ANA)
    revoke(clinic.project, CAIO)
    with pytest.raises(PilakeError, match="built before the latest revocation"):
        clinic.run(only=["gold.n"])
    clinic.run()
    assert (clinic.rows("cpf", "gold.h"), clinic.rows("n", "gold.n")) == ([(DUDA,)], [(1,)])


def test_a_newly_masked_key_is_not_closed_but_a_real_delete_is(clinic):
    clinic.declare({"t": clinic.table("SELECT cpf, city FROM bronze.people", write="history", key="cpf")})
    consent(clinic.project, ANA, BIA, CAIO, DUDA)
    stranger = (9, masked(cpf_of(555444333)), "", "")
    clinic.load(*FOUR, stranger)
    report = clinic.load(*FOUR[:3], (4, masked(DUDA), "Duda", "Recife"), stranger)["silver.t"]
    assert "No key was deleted" in report.warnings[0]
    assert clinic.load(*FOUR[1:], stranger)["silver.t"].counts["keys deleted"] == 1


def test_history_that_loses_the_subject_in_a_subquery_is_refused(clinic):
    sql = "FROM (SELECT id, md5(cpf) AS cpf FROM bronze.people)"
    clinic.declare({"t": clinic.table(sql, write="history", key="id")})
    consent(clinic.project, ANA)
    with pytest.raises(ConfigError, match="must keep the subject or its pseudonym"):
        clinic.load(*FOUR)


def test_a_table_built_before_its_source_was_declared_personal_is_brought_in_line(clinic):
    tables = {
        "t": clinic.table(incremental=True, write="append"),
        "h": clinic.table(write="history", key="id"),
    }
    clinic.declare(tables, mode="incremental", personal=None)
    clinic.load(*FOUR)
    consent(clinic.project, BIA)
    clinic.declare(tables, mode="incremental")
    clinic.run()
    assert clinic.rows() == clinic.rows(table="silver.h") == [(2, "Bia")]


def test_rejects_rescued_values_and_old_loads_are_gated_too(clinic):
    source = {"source": "file", "path": "p.csv", "columns": {"born": "date"}}
    source["personal"] = {"subject": "E-mail", "columns": ["born"]}
    silver = {
        "t": clinic.table("SELECT e_mail, _rescued FROM bronze_all.people"),
        "r": clinic.table("SELECT _raw FROM bronze.people_rejects"),
    }
    clinic.project.pipeline("clinic", {"bronze": {"people": source}, "silver": silver})
    clinic.project.write("p.csv", "E-mail,born\nAna@x.br,May\nbia@x.br,June\ncaio@x.br,July\nana@x.br,1,2,3\n")
    consent(clinic.project, " ana@X.br")
    consent(clinic.project, "bia@x.br", attributes="e-mail")
    clinic.run()
    assert [(mail, "May" in str(rescued), rescued is None) for mail, rescued in clinic.rows("*")] == [
        ("Ana@x.br", True, False),
        ("bia@x.br", False, True),
    ]
    assert (len(clinic.rows("*", "bronze.people_rejects")), clinic.rows("*", "silver.r")) == (1, [])


def test_a_revoked_attribute_is_withheld_under_a_repeated_header(clinic):
    source = {"source": "file", "path": "p.csv", "personal": {"subject": "cpf", "columns": ["nome"]}}
    table = clinic.table("SELECT nome, nome_2 FROM bronze.people")
    clinic.project.pipeline("clinic", {"bronze": {"people": source}, "silver": {"t": table}})
    clinic.project.write("p.csv", f"cpf,nome,nome\n{ANA},Ana,Aninha\n")
    consent(clinic.project, ANA)
    revoke(clinic.project, ANA, "nome")
    clinic.run()
    assert clinic.rows("*") == [(None, None)]


def test_a_revocation_reaches_what_a_self_join_put_in_anothers_row(clinic):
    sql = "SELECT a.cpf, b.nome FROM bronze.people a LEFT JOIN bronze.people b ON b.id = a.id + 1"
    clinic.declare({"t": clinic.table(sql, incremental=True, write="append")}, mode="incremental")
    consent(clinic.project, ANA, BIA)
    clinic.load(*FOUR)
    revoke(clinic.project, BIA)
    clinic.run()
    assert clinic.rows("*") == [(dotted(ANA), None)]


def test_a_misspelt_personal_column_fails_rather_than_leaks(clinic):
    clinic.declare({"t": clinic.table()}, personal={"subject": "cpf", "columns": ["nomee"]})
    with pytest.raises(ConfigError, match=r"names `nomee`.*Did you mean `nome`"):
        clinic.load(*FOUR)


def test_a_gated_session_cannot_open_other_files(clinic, monkeypatch):
    monkeypatch.setattr("pilake.pipeline.rules.privacy.check", lambda plan, workspace: None)
    sql = "SELECT id FROM bronze.people UNION ALL SELECT id FROM read_parquet('lake/01_bronze/people/*.parquet')"
    clinic.declare({"t": clinic.table(sql)})
    with pytest.raises(ConfigError, match="Permission Error"):
        clinic.load(*FOUR)
