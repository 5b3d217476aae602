"""Airflow's internals are used only in pilake.airflow.master, which patches only the versions that it knows."""

import ast
import json
import os
import subprocess
import sys
from fnmatch import fnmatch

import pytest

from tests.support.tools import ROOT

PUBLIC = ("airflow.sdk", "airflow.sdk.exceptions", "airflow.plugins_manager", "airflow.providers.*.hooks.*")
PATCH = """
import json, pkgutil, sys
import airflow
from pilake.airflow.master import patches

airflow.__version__ = sys.argv[1] or airflow.__version__
patches.apply()

from airflow.api_fastapi.execution_api import versions
from airflow.cli.commands.dag_processor_command import DagFileProcessorManager

for path in sys.argv[2:]:
    pkgutil.resolve_name(path)
print(json.dumps([len(versions.bundle.versions), DagFileProcessorManager.__name__]))
"""
# A workspace's own docker/ and plugins/ folders name these, and an upgrade of Pilake alone does not rewrite them.
NAMED_BY_WORKSPACES = (
    "pilake.airflow.bundle.DeployedCode",
    "pilake.airflow.task_logs.LOGGING",
    "pilake.airflow.lake_page.lake_app",
    "pilake.airflow.lake_page.lake_view",
    "pilake.airflow.launcher.main",
    "pilake.airflow.master.flower.Labels",
    "pilake.airflow.master.patches.CONNECT_ARGUMENTS",
    "pilake.cluster.agent",
)


def airflow_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.partition(".")[0] == "airflow")
        elif isinstance(node, ast.ImportFrom) and not node.level and node.module.partition(".")[0] == "airflow":
            yield node.module


def test_only_the_master_package_imports_airflows_internals():
    paths = [path for folder in ("src", "dags", "plugins") for path in (ROOT / folder).rglob("*.py")]
    users = {
        path.parent.relative_to(ROOT).as_posix(): (path.name, module)
        for path in paths
        for module in airflow_imports(path)
        if not any(fnmatch(module, pattern) for pattern in PUBLIC)
    }
    assert set(users) == {"src/pilake/airflow/master"}, users


def patched(tmp_path, version):
    """What the master says as it starts, how many versions its tasks' API serves, and its DAG processor."""
    env = {**os.environ, "AIRFLOW_HOME": str(tmp_path), "AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"}
    command = [sys.executable, "-c", PATCH, version, *NAMED_BY_WORKSPACES]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *said, last = done.stdout.splitlines()
    return "\n".join(said), *json.loads(last)


@pytest.mark.slow
def test_the_pinned_airflow_gets_every_patch(tmp_path):
    assert patched(tmp_path, "") == ("", 1, "RestingProcessor")


@pytest.mark.slow
def test_another_airflow_gets_only_the_patch_that_deploying_needs_and_the_master_says_so(tmp_path):
    said, api_versions, processor = patched(tmp_path, "3.30.1")
    assert "tested with Airflow 3.3, and this is 3.30.1" in said and "mem_limit" in said
    assert api_versions > 1 and processor == "DeploymentProcessor"
