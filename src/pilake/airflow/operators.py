"""The task that writes one table."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, Context

from pilake.airflow.errors import StoppableOperator, run_name
from pilake.airflow.guard import require_masters_version
from pilake.airflow.workspaces import workspace_at
from pilake.pipeline.plan import Plan, load_plan
from pilake.pipeline.steps import stored_name
from pilake.privacy.policy import ConsentPolicy

if TYPE_CHECKING:
    from pilake.runner.context import Run

_COLOURS = {"bronze": "#e6c3a1", "silver": "#dde1e6", "gold": "#f5dd8c"}


def table_asset(table: str) -> Asset:
    """The Airflow Asset that is updated when a table, such as `gold.revenue`, is written."""
    return Asset(name=table, uri=f"pilake://{table}", group="pilake")


class TableOperator(StoppableOperator):
    """Writes one table that a pipeline file declares.

    :param table: its name, such as ``silver.orders``. The task id is the same unless one is given.
    :param workspace: any path in the workspace, usually ``__file__``.
    :param plan: the workspace's pipelines, if they have been read already.
    """

    def __init__(
        self, *, table: str, workspace: str | Path, plan: Plan | None = None, task_id: str | None = None, **kwargs: Any
    ) -> None:
        self.table = table
        self._workspace = workspace_at(workspace)
        self._plan = plan or load_plan(self._workspace)
        self._step = self._plan.step(table)
        pipeline = self._plan.pipeline(self._step.pipeline)
        defaults = {
            "inlets": [table_asset(name) for name in dict.fromkeys(map(stored_name, self._step.inputs))],
            "outlets": [table_asset(name) for name in self._step.outputs],
            "execution_timeout": self._step.spec.timeout or pipeline.timeout,
            "doc_md": self._step.spec.description or None,
        }
        super().__init__(task_id=task_id or table, **{**defaults, **kwargs})
        self.ui_color = _COLOURS[self._step.layer]

    def _work(self, context: Context) -> dict[str, int]:
        """Returns the counts of rows, which are all that goes to XCom."""
        from pilake.runner.stacks import with_stacks
        from pilake.runner.step import run_step

        require_masters_version(self._workspace)
        with with_stacks(self._run(context), self._step) as run:
            report = run_step(run, self._step)
        self.log.info("%s", report)
        return {"read": report.read, "written": report.written, "rejected": report.rejected, "rescued": report.rescued}

    def _run(self, context: Context) -> "Run":
        from pilake.airflow.spark import provider_submit
        from pilake.runner.context import Run

        conf = context["dag_run"].conf or {}
        run = Run(
            policy=ConsentPolicy(),
            workspace=self._workspace,
            plan=self._plan,
            id=run_name(context),
            allow_deletes=conf.get("allow_deletes") is True,
        )
        return replace(run, spark=replace(run.spark, submit=provider_submit))
