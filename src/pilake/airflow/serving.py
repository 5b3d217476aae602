"""The task that publishes a pipeline's tables, and one DAG for each mailed report."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import pendulum
from airflow.sdk import DAG, BaseOperator, Context

from pilake.airflow.errors import StoppableOperator, run_name
from pilake.airflow.failures import FailureNotice
from pilake.pipeline.plan import Plan
from pilake.workspace import Workspace


class _ServingOperator(StoppableOperator):
    ui_color = "#d3ecdc"

    def __init__(self, *, name: str, workspace: Workspace, plan: Plan, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._name, self._workspace, self._plan = name, workspace, plan


class PublishOperator(_ServingOperator):
    def _work(self, context: Context) -> None:
        from pilake.project.serving import publish_everywhere

        products = publish_everywhere(self._workspace, self._plan, self._name)
        self.log.info("Published in: %s", ", ".join(products) or "nothing, since no stack for it is up here")


class ReportOperator(_ServingOperator):
    def _work(self, context: Context) -> None:
        from pilake.project.serving import mail_report

        recipients = mail_report(self._workspace, self._plan, self._name, run_name(context))
        self.log.info("Sent to %d address(es)", len(recipients))


def add_publish_task(dag: DAG, plan: Plan, workspace: Workspace, tasks: Mapping[str, BaseOperator]) -> None:
    """As a teardown it also follows a run in which some table failed, and it has no say in the run's state."""
    has_stack = any((workspace.stacks_dir / name).is_dir() for name in ("analytics", "dremio"))
    written = [task for table, task in tasks.items() if not table.startswith("bronze.")]
    if written and (has_stack or workspace.settings.dremio_url):
        timeout = plan.pipeline(dag.dag_id).timeout
        task = PublishOperator(
            task_id="publish", name=dag.dag_id, workspace=workspace, plan=plan, dag=dag, execution_timeout=timeout
        )
        task.as_teardown().set_upstream(written)


def report_dags(workspace: Workspace, plan: Plan, dag_file: str) -> dict[str, DAG]:
    dags = {}
    for pipeline in (file.pipeline for name, file in plan.files.items() if not plan.errors(name)):
        for name, report in pipeline.reports.items():
            dag = dags[f"report_{name}"] = DAG(
                dag_id=f"report_{name}",
                description=report.subject,
                schedule=report.schedule,
                start_date=datetime(2025, 1, 1, tzinfo=pendulum.timezone(pipeline.timezone)),
                catchup=False,
                max_active_runs=1,
                tags={"pilake", "report", *pipeline.tags},
            )
            dag.fileloc = dag_file
            options: dict[str, Any] = {"queue": pipeline.worker} if pipeline.worker else {}
            if pipeline.notify.email or pipeline.notify.webhook:
                options["on_failure_callback"] = FailureNotice(workspace, pipeline.notify)
            ReportOperator(
                task_id="mail",
                name=name,
                workspace=workspace,
                plan=plan,
                dag=dag,
                owner="pilake",
                retries=pipeline.retries,
                retry_delay=pipeline.retry_delay,
                execution_timeout=pipeline.timeout,
                **options,
            )
    return dags
