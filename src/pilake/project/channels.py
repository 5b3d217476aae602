"""The ways in which a pipeline's `notify` reaches people. Parsing a DAG imports this module."""

from email.message import EmailMessage

from pilake.notices import post_webhook, send_mail
from pilake.pipeline.model import Notify
from pilake.workspace import Workspace


def channels_of(notify: Notify) -> list[str]:
    return [name for name, wanted in (("email", notify.email), ("webhook", notify.webhook)) if wanted]


def send(workspace: Workspace, notify: Notify, channel: str, subject: str, details: str, **fields: object) -> None:
    """`fields` are added to a webhook's JSON."""
    text = f"{subject}.\n{details}"
    if channel == "email":
        message = EmailMessage()
        message.set_content(text)
        send_mail(workspace.connection(notify.smtp), notify.email, subject, message)
    elif notify.webhook:
        post_webhook(workspace.connection(notify.webhook), text, **fields)
