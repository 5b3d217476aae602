"""Tells people that a task has failed for good."""

from dataclasses import dataclass

from airflow.sdk import Context

from pilake.errors import PilakeError
from pilake.lake.report import log
from pilake.pipeline.model import Notify
from pilake.project.channels import channels_of, send
from pilake.workspace import Workspace


@dataclass(frozen=True)
class FailureNotice:
    workspace: Workspace
    notify: Notify

    def __call__(self, context: Context) -> None:
        task = context["ti"]
        subject = f"Pilake: {task.task_id} of {task.dag_id} failed"
        details = f"Run: {task.run_id}\n{context.get('exception') or 'Its worker stopped answering.'}"
        fields = {"pipeline": task.dag_id, "task": task.task_id, "run": task.run_id}
        for channel in channels_of(self.notify):
            try:
                send(self.workspace, self.notify, channel, subject, details, **fields)
            except PilakeError as error:
                log.error("The failure could not be reported. %s", error)
