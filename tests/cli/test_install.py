"""Pilake installed outside the checkout."""

import json
import subprocess
import sys

import pytest

from pilake.cli.template import template_files
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow
UV = [sys.executable, "-m", "uv", "--quiet", "--native-tls"]


def run(*command, cwd):
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def workspaces(tmp_path, extras=""):
    """The `pilake` command and a new workspace, once from the wheel and once from a git URL."""
    run(*UV, "build", "--out-dir", tmp_path / "dist", ROOT, cwd=tmp_path)  # the wheel is built from the source archive
    run(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    pilake = tmp_path / "env/bin/pilake"
    for name, source in (("wheel", next(tmp_path.glob("dist/*.whl")).as_uri()), ("git", f"git+{ROOT.as_uri()}")):
        install = ["pip", "install", "--python", "env", "-c", ROOT / "constraints.txt", "--reinstall-package", "pilake"]
        run(*UV, *install, f"pilake{extras} @ {source}", cwd=tmp_path)
        run(pilake, "init", name, cwd=tmp_path)
        yield pilake, tmp_path / name


@pytest.mark.long
def test_the_demo_runs_from_the_wheel_and_from_a_git_url(tmp_path):
    for pilake, workspace in workspaces(tmp_path, "[sail]"):
        run("env", "PILAKE_SPARK_MASTER=sail", pilake, "run", "grocer", "--airflow", cwd=workspace)
        query = "SELECT product, revenue FROM gold.product_revenue ORDER BY revenue DESC LIMIT 1"
        assert run(pilake, "sql", query, "--format", "csv", cwd=workspace) == "product,revenue\nBeans,152.82\n"


def test_init_and_run_work_from_the_wheel_and_from_a_git_url(tmp_path):
    for pilake, workspace in workspaces(tmp_path):
        run(pilake, "check", cwd=workspace)
        run(pilake, "run", "shop", cwd=workspace)
        assert (
            run(pilake, "sql", "SELECT sum(orders) AS n FROM gold.revenue", "--format", "csv", cwd=workspace)
            == "n\n59\n"
        )
        assert not (workspace / "src").exists()
    home = f"AIRFLOW_HOME={tmp_path / 'airflow'}"
    hooks = run("env", home, tmp_path / "env/bin/airflow", "providers", "hooks", "--output", "json", cwd=tmp_path)
    offered = {hook["connection_type"]: hook["package_name"] for hook in json.loads(hooks.splitlines()[-1])}
    assert offered["mysql"] == offered["postgres"] == "pilake" and "docker" in offered
    assert [path for path in template_files(examples=True) if not (tmp_path / "wheel" / path).exists()] == []
