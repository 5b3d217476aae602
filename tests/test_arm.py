"""Pilake as arm64 code on an emulated Cortex-A53, the processor of a Pi 3. The kernel is this machine's own."""

import json
import os
import sys
from importlib import metadata

import pytest

from tests.support import arm
from tests.support.docker import run
from tests.support.packages import installed

pytestmark = [pytest.mark.long, pytest.mark.slow, pytest.mark.timeout(2400)]

REVENUE = ("sql", "FROM gold.revenue ORDER BY ALL", "--format", "json")
PARSE = """
import json, platform, sys
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import DagSerialization

bag = DagBag(sys.argv[1])
tasks = {name: len(DagSerialization.to_dict(dag)["dag"]["tasks"]) for name, dag in bag.dags.items()}
print(json.dumps({"machine": platform.machine(), "errors": bag.import_errors, "tasks": tasks}))
"""


def native(*arguments, cwd, **env):
    return run([sys.executable, *arguments], cwd=cwd, env=os.environ | env).stdout


def emulated(*arguments, cwd, libraries, **env):
    """Only arm64 libraries are on the path, and the system's own are not searched."""
    own = cwd / ".metadata" / "pilake.dist-info"  # Airflow finds a provider by its entry point.
    own.mkdir(parents=True, exist_ok=True)
    for name in ("METADATA", "entry_points.txt"):
        (own / name).write_text(metadata.distribution("pilake").read_text(name))
    path = os.pathsep.join(map(str, [installed(), own.parent, *libraries]))
    env |= {"PYTHONHOME": f"{arm.system()}/usr", "PYTHONPATH": path}
    python = [*arm.emulator("cortex-a53"), arm.system() / f"usr/bin/python{arm.PYTHON}", "-S"]
    return run([*python, *arguments], cwd=cwd, env=os.environ | env).stdout


@pytest.fixture
def workspaces(tmp_path):
    for name in ("native", "emulated"):
        native("-m", "pilake", "init", name, cwd=tmp_path)
    return tmp_path / "native", tmp_path / "emulated"


def test_the_shop_pipeline_gives_the_same_rows_on_a_cortex_a53(workspaces):
    here, there = workspaces
    board = {"cwd": there, "libraries": [arm.master_libraries(), arm.data_libraries()]}
    assert emulated("-c", "import platform; print(platform.machine())", **board) == "aarch64\n"
    native("-m", "pilake", "run", "shop", cwd=here)
    emulated("-m", "pilake", "run", "shop", **board)
    expected = json.loads(native("-m", "pilake", *REVENUE, cwd=here))
    assert len(expected) == 9
    assert json.loads(emulated("-m", "pilake", *REVENUE, **board)) == expected
    assert json.loads(native("-m", "pilake", *REVENUE, cwd=there)) == expected  # A PC reads what the board wrote.


def test_the_masters_libraries_parse_the_dags_on_a_cortex_a53(workspaces, tmp_path):
    here, there = workspaces
    airflow = {"AIRFLOW_HOME": str(tmp_path / "airflow"), "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "1200"}
    expected = json.loads(native("-c", PARSE, here / "dags", cwd=here, **airflow).splitlines()[-1])
    said = emulated("-c", PARSE, there / "dags", cwd=there, libraries=[arm.master_libraries()], **airflow)
    assert {path.stem for path in there.glob("dags/pipelines/*.yml")} < expected["tasks"].keys()
    assert json.loads(said.splitlines()[-1]) == {"machine": "aarch64", "errors": {}, "tasks": expected["tasks"]}
