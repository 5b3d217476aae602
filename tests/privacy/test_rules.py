"""What `pilake check` refuses."""

import pytest

from pilake.pipeline.loading import load_plan
from pilake.pipeline.purposes import is_served, purpose_of
from pilake.privacy.script.running import prepare
from pilake.privacy.undeclared import warn_of_cpfs
from tests.privacy.people import ANA, BIA, PERSONAL, dotted
from tests.support.engines import parquet

BRONZE = {
    "people": {"source": "file", "path": "data/people/*.csv", "personal": PERSONAL},
    "stores": {"source": "file", "path": "data/stores.csv"},
}
GATED = {"sql": "FROM bronze.people", "purpose": "study"}


def plan_of(project, silver, gold=None):
    project.write("spark_jobs/plain.py", "import os\nspark.read.load(os.environ['source_path'])")
    project.write("spark_jobs/direct.py", "import paths")
    project.write("spark_jobs/paths.py", "PEOPLE = f'{LAKE}/01_bronze/people'")
    project.pipeline("p", {"bronze": BRONZE, "silver": silver, "gold": gold or {}})
    return load_plan(project.workspace)


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("FROM bronze.people", "states no purpose"),
        ("FROM bronze_all.people", "states no purpose"),
        ("FROM bronze.people_rejects", "states no purpose"),
        ("SELECT _rescued FROM bronze.people", "states no purpose"),
        ("FROM read_parquet('lake/01_bronze/people/*.parquet')", "personal data of bronze.people"),
        ("FROM read_parquet(['x.parquet', 'lake/**/*.parquet'])", "personal data of the lake"),
        ("FROM read_csv('data/**/*.csv')", "personal data of bronze.people"),
        ("FROM './data/people/2024.csv'", "personal data of bronze.people"),
        ("FROM read_text('la' || 'ke/x')", "chosen as it runs"),
        ("FROM query_table('bronze.people')", "chosen as it runs"),
        ({"sql": "FROM bronze.people", "inputs": ["bronze.stores"]}, "List it, with a purpose"),
        ({"sql": "SELECT 1 a", "checks": [{"column": "a", "references": "bronze.people.cpf"}]}, "states no purpose"),
        ({"spark_job": "plain.py", "inputs": ["bronze.people"]}, "states no purpose"),
        ({"spark_job": "direct.py", "purpose": "study"}, "names files that may hold"),
        ({"sql": "FROM silver.ok", "purpose": "sales"}, "cannot be reused for another purpose"),
        ({**GATED, "sql": "SELECT md5(cpf) id FROM bronze.people", "write": "history", "key": "id"}, "must keep"),
    ],
)
def test_a_way_round_the_gate_is_refused(project, table, said):
    plan = plan_of(project, {"ok": GATED, "t": {"sql": table} if isinstance(table, str) else table})
    (error,) = plan.errors("p")
    assert said in error.message


def test_a_purpose_is_inherited_and_served_only_on_request(project):
    silver = {"a": GATED, "open": {"sql": "FROM read_csv('data/stores.csv'), bronze.stores"}}
    plan = plan_of(project, silver, {"b": {"sql": "FROM silver.a"}, "c": {"sql": "FROM gold.b", "serve": True}})
    assert (plan.problems, purpose_of(plan, "gold.c")) == ([], "study")
    assert [table for table in plan.steps if is_served(plan, table)] == ["silver.open", "gold.c"]


def test_a_mistake_in_the_declaration_does_not_open_the_table_to_another_pipeline(project):
    project.pipeline("a", {"bronze": {"people": {**BRONZE["people"], "mode": "wrong"}}})
    project.pipeline("b", {"silver": {"t": {"sql": "FROM bronze.people"}}})
    assert "may hold personal data" in load_plan(project.workspace).errors("b")[0].message


def test_an_undeclared_column_of_cpfs_is_warned_of(project):
    project.write("data/people/a.csv", f"cpf;nome;CPF da mãe;fone\n{ANA};A;{dotted(BIA)};81999990001\n")
    project.write("data/stores.csv", parquet([{"id": 1, "owner": int(BIA)}]))
    plan = plan_of(project, {})
    warn_of_cpfs(plan, project.workspace)
    assert [(p.warning, p.message.split(" looks")[0]) for p in plan.problems] == [
        (True, "Column cpf_da_mae of bronze.people"),
        (True, "Column owner of bronze.stores"),
    ]


def test_a_script_takes_its_subject_and_columns_from_a_declaration_that_has_not_personal(project):
    people = {**BRONZE["people"], "personal": {**PERSONAL, "not_personal": "lote"}}
    project.pipeline("p", {"bronze": {"people": people}})
    script = project.write("etl.py", "import pandas as pd\ndf = pd.read_csv('people.csv')")
    _, arguments = prepare(project.workspace, script, "df", "people", "study", [])
    assert (arguments["subjects"], arguments["personal"]) == (["cpf"], ["cpf", "nome"])
