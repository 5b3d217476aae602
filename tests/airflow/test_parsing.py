import json
import os
import subprocess
import sys

import pytest

from pilake.cli.template import write_workspace
from tests.support.project import Project

pytestmark = pytest.mark.slow

PARSE = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import DagSerialization

sockets = []
sys.addaudithook(lambda event, args: sockets.append(event) if event in SOCKETS else None)
SOCKETS = {"socket.__new__", "socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"}
bag = DagBag("dags")
dags = {
    name: {
        "tasks": {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks},
        "groups": {task.task_id: task.task_group.group_id for task in dag.tasks},
        "outlets": {task.task_id: [asset.name for asset in task.outlets] for task in dag.tasks},
        "limits": {task.task_id: [task.retries, str(task.execution_timeout), task.queue] for task in dag.tasks},
        "timetable": json.dumps(DagSerialization.to_dict(dag)["dag"]["timetable"]),
        "runs": [dag.max_active_runs, dag.catchup],
    }
    for name, dag in bag.dags.items()
}
modules = sorted({name.partition(".")[0] for name in sys.modules})
print(json.dumps({"dags": dags, "errors": bag.import_errors, "sockets": sockets, "modules": modules}))
"""


def in_airflow(project, script, tmp_path):
    """The last line that a script prints in a new process, where Airflow may be imported."""
    env = {**os.environ, "AIRFLOW_HOME": str(tmp_path / "airflow"), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    done = subprocess.run([sys.executable, "-c", script], cwd=project.root, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()[-1]


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    """The shipped examples, with a pipeline that follows one of them and one that is broken."""
    folder = tmp_path_factory.mktemp("parsing")
    project = Project(folder / "workspace")
    write_workspace(project.root, examples=True)
    project.pipeline("broken", "silver:\n  x: {sql: SELECT 1, wirte: append}\n")
    project.pipeline(
        "follower",
        """
        retries: 1
        timeout: 5m
        worker: big-pc
        gold:
          best: {sql: FROM gold.revenue JOIN silver.stores USING (region)}
          worst: {sql: FROM gold.best, timeout: 1h}
        """,
    )
    return json.loads(in_airflow(project, PARSE, folder))


def test_parsing_opens_no_socket_and_imports_no_data_library(parsed):
    assert {"shop", "shop_by_hand", "follower"} <= set(parsed["dags"])
    assert parsed["sockets"] == []
    heavy = {"pyarrow", "arro3", "duckdb", "_duckdb", "deltalake", "delta", "pyspark", "pandas", "numpy"}
    assert heavy.isdisjoint(parsed["modules"])


def test_a_broken_file_is_an_import_error_that_hides_no_other_dag(parsed):
    ((file, error),) = parsed["errors"].items()
    assert file.endswith("pilake_errors.py")
    assert "dags/pipelines/broken.yml:2: Unknown key `wirte`. Did you mean `write`?" in error
    assert "broken" not in parsed["dags"]


def test_a_dag_has_a_task_for_each_table_grouped_by_layer_and_ordered_by_reads(parsed):
    shop = parsed["dags"]["shop"]
    expected = {
        "bronze.orders": [],
        "bronze.stores": [],
        "silver.stores": ["bronze.stores"],
        "silver.orders": ["bronze.orders", "silver.stores"],
        "gold.revenue": ["silver.orders", "silver.stores"],
    }
    assert expected.items() <= shop["tasks"].items()
    assert all(shop["groups"][task] == task.partition(".")[0] for task in expected)
    assert shop["outlets"]["silver.orders"] == ["silver.orders", "silver.orders_rejects"]
    assert shop["runs"] == [1, False]
    assert "0 */4 * * *" in shop["timetable"]
    assert "America/Sao_Paulo" in shop["timetable"]


def test_a_pipeline_with_no_schedule_follows_any_of_its_inputs(parsed):
    follower = parsed["dags"]["follower"]
    assert all(part in follower["timetable"] for part in ("asset_any", "gold.revenue", "silver.stores"))
    assert "gold.best" not in follower["timetable"]
    assert follower["limits"]["gold.best"] == [1, "0:05:00", "big-pc"]
    assert follower["limits"]["gold.worst"] == [1, "1:00:00", "big-pc"]


UNEXPECTED = """
import traceback
from pilake.airflow.errors import airflow_errors

try:
    with airflow_errors():
        int("twelve" + " apples")
except Exception:
    print(repr(traceback.format_exc()))
"""


def test_an_unexpected_error_is_logged_with_its_message_and_its_place(project, tmp_path):
    logged = in_airflow(project, UNEXPECTED, tmp_path)
    assert "Unexpected ValueError" in logged and "twelve apples" in logged and "line 7" in logged


OUTSIDE = """
from pilake.airflow import using_stacks

try:
    with using_stacks({}, "/", "spark"):
        pass
except Exception as error:
    print(repr(error))
"""


def test_using_stacks_outside_a_workspace_fails_with_no_retry(project, tmp_path):
    raised = in_airflow(project, OUTSIDE, tmp_path)
    assert raised.startswith("AirflowFailException") and "not in a Pilake workspace" in raised


SLOW_IMPORTS = """
import json, sys
from airflow.sdk.exceptions import AirflowFailException, AirflowTaskTimeout
from pilake.airflow import StartStackOperator, StopStackOperator, pipeline_dags, upkeep_dag

class TimeIsUp:
    def find_spec(self, name, *_):
        if name.startswith(("pilake.project.", "pilake.stacks.manager")):
            raise AirflowTaskTimeout

dags = [*pipeline_dags("dags/pilake_dags.py").values(), upkeep_dag("dags/pilake_upkeep.py")]
tasks = [task for dag in dags for task in dag.tasks]
tasks += [operator(stack="one", workspace=".") for operator in (StartStackOperator, StopStackOperator)]
sys.meta_path.insert(0, TimeIsUp())
said = {}
for task in tasks:
    try:
        task.execute({})
    except AirflowFailException as error:
        said[task.task_id] = str(error)
print(json.dumps(said))
"""


def test_a_timeout_during_a_tasks_imports_is_reported_as_a_timeout(project, tmp_path):
    project.write("stacks/analytics/compose.yml", "")
    report = {"to": "ana@example.org", "superset": "board"}
    project.pipeline("p", {"gold": {"one": {"sql": "SELECT 1 AS n"}}, "reports": {"daily": report}})
    said = json.loads(in_airflow(project, SLOW_IMPORTS, tmp_path))
    assert set(said) == {"gold.one", "publish", "mail", "maintain", "start_one", "stop_one"}
    assert all("ran past its timeout" in text for text in said.values()), said
