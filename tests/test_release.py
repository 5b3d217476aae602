"""A workspace, a lake and a backup that the last release's own code made go on working. Its files are left as they are.

The cluster's upgrade is in tests/cluster/test_moving.py.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.packages import released
from tests.support.project import Project

pytestmark = pytest.mark.long

PIPELINES = ("shop", "salespeople", "invoices", "vaccines")
NEW_ORDER = "id,store_id,ordered_on,product,quantity,unit_price\n61,1,2026-04-01,x,1,2.00\n"
ERASED, CONSENTING, REVOKED = "111.444.777-35", "123.456.789-09", "987.654.321-00"
IN_AIRFLOW = """
import json, pkgutil, sys
from airflow import plugins_manager
from airflow.dag_processing.dagbag import DagBag
from airflow.models import DagRun

bag = DagBag("dags")
bag.dags["shop_by_hand"].test()
print(json.dumps({
    "dags": sorted(bag.dags),
    "errors": bag.import_errors | plugins_manager.get_import_errors(),
    "pages": [app["url_prefix"] for app in plugins_manager.get_fastapi_plugins()[0]],
    "runs": [[run.dag_id, run.state] for run in sorted(DagRun.find(), key=lambda run: run.id)],
    "found": [name for name in sys.argv[1:] if pkgutil.resolve_name(name)],
}))
"""


def today(project, *arguments):
    return project.cli(*arguments, check=True).stdout


def release(project, *arguments, check=True):
    return project.cli(*arguments, env={"PYTHONPATH": str(released())}, check=check)


def table_names(listing):
    return re.findall(r"(?m)^(?:bronze|silver|gold)\.\w+", listing)


def rows_query(tables):
    """One query for every row of these tables, as text."""
    selects = [f"SELECT '{table}' AS name, t::VARCHAR AS text FROM {table} t" for table in tables]
    return f"{' UNION ALL '.join(selects)} ORDER BY ALL"


def assert_rows_are_kept(project, old):
    """The invoices' next run gives their events a new column, which is NULL in the release's rows."""
    rows = project.sql(rows_query(old.tables))
    assert [row | {"text": row["text"].replace(", 'csitnfe': NULL", "")} for row in rows] == old.rows


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """What the release made of its examples, and what it then showed."""
    folder = tmp_path_factory.mktemp("release")
    project, passphrase = Project(folder / "workspace"), folder / "passphrase"
    release(project, "init", ".")
    for kind in ("purposes", "consents"):
        release(project, "privacy", "import", kind, f"examples/vaccines/{kind}.csv")
    release(project, "run", "shop", "--airflow")
    for name in PIPELINES[1:]:
        release(project, "run", name)
    subprocess.run([sys.executable, "examples/salespeople/generate.py"], cwd=project.root, check=True)
    release(project, "run", "salespeople")
    release(project, "privacy", "erase", ERASED, "--yes")
    passphrase.write_text("correct horse battery")
    backup = (folder / "backup", "--passphrase-file", passphrase)
    release(project, "backup", *backup)

    stored = table_names(release(project, "tables").stdout)
    loads = [name.replace("bronze.", "bronze_all.") for name in stored if name.startswith("bronze.")]
    tables = [*stored, *loads, "application.region_ranking"]
    rows = json.loads(release(project, "sql", rows_query(tables), "--format", "json").stdout)
    assert {"gold.invoice_revenue", "silver.salespeople", "silver.vaccinations"} <= {row["name"] for row in rows}
    saved = shutil.move(project.root, folder / "saved")
    return SimpleNamespace(root=project.root, saved=saved, backup=backup, stored=stored, tables=tables, rows=rows)


@pytest.fixture
def upgraded(old):
    """A new copy of the release's workspace, at the path where it was made."""
    yield Project(shutil.copytree(old.saved, old.root, symlinks=True))
    shutil.rmtree(old.root)


def test_every_table_opens_whole_and_reading_leaves_the_lake_to_the_release(upgraded, old):
    today(upgraded, "check")
    assert table_names(today(upgraded, "tables")) == old.stored
    assert_rows_are_kept(upgraded, old)
    versions = ("history", "silver.salespeople")
    assert today(upgraded, *versions).split() == release(upgraded, *versions).stdout.split()


def test_the_pipelines_go_on_from_their_progress_and_upkeep_loses_nothing(upgraded, old):
    for name in PIPELINES:
        upgraded.run(name)
    assert_rows_are_kept(upgraded, old)
    today(upgraded, "maintain")
    assert_rows_are_kept(upgraded, old)

    upgraded.write("examples/shop/orders/new.csv", NEW_ORDER)
    assert upgraded.run("shop")["silver.orders"].read == 1
    assert upgraded.rows("SELECT sum(orders) FROM gold.revenue") == [(60,)]

    versions = "SELECT _sk, id, _version, _valid_from FROM silver.salespeople"
    before = set(upgraded.rows(versions))
    subprocess.run([sys.executable, "examples/salespeople/generate.py"], cwd=upgraded.root, check=True)
    upgraded.run("salespeople")
    assert set(upgraded.rows(versions)) > before


def test_after_the_first_write_the_release_refuses_the_lake(upgraded):
    upgraded.write("examples/shop/orders/new.csv", NEW_ORDER)
    upgraded.run("shop")
    for command in (("run", "shop"), ("sql", "FROM gold.revenue")):
        refused = release(upgraded, *command, check=False)
        assert refused.returncode and "Upgrade Pilake" in refused.stdout + refused.stderr


def test_consents_and_erasures_still_hold(upgraded):
    doses = "SELECT nome, dose FROM silver.vaccinations ORDER BY ALL"
    people = f"{ERASED};Dois;Olinda;2\n{CONSENTING};Um;Recife;3\n{REVOKED};Três;Recife;2\n"
    upgraded.write("examples/vaccines/vaccinations.csv", f"cpf;nome;municipio;dose\n{people}")
    upgraded.run("vaccines")
    assert upgraded.rows(doses) == [("Um", 3)]
    assert upgraded.rows("FROM bronze_all.vaccinations WHERE nome LIKE '%Dois'") == []
    today(upgraded, "privacy", "erase", CONSENTING, "--yes")
    assert upgraded.rows(doses) == []


def test_airflow_keeps_its_runs_and_loads_the_old_dags_plugins_and_what_the_old_docker_folder_names(upgraded):
    upgraded.write("examples/shop/orders/new.csv", NEW_ORDER)
    today(upgraded, "run", "shop", "--airflow")
    assert upgraded.rows("SELECT sum(orders) FROM gold.revenue") == [(60,)]

    settings = {
        "AIRFLOW_HOME": str(upgraded.workspace.local_dir / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(upgraded.root / "dags"),
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(upgraded.root / "plugins"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    }
    docker_files = "".join(path.read_text() for path in (upgraded.root / "docker").iterdir() if path.is_file())
    named = sorted(set(re.findall(r"pilake\.(?:airflow|cluster)\.[\w.]+", docker_files)))
    assert len(named) == 4
    command = [sys.executable, "-c", IN_AIRFLOW, *named]
    done = subprocess.run(command, cwd=upgraded.root, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == {
        "dags": sorted([*PIPELINES, "price_tracker", "shop_by_hand", "pilake_upkeep"]),
        "errors": {},
        "pages": ["/lake"],
        "runs": [["shop", "success"], ["shop", "success"], ["shop_by_hand", "success"]],
        "found": named,
    }


def test_the_backup_is_recovered_into_a_new_workspace_and_then_brought_up_to_date(old, project, tmp_path):
    backup = (shutil.copytree(old.backup[0], tmp_path / "backup"), *old.backup[1:])
    today(project, "init", ".", "--empty")
    today(project, "recover", *backup)
    assert_rows_are_kept(project, old)
    project.run("vaccines")
    project.write("examples/shop/orders/new.csv", NEW_ORDER)
    assert project.run("shop")["silver.orders"].read == 1
    assert project.rows("SELECT nome, dose FROM silver.vaccinations ORDER BY ALL") == [("Pessoa Um", n) for n in (1, 2)]
    today(project, "backup", *backup, "--verify")
