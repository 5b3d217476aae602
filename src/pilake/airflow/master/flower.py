"""Makes Flower name each task and show how it ended. docker/airflow.cfg lists `Labels` in Celery's `task_annotations`.

To Celery every task is `execute_workload`, which succeeds once it has told Airflow how the task ended. Only the events
that Flower reads are changed here. Celery still stores a success, so Airflow's executor sees what it always saw.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from airflow.configuration import conf
from celery.worker.request import Request

# Celery's events hold a task's result as its repr.
_FAILURES = {
    repr("failed"): "The task failed.",
    repr("up_for_retry"): "This try failed, and Airflow will start another.",
    repr("SERVER_TERMINATED"): "Airflow stopped the task.",
}


class Labels:
    def annotate(self, task: Any) -> dict[str, Any] | None:
        if task.name != "execute_workload":
            return None
        return {"Request": LabelledRequest, "run": staticmethod(_giving_state(task.run))}

    def annotate_any(self) -> None:
        """Celery's own tasks stay as they are."""


def _giving_state(execute: Callable[..., None]) -> Callable[..., str | None]:
    """Airflow's supervisor knows the state in which a task ended, and passes on only its exit code, which is 0."""

    def run(*arguments: Any, **options: Any) -> str | None:
        from airflow.sdk.execution_time.supervisor import ActivitySubprocess

        states, original = [], ActivitySubprocess.wait

        def wait(process: Any) -> int:
            code = original(process)
            states.append(getattr(process.final_state, "value", process.final_state))
            return code

        ActivitySubprocess.wait = wait  # type: ignore[method-assign, assignment]
        try:
            execute(*arguments, **options)
        finally:
            ActivitySubprocess.wait = original  # type: ignore[method-assign]
        return states[-1] if states else None

    return run


class LabelledRequest(Request):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._log_url = ""
        self._argsrepr = ""  # The real arguments hold the task's token.
        # Airflow also sends work that is no task, such as callbacks.
        with suppress(LookupError, TypeError, ValueError):
            task = json.loads(self.args[0])["ti"]
            index = task.get("map_index", -1)
            self.name = f"{task['dag_id']}: {task['task_id']}{f' [{index}]' if index >= 0 else ''}"
            self._argsrepr = f"{task['run_id']}, try {task['try_number']}"
            dag, run, name = (quote(task[key], safe="") for key in ("dag_id", "run_id", "task_id"))
            base = conf.get("api", "base_url", fallback="").rstrip("/")
            self._log_url = f"{base}/dags/{dag}/runs/{run}/tasks/{name}{f'/mapped/{index}' if index >= 0 else ''}"

    def send_event(self, type: str, **fields: Any) -> None:
        if type == "task-succeeded" and (failure := _FAILURES.get(fields.get("result", ""))):
            type, fields = "task-failed", {"exception": failure, "traceback": f"Its log is at {self._log_url}"}
        super().send_event(type, **fields)
