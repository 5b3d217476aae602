"""Where the start and stop tasks go."""

import json
import os
import subprocess
import sys

import pytest

from pilake.errors import ConfigError
from pilake.pipeline.loading import load_plan
from pilake.privacy.policy import ConsentPolicy
from pilake.runner.context import Run
from pilake.runner.stacks import with_stacks
from tests.stacks.helpers import write_stack
from tests.support.project import Project

DESCRIBE = """
import json, sys
from pilake.airflow import pipeline_dags
dags = pipeline_dags(sys.argv[1])
for dag in dags.values():
    dag.validate()
    dag.check_cycle()
def shape(t):
    return dict(after=sorted(t.upstream_task_ids), setup=t.is_setup, teardown=t.is_teardown, rule=t.trigger_rule.value)
heavy = sorted({"docker", "redis", "pyarrow"} & set(sys.modules))
print(json.dumps({"heavy": heavy, **{name: {t.task_id: shape(t) for t in dag.tasks} for name, dag in dags.items()}}))
"""
PIPELINES = {
    "layers": """
        bronze:
          scraped: {source: scraper, image: x}
          plain: {source: file, path: a.csv}
        silver:
          clean: {spark_job: job.py, inputs: [bronze.scraped, bronze.plain]}
          own: {spark_job: job.py, inputs: [bronze.plain], spark: {master: "spark://mine:7077"}}
        gold:
          total: {spark_job: job.py, inputs: [silver.clean]}
          report: {sql: FROM gold.total}
        """,
    "tangled": """
        bronze:
          a: {source: file, path: a.csv, stacks: x}
          b: {source: file, path: a.csv, stacks: y}
        silver:
          a: {sql: FROM bronze.a, stacks: [y]}
          b: {sql: FROM bronze.b, stacks: [x, y]}
        """,
    "apart": """
        bronze:
          c: {source: file, path: a.csv, stacks: x}
          d: {source: file, path: a.csv}
        silver:
          c: {sql: FROM bronze.c, stacks: y}
          d: {sql: FROM bronze.d, stacks: y}
        """,
}


@pytest.fixture(scope="module")
def dags(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shapes"))
    project.write("spark_jobs/job.py", "")
    project.settings({"PILAKE_SPARK_MASTER": "stack"})
    for name in ("ingestion", "spark", "x", "y"):
        write_stack(project, name)
    for name, text in PIPELINES.items():
        project.pipeline(name, text)
    env = {**os.environ, "AIRFLOW_HOME": str(project.root / "airflow")}
    done = subprocess.run([sys.executable, "-c", DESCRIBE, project.root], env=env, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_setup_and_teardown_surround_only_the_tasks_that_need_the_stack(dags):
    assert {name: task["after"] for name, task in dags["layers"].items()} == {
        "start_ingestion": [],
        "bronze.scraped": ["start_ingestion"],
        "stop_ingestion": ["bronze.scraped", "start_ingestion"],
        "bronze.plain": [],
        "silver.own": ["bronze.plain"],
        "start_spark": ["bronze.plain", "bronze.scraped", "stop_ingestion"],
        "silver.clean": ["bronze.plain", "bronze.scraped", "start_spark"],
        "gold.total": ["silver.clean", "start_spark"],
        "stop_spark": ["gold.total", "silver.clean", "start_spark"],
        "gold.report": ["gold.total"],
    }
    for name, task in dags["layers"].items():
        assert (task["setup"], task["teardown"]) == (name.startswith("start_"), name.startswith("stop_"))
    assert dags["layers"]["start_spark"]["rule"] == "all_success"
    assert dags["heavy"] == []


def test_stacks_that_feed_each_other_make_no_cycle(dags):
    assert len(dags["tangled"]["start_x"]["after"] + dags["tangled"]["start_y"]["after"]) == 1


def test_one_failed_input_does_not_keep_a_stack_from_the_other_tables(dags):
    assert dags["apart"]["start_y"]["after"] == ["bronze.c", "bronze.d", "stop_x"]
    assert dags["apart"]["start_y"]["rule"] == "all_done"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "runs only on a worker"),
        ({"PILAKE_NETWORK": "n", "PILAKE_LAKE": "s3://b"}, "executors of 8 GiB, and a Spark worker offers 2 GiB"),
    ],
)
def test_a_job_that_the_spark_stack_could_never_run_is_refused_at_once(project, settings, message):
    project.settings(settings)
    project.write("spark_jobs/job.py", "")
    project.pipeline("p", "silver: {t: {spark_job: job.py, spark: {master: stack, memory: 8g}}}")
    plan = load_plan(project.workspace)
    run = Run(policy=ConsentPolicy(), workspace=project.workspace, plan=plan, id="run")
    with pytest.raises(ConfigError, match=message), with_stacks(run, plan.step("silver.t")):
        pass
