"""The task that writes one table."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from airflow.sdk import Asset, Context

from pilake.airflow.errors import StoppableOperator, run_name
from pilake.airflow.version_check import require_masters_version
from pilake.airflow.workspaces import workspace_at
from pilake.pipeline.loading import load_plan
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import stored_name

_COLOURS = {"bronze": "#e6c3a1", "silver": "#dde1e6", "gold": "#f5dd8c"}


def table_asset(table: str) -> Asset:
    """The Airflow Asset that is updated when a table, such as `gold.revenue`, has changed."""
    return Asset(name=table, uri=f"pilake://{table}", group="pilake")


def _with_tables(given: list[Any], tables: Iterable[str]) -> list[Any]:
    """The tables' Assets, followed by whatever else the user has given."""
    own = [table_asset(table) for table in dict.fromkeys(tables)]
    return [*own, *(other for other in given if other not in own)]


class TableOperator(StoppableOperator):
    """Writes one table that a pipeline file declares.

    The pipeline's ``timeout`` and the table's ``description`` apply unless the task or ``default_args`` set
    ``execution_timeout`` or ``doc_md``. Any ``inlets`` and ``outlets`` are added to the table's own Assets. Those
    are updated only when their table has changed, and the given ``outlets`` whenever the task succeeds.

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
        # Airflow has merged the DAG's and the task group's `default_args` by now. The pipeline's go beneath them.
        kwargs["default_args"] = {
            "execution_timeout": self._step.spec.timeout or pipeline.timeout,
            "doc_md": self._step.spec.description or None,
            **kwargs["default_args"],
        }
        super().__init__(task_id=task_id or table, **kwargs)
        self.inlets = _with_tables(self.inlets, map(stored_name, self._step.inputs))
        self._given_outlets = list(self.outlets)
        self.outlets = _with_tables(self.outlets, self._step.outputs)
        self.ui_color = _COLOURS[self._step.layer]

    def _work(self, context: Context) -> dict[str, int]:
        """Returns the counts of rows, which are all that goes to XCom."""
        from pilake.airflow.spark import provider_submit
        from pilake.airflow.trigger import request_of
        from pilake.project.running import run_task

        require_masters_version(self._workspace)
        request = request_of(context, self._step)
        report = run_task(self._workspace, self._plan, self._step, run_name(context), provider_submit, request)
        self.log.info("%s", report)
        self._announce(context)
        return {"read": report.read, "written": report.written, "rejected": report.rejected, "rescued": report.rescued}

    def _declared_at(self) -> str:
        file, task = self._step.file, self._step.task
        return f"{task} is declared at {file.path}:{file.document.line(*task.split('.'))}."

    def has_work(self, context: Context) -> bool:
        """Whether the task would write its table if it ran now. Another task of the same run may ask."""
        from pilake.airflow.trigger import request_of
        from pilake.project.running import prepared
        from pilake.project.table_run import has_work

        found = prepared(self._workspace, self._plan, self._step, run_name(context), request_of(context, self._step))
        return found is not None and has_work(*found)

    def _announce(self, context: Context) -> None:
        """Airflow makes an event for each outlet that the running copy of a task has when it succeeds."""
        from pilake.project.announcing import mark_announced, unannounced

        news = unannounced(self._workspace, self._step)
        self.outlets = _with_tables(self._given_outlets, (one.table for one in news))
        for one in news:
            context["outlet_events"][table_asset(one.table)].extra.update(one.counts)

        def remember(context: Context) -> None:
            # Airflow calls this even if the success, and with it the events, never reached the master.
            task = context["ti"]
            states = task.get_task_states(task.dag_id, task.map_index, [task.task_id], run_ids=[task.run_id])
            if list(states.get(task.run_id, {}).values()) == ["success"]:
                mark_announced(self._workspace, news)

        if news:
            self.on_success_callback = [remember, *self.on_success_callback]
