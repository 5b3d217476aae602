"""Takes secrets out of text that is about to be logged or shown."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote, quote_plus

from pilake.connections import parse_connection
from pilake.errors import PilakeError
from pilake.workspace import Workspace

_SECRET_NAME = re.compile(r"(?i)pass(word|wd|phrase)|secret|token|credential|(^|_)key($|_)|apikey")
_URL_LOGIN = re.compile(r"(?<=://)[^\s/]+(?=@)")
_URL_VALUE = re.compile(r"([?&][\w.%\[\]-]+=)[^\s&'\")]+")
_SHORTEST_SECRET = 4  # Hiding a shorter value, such as `1`, would only garble the message.


def is_secret_name(name: str) -> bool:
    """Whether a setting's name marks its value as secret."""
    return bool(_SECRET_NAME.search(name.replace(".", "_")))


def secrets_of(workspace: Workspace | None) -> set[str]:
    """The settings whose names mark them as secret, and the credentials of every connection that is known here."""
    settings = [*(workspace.dotenv.items() if workspace else ()), *os.environ.items()]
    found = {value for name, value in settings if is_secret_name(name)}
    connections = list(workspace.looked_up.values()) if workspace else []
    for name, value in settings:
        if name.startswith("AIRFLOW_CONN_"):
            found.add(value)
            with suppress(PilakeError):
                connections.append(parse_connection(name, value))
    for connection in connections:
        found.update([connection.password, *_texts(connection.extra)])
    return found


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def without_secrets(text: str, secrets: set[str]) -> str:
    usable = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
    spellings = {form for one in usable for form in (one, repr(one)[1:-1], quote(one, safe=""), quote_plus(one))}
    for secret in sorted(spellings, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _URL_VALUE.sub(r"\1***", _URL_LOGIN.sub("***", text))
