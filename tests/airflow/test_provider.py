"""Pilake as an Airflow provider: the connection types that Airflow's form offers."""

import json
import os
import subprocess
import sys

import pytest

from pilake.cluster import files, images
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

DOCUMENTED = {
    "postgres",
    "mysql",
    "mssql",
    "oracle",
    "sqlite",
    "mongo",
    "http",
    "airbyte",
    "portainer",
    "docker",
    "smtp",
}
# What the API server gives the form, then what a task gets when it asks a connection for its hook.
ASK = """
import json, os, sys
from airflow.api_fastapi.core_api.services.ui.connections import HookMetaService
from airflow.sdk import Connection

forms = {form.connection_type: form.model_dump() for form in HookMetaService.hook_meta_data()}
modules = sorted({name.partition(".")[0] for name in sys.modules})
ours = [kind for kind, form in forms.items() if (form["hook_class_name"] or "").startswith("pilake.")]
tested = {kind: Connection(conn_id="erp", conn_type=kind).test_connection() for kind in ours}

from pilake.airflow.workspaces import workspace_at

os.makedirs("dags/pipelines")
os.environ["AIRFLOW_CONN_SHOP"] = json.dumps({"conn_type": "mongo", "extra": {"ssl": None, "srv": False}})
extra = workspace_at(".").connection("shop").extra
print(json.dumps({"forms": forms, "modules": modules, "tested": tested, "extra": extra}))
"""
OFFICIAL = """
def get_provider_info():
    mysql = {"connection-type": "mysql", "hook-class-name": "other.Hook", "hook-name": "The other MySQL"}
    mysql["ui-field-behaviour"] = {"hidden-fields": [], "relabeling": {}}
    return {"package-name": "%s", "name": "Other", "description": "", "connection-types": [mysql]}
"""


def ask_airflow(folder):
    """The answer, from an Airflow that also has the packages in a folder. It must log no warning."""
    env = {**os.environ, "AIRFLOW_HOME": str(folder / "airflow"), "PYTHONPATH": str(folder)}
    env["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "WARNING"
    done = subprocess.run([sys.executable, "-c", ASK], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    *logged, answer = done.stdout.splitlines()
    assert (logged, done.stderr) == ([], "")
    return json.loads(answer)


@pytest.fixture(scope="module")
def answer(tmp_path_factory):
    return ask_airflow(tmp_path_factory.mktemp("provider"))


def test_the_form_offers_every_documented_type_and_loads_no_driver(answer):
    assert set(answer["forms"]) >= DOCUMENTED
    assert answer["forms"]["oracle"]["standard_fields"]["url_schema"]["title"] == "Service name"
    assert set(answer["forms"]["portainer"]["extra_fields"]) == {"environment"}
    assert set(answer["forms"]["http"]["extra_fields"]) == {"token_url", "scope", "refresh_token", "client_auth"}
    assert {"pyarrow", "duckdb", "deltalake", "pymysql", "pymongo", "docker"}.isdisjoint(answer["modules"])


def test_a_field_that_was_left_empty_in_a_form_does_not_reach_the_driver(answer):
    assert answer["extra"] == {"srv": False}


def test_a_type_with_only_a_form_names_the_provider_that_has_its_hook(answer):
    tested = dict(answer["tested"])
    assert tested.pop("portainer") == [False, "Connection 'erp' has no host. Give it Portainer's URL."]
    assert set(tested) == {"mysql", "mssql", "oracle", "sqlite", "mongo", "http", "airbyte"}
    assert all(not works and "install apache-airflow-providers-" in text for works, text in tested.values())


@pytest.mark.parametrize("package", ["apache-airflow-providers-mysql", "zebra"])  # Airflow reads them in name order
def test_a_type_that_another_provider_has_is_left_to_it_with_no_warning(tmp_path, package):
    (tmp_path / "other.py").write_text(OFFICIAL % package)
    info = tmp_path / f"{package.replace('-', '_')}-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[apache_airflow_provider]\nprovider_info = other:get_provider_info\n")
    forms = ask_airflow(tmp_path)["forms"]
    assert forms["mysql"]["hook_name"] == "The other MySQL"
    assert set(forms) >= DOCUMENTED


def test_the_copy_of_pilake_in_the_images_has_the_entry_point(tmp_path):
    files.extract(images.context(ROOT), tmp_path)
    script = "from importlib.metadata import entry_points as e; print(*(p.load() for p in e(group=%r)))"
    command = [sys.executable, "-S", "-c", script % "apache_airflow_provider"]  # -S hides the installed Pilake
    done = subprocess.run(command, cwd=tmp_path / "own/package", capture_output=True, text=True)
    assert done.stdout.startswith("<function get_provider_info"), done.stderr
