"""Tells people that a task has failed for good."""

from dataclasses import dataclass
from email.message import EmailMessage

from airflow.sdk import Context

from pilake.errors import PilakeError
from pilake.lake.report import log
from pilake.pipeline.model import Notify
from pilake.workspace import Workspace


@dataclass(frozen=True)
class FailureNotice:
    workspace: Workspace
    notify: Notify

    def __call__(self, context: Context) -> None:
        from pilake.notices import post_webhook, send_mail

        task = context["ti"]
        subject = f"Pilake: {task.task_id} of {task.dag_id} failed"
        text = f"{subject}.\nRun: {task.run_id}\n{context.get('exception') or 'Its worker stopped answering.'}"
        message = EmailMessage()
        message.set_content(text)
        fields = {"pipeline": task.dag_id, "task": task.task_id, "run": task.run_id}
        senders = []
        if self.notify.email:
            senders.append(
                lambda: send_mail(self.workspace.connection(self.notify.smtp), self.notify.email, subject, message)
            )
        if hook := self.notify.webhook:
            senders.append(lambda: post_webhook(self.workspace.connection(hook), text, **fields))
        for send in senders:
            try:
                send()
            except PilakeError as error:
                log.error("The failure could not be reported. %s", error)
