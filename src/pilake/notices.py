"""Messages to people, by mail or webhook. The master sends some of them, so no data library is used."""

import smtplib
import ssl
from base64 import b64encode
from contextlib import closing
from email.message import EmailMessage
from email.utils import formatdate
from typing import Any

from pilake.connections import Connection
from pilake.errors import ConfigError, TransientError

TIMEOUT = 30


def send_mail(server: Connection, recipients: list[str], subject: str, message: EmailMessage) -> None:
    """The connection's extras are those of Airflow's SMTP provider: from_email, disable_ssl and disable_tls."""
    message["Subject"] = " ".join(subject.split())
    message["From"] = server.extra.get("from_email") or (server.login if "@" in server.login else "pilake@localhost")
    message["To"] = ", ".join(recipients)
    message["Date"] = formatdate()
    port = server.port or 587
    implicit_tls = port == 465 and not _flag(server, "disable_ssl")
    context = ssl.create_default_context()
    try:
        with (
            smtplib.SMTP_SSL(server.host, port, timeout=TIMEOUT, context=context)
            if implicit_tls
            else smtplib.SMTP(server.host, port, timeout=TIMEOUT)
        ) as smtp:
            if not implicit_tls and not _flag(server, "disable_tls"):
                smtp.starttls(context=context)
            if server.login:
                smtp.login(server.login, server.password)
            smtp.send_message(message)
    except smtplib.SMTPAuthenticationError:
        raise ConfigError(f"The mail server of connection '{server.id}' refused the login.") from None
    except smtplib.SMTPNotSupportedError:
        raise ConfigError(
            f"The mail server of connection '{server.id}' does not offer TLS or a login.",
            "For a server with no TLS, add disable_tls=true to the connection.",
        ) from None
    except OSError as error:
        raise TransientError(f"Mail through connection '{server.id}' failed: {type(error).__name__}.") from None


def post_webhook(hook: Connection, text: str, **fields: Any) -> None:
    """POST JSON. The message is in `text`, which Slack and Mattermost read, and in `content`, which Discord reads."""
    scheme, _, host = hook.host.rpartition("://")
    path = hook.schema
    if path in ("http", "https"):  # Airflow's form keeps the scheme in this field
        scheme, path = scheme or path, ""
    url = f"{scheme or ('https' if hook.type == 'https' else 'http')}://{host}{f':{hook.port}' if hook.port else ''}"
    headers = {}
    if hook.password:
        basic = f"Basic {b64encode(f'{hook.login}:{hook.password}'.encode()).decode()}"
        headers["Authorization"] = basic if hook.login else f"Bearer {hook.password}"
    from pilake.webhook import Webhook  # parsing a DAG imports this module, and sends nothing

    message = {"text": text, "content": text[:2000], **fields}
    with closing(Webhook(f"The webhook of connection '{hook.id}'", TIMEOUT)) as webhook:
        webhook.send("POST", f"{url}/{path}" if path else url, json=message, headers=headers)


def _flag(connection: Connection, name: str) -> bool:
    return str(connection.extra.get(name, "")).lower() in ("true", "1", "yes")
