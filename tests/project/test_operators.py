"""The operators in a hand-written DAG, run by real Airflow."""

import json

import pytest

from tests.airflow.test_parsing import in_airflow
from tests.connectors.servers import Api, serving
from tests.support.project import Project

pytestmark = pytest.mark.slow

PIPELINE = """
tags: [finance, daily]
timeout: 5m
notify: {webhook: chat}
bronze:
  people: {source: file, path: people.csv, personal: {subject: cpf, columns: [name]}}
silver:
  one: {sql: SELECT 1 AS n, description: The first table.}
  people: {sql: FROM bronze.people, purpose: billing}
gold:
  two: {sql: FROM silver.one, description: The second table.}
  flaky: {sql: SELECT 1 AS n, checks: [{name: large, condition: n > 9, on_fail: warn}]}
  broken: {sql: SELECT 1 AS n}
reports:
  weekly: {to: ana@example.org, sql: FROM gold.two}
"""
DAGS = """
from datetime import timedelta
from airflow.sdk import DAG, Asset, TaskGroup
from pilake.airflow import TableOperator, table_asset

def table(name, **arguments):
    return TableOperator(table=name, workspace=__file__, **arguments)

failures = {}
def remember(context):
    failures[context["ti"].task_id] = str(context["exception"])

defaults = {"execution_timeout": timedelta(minutes=9), "doc_md": "Ours.", "retries": 2, "retry_delay": timedelta(0)}
with DAG("by_hand", default_args={**defaults, "on_failure_callback": remember}) as by_hand:
    one = table("silver.one", outlets=[Asset("extra"), table_asset("silver.one")])
    one >> table("gold.two", inlets=Asset("memo"), execution_timeout=timedelta(minutes=1))
    for name in ("gold.flaky", "gold.broken", "silver.people"):
        table(name)

with DAG("grouped", default_args={"outlets": [Asset("shared")]}) as grouped:
    table("silver.one")
    with TaskGroup("group", default_args={"execution_timeout": None}):
        table("gold.two")
"""
SCRIPT = """
import json, socket, sys
import requests
from airflow.models.asset import AssetEvent
from airflow.models.connection import Connection
from airflow.utils.db import upgradedb
from airflow.utils.session import create_session
from pilake.airflow import pipeline_dags
from pilake.project import table_run

upgradedb()
with create_session() as session:
    session.add(Connection(conn_id="erp", conn_type="mysql", password="only-airflow-knows"))
sys.path.insert(0, "dags")
from by_hand import by_hand, failures, grouped

refusing = socket.socket()
refusing.bind(("127.0.0.1", 0))
run_step, tried = table_run.run_step, []

def with_faults(run, step, report):
    tried.append(step.table)
    if step.table == "gold.flaky" and tried.count(step.table) == 1:
        requests.get(f"http://127.0.0.1:{refusing.getsockname()[1]}", proxies={"http": ""})
    if step.table == "gold.broken":
        raise RuntimeError(f"The driver refused {run.workspace.connection('erp').password}")
    if step.table == "silver.people":
        int("Maria" + " Silva")
    return run_step(run, step, report)

table_run.run_step = with_faults
run = by_hand.test()
with create_session() as session:
    events = sorted(event.asset.name for event in session.query(AssetEvent))
print(json.dumps({
    "ended": {task.task_id: [task.state, task.try_number] for task in run.get_task_instances()},
    "failures": failures,
    "events": events,
    "tags": {name: sorted(dag.tags) for name, dag in pipeline_dags("dags/by_hand.py").items()},
    **{
        dag.dag_id: {
            task.task_id: {
                "settings": [str(task.execution_timeout), task.doc_md],
                "inlets": [asset.name for asset in task.inlets],
                "outlets": [asset.name for asset in task.outlets],
            }
            for task in dag.tasks
        }
        for dag in (by_hand, grouped)
    },
}))
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operators")
    project = Project(folder / "workspace")
    project.pipeline("p", PIPELINE)
    project.write("dags/by_hand.py", DAGS)
    with pytest.MonkeyPatch.context() as patch, serving(Api()) as chat:
        chat.answer = lambda asked: {}
        patch.setenv("AIRFLOW_CONN_CHAT", chat.url)
        patch.setenv("AIRFLOW__CORE__DAGS_FOLDER", str(project.root / "dags"))
        return json.loads(in_airflow(project, SCRIPT, folder)) | {"notices": [asked.body for asked in chat.asked]}


def test_a_task_sends_its_warnings_to_the_pipeline_s_notify(seen):
    assert [(notice["task"], notice["warnings"]) for notice in seen["notices"]] == [
        ("gold.flaky", ["check large failed: 1 row(s)"])
    ]


def test_a_task_s_arguments_beat_default_args_which_beat_the_pipeline_file(seen):
    assert seen["by_hand"]["gold.two"]["settings"] == ["0:01:00", "Ours."]
    assert seen["by_hand"]["silver.one"]["settings"] == ["0:09:00", "Ours."]
    assert seen["grouped"]["group.gold.two"]["settings"] == ["None", "The second table."]
    assert seen["grouped"]["silver.one"]["settings"] == ["0:05:00", "The first table."]


def test_a_user_s_assets_are_added_to_the_table_s_own(seen):
    assert seen["by_hand"]["silver.one"]["outlets"] == ["silver.one", "extra"]
    assert seen["by_hand"]["gold.two"]["inlets"] == ["silver.one", "memo"]
    assert seen["grouped"]["group.gold.two"]["outlets"] == ["gold.two", "shared"]
    assert seen["events"] == ["extra", "gold.flaky", "gold.two", "silver.one"]


def test_a_pipeline_s_tags_are_on_its_dags(seen):
    assert seen["tags"] == {
        "p": ["daily", "finance", "pilake"],
        "report_weekly": ["daily", "finance", "pilake", "report"],
    }


def test_a_network_error_is_retried_and_another_unknown_error_is_not(seen):
    assert seen["ended"]["gold.flaky"] == ["success", 2]
    assert seen["ended"]["gold.broken"] == ["failed", 1]


def test_an_unknown_error_keeps_its_message_but_no_secret_and_no_personal_value(seen):
    assert "Unexpected RuntimeError: The driver refused ***" in seen["failures"]["gold.broken"]
    assert "Unexpected ValueError" in seen["failures"]["silver.people"]
    assert "Maria Silva" not in seen["failures"]["silver.people"]
