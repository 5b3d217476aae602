"""The task that runs one export."""

from collections.abc import Mapping
from typing import Any

from airflow.sdk import DAG, BaseOperator, Context, TaskGroup

from pilake.airflow.errors import StoppableOperator, run_name
from pilake.airflow.operators import table_asset
from pilake.airflow.version_check import require_masters_version
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import ExportStep
from pilake.workspace import Workspace


class ExportOperator(StoppableOperator):
    ui_color = "#cfe3f5"

    def __init__(self, *, step: ExportStep, workspace: Workspace, plan: Plan, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._step, self._workspace, self._plan = step, workspace, plan

    def _work(self, context: Context) -> dict[str, int]:
        from pilake.airflow.trigger import request_of
        from pilake.project.running import export_task

        require_masters_version(self._workspace)
        request = request_of(context, self._step)
        report = export_task(self._workspace, self._plan, self._step, run_name(context), request)
        self.log.info("%s", report)
        return {"written": report.written}

    def _declared_at(self) -> str:
        step = self._step
        return f"{step.table} is declared at {step.file.path}:{step.file.document.line('exports', step.name)}."


def add_export_tasks(dag: DAG, plan: Plan, workspace: Workspace, tasks: Mapping[str, BaseOperator]) -> None:
    steps = plan.exports_of(dag.dag_id)
    group = TaskGroup("exports", dag=dag) if steps else None
    for step in steps:
        ExportOperator(
            task_id=step.name,
            step=step,
            workspace=workspace,
            plan=plan,
            dag=dag,
            task_group=group,
            inlets=[table_asset(table) for table in step.upstream],
            execution_timeout=step.spec.timeout or step.file.pipeline.timeout,
            doc_md=step.spec.description or None,
        ).set_upstream([tasks[table] for table in step.upstream if table in tasks])
