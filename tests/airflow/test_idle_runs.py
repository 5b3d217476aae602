"""What real Airflow is told, and which stacks it starts, when a run has little or nothing to do."""

import json

import pytest

from tests.airflow.test_parsing import in_airflow
from tests.stacks.helpers import write_stack
from tests.support.project import Project

pytestmark = pytest.mark.long

PIPELINE = """
retry_delay: 0s
bronze:
  orders: {source: file, path: in/*.csv, mode: incremental, columns: {id: integer}}
silver:
  orders: {sql: SELECT id FROM bronze.orders, stacks: [tool]}
"""
BY_HAND = """
from airflow.sdk import DAG, Asset, task
from pilake.airflow import TableOperator

with DAG("by_hand") as by_hand:
    table = TableOperator(table="bronze.orders", workspace=__file__, outlets=[Asset("extra")])
    table >> task(lambda: None, task_id="after")()
"""
# Whether a stack really starts is the subject of tests/stacks. Here the requests for one are only noted.
SCRIPT = """
import json, sys
from contextlib import nullcontext
from pathlib import Path
from airflow.models.asset import AssetEvent
from airflow.sdk.api.client import TaskInstanceOperations
from airflow.utils.db import upgradedb
from airflow.utils.session import create_session
from pilake.airflow import TableOperator, pipeline_dags
from pilake.errors import TransientError
from pilake.runner import step
from pilake.stacks.manager import Stacks

upgradedb()
sys.path.insert(0, "dags")
from by_hand import by_hand

dag, seen, leases = pipeline_dags("dags/p.py")["p"], {}, []
Stacks.using = lambda self, names, run, task, **_: nullcontext(leases.append(task))
Stacks.release = lambda *_: None

def run(name, content=None, dag=dag, **options):
    if content:
        Path(f"in/{name}.csv").write_text(content)
    states = {task.task_id: task.state for task in dag.test(**options).get_task_instances()}
    with create_session() as session:
        events = {event.asset.name: event.extra for event in session.query(AssetEvent)}
        session.query(AssetEvent).delete()
    seen[name] = {"states": states, "events": events, "leases": leases[:]}
    leases.clear()

def fail(owner, name, error, times=1):
    original, left = getattr(owner, name), [error] * times
    def failing(*arguments, **options):
        if left:
            raise left.pop()
        return original(*arguments, **options)
    setattr(owner, name, failing)

run("first", "id,n\\n1,1\\n2,1\\n")
run("idle")
run("by_hand", dag=by_hand)
run("rejects", "id,n\\n3,1\\n4,too,many\\n")
fail(step, "summarise", OSError())
fail(TableOperator, "_announce", TransientError("The worker lost its power."))
run("crash", "id,n\\n5,1\\n")
fail(TaskInstanceOperations, "succeed", TransientError("The master is restarting."), times=2)
run("unheard", "id,n\\n6,1\\n", dag=by_hand)
run("after_unheard")
run("forced", run_conf={"force": True})
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("idle")
    project = Project(folder / "workspace")
    project.pipeline("p", PIPELINE)
    write_stack(project, "tool")
    project.write("dags/by_hand.py", BY_HAND)
    project.write("dags/p.py", "from pilake.airflow import pipeline_dags\nglobals().update(pipeline_dags(__file__))")
    (project.root / "in").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW__CORE__DAGS_FOLDER", str(project.root / "dags"))
        return json.loads(in_airflow(project, SCRIPT, folder))


def test_an_event_has_the_row_counts(seen):
    counts = {"read": 2, "written": 2, "rejected": 0, "rescued": 0, "rows": 2, "version": 0}
    assert seen["first"]["events"] == {"bronze.orders": counts, "silver.orders": counts}


def test_a_run_with_nothing_new_is_green_and_updates_no_asset_and_starts_no_stack(seen):
    assert seen["first"]["leases"] == ["start_tool", "silver.orders"]
    assert seen["idle"] == {"states": seen["first"]["states"], "events": {}, "leases": []}
    assert set(seen["idle"]["states"].values()) == {"success"}


def test_a_user_s_own_outlets_and_tasks_follow_every_success(seen):
    assert list(seen["by_hand"]["events"]) == ["extra"]
    assert seen["by_hand"]["states"] == {"bronze.orders": "success", "after": "success"}


def test_a_side_table_is_announced_only_when_it_changes(seen):
    assert seen["rejects"]["events"]["bronze.orders_rejects"]["rows"] == 1
    assert "bronze.orders_rejects" not in seen["crash"]["events"]


def test_the_retry_announces_a_write_that_a_crash_followed(seen):
    assert {name: extra["rows"] for name, extra in seen["crash"]["events"].items()} == {
        "bronze.orders": 4,
        "silver.orders": 4,
    }


def test_the_next_run_announces_a_write_whose_success_never_reached_the_master(seen):
    assert "bronze.orders" not in seen["unheard"]["events"]
    event = seen["after_unheard"]["events"]["bronze.orders"]
    assert (event["rows"], event["written"]) == (5, 1)


def test_force_starts_the_stack_and_builds(seen):
    assert (seen["forced"]["leases"], list(seen["forced"]["events"])) == (seen["first"]["leases"], ["silver.orders"])
