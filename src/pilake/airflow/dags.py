"""One DAG for each pipeline file."""

from datetime import date, timedelta
from pathlib import Path
from typing import Any

import pendulum
from airflow.sdk import DAG, AssetAny, TaskGroup

from pilake.airflow.exports import add_export_tasks
from pilake.airflow.failures import FailureNotice
from pilake.airflow.operators import TableOperator, table_asset
from pilake.airflow.serving import add_publish_task, report_dags
from pilake.airflow.stacks import add_stack_tasks
from pilake.airflow.trigger import form_fields
from pilake.airflow.workspaces import workspace_at
from pilake.errors import ConfigError
from pilake.pipeline.details import private_steps
from pilake.pipeline.listing import as_markdown
from pilake.pipeline.loading import load_plan
from pilake.pipeline.plan import Plan
from pilake.stacks.needs import stacks_of
from pilake.workspace import Workspace

_EARLIEST = date(1970, 1, 2)  # Airflow gives a run no task if its date is before the DAG's start.


def pipeline_dags(dag_file: str | Path) -> dict[str, DAG]:
    """The DAGs of the pipelines without mistakes and of their reports. `dag_file` is the caller's `__file__`."""
    workspace = workspace_at(dag_file)
    plan = load_plan(workspace)
    dags = {name: _build(workspace, plan, name, str(dag_file)) for name in plan.files if not plan.errors(name)}
    return report_dags(workspace, plan, str(dag_file)) | dags


def raise_mistakes(dag_file: str | Path) -> None:
    """Raise the mistakes of every pipeline file, which Airflow then shows as an import error.

    Call it from a file of its own: Airflow stops scheduling all the DAGs of a file that has an import error.
    """
    plan = load_plan(workspace_at(dag_file))
    if mistakes := [problem for problem in plan.problems if not problem.warning]:
        raise ConfigError("\n" + "\n".join(map(str, mistakes)))


def _build(workspace: Workspace, plan: Plan, name: str, dag_file: str) -> DAG:
    pipeline = plan.pipeline(name)
    assets = [table_asset(table) for table in plan.outside_inputs(name)]
    defaults: dict[str, Any] = {
        "owner": "pilake",
        "retries": pipeline.retries,
        "retry_delay": pipeline.retry_delay,
        "retry_exponential_backoff": 2.0,
        "max_retry_delay": max(pipeline.retry_delay, timedelta(hours=1)),
    }
    if pipeline.worker:
        defaults["queue"] = pipeline.worker
    if pipeline.notify.email or pipeline.notify.webhook:
        defaults["on_failure_callback"] = FailureNotice(workspace, pipeline.notify)
    dag = DAG(
        dag_id=name,
        description=pipeline.description or None,
        doc_md=as_markdown(plan.files[name], workspace.root, private_steps(plan, name)),
        schedule=pipeline.schedule or (AssetAny(*assets) if assets else None),
        start_date=pendulum.instance(pipeline.timetable.local(pipeline.start or _EARLIEST)),
        catchup=pipeline.start is not None,
        params=form_fields(plan, name),
        max_active_runs=1,
        default_args=defaults,
        tags={"pilake", *pipeline.tags},
    )
    dag.fileloc = dag_file
    groups: dict[str, TaskGroup] = {}
    tasks: dict[str, TableOperator] = {}
    users: dict[str, list[TableOperator]] = {}
    for step in plan.ordered(name):
        if step.layer not in groups:
            groups[step.layer] = TaskGroup(step.layer, dag=dag)
        tasks[step.table] = TableOperator(
            task_id=step.name,
            table=step.table,
            workspace=workspace.root,
            plan=plan,
            dag=dag,
            task_group=groups[step.layer],
        )
        tasks[step.table].set_upstream([tasks[table] for table in step.upstream if table in tasks])
        for stack in stacks_of(step, workspace):
            users.setdefault(stack, []).append(tasks[step.table])
    add_stack_tasks(users, workspace=workspace.root, dag=dag)
    add_publish_task(dag, plan, workspace, tasks)
    add_export_tasks(dag, plan, workspace, tasks)
    return dag
