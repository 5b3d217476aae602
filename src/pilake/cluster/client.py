"""Calls to the master's gateway."""

import json
import os
from collections.abc import Mapping
from contextlib import closing
from typing import Any
from urllib.parse import quote, urlsplit

from pilake.cluster.roster import Worker
from pilake.errors import ConfigError, TransientError
from pilake.settings import Settings, environment
from pilake.stored import from_stored


def fetch(
    url: str, method: str = "GET", body: bytes | None = None, *, token: str = "", ca_file: str = "", timeout: float = 30
) -> tuple[int, bytes]:
    """A status and a body, straight from the server: a proxy that is set for the internet is not asked."""
    from pilake.cluster.transport import Transport  # every load imports this module, and few call the master

    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    with closing(Transport(timeout=timeout, verify=ca_file or True, environment=False)) as transport:
        reply = transport.request(method, url, data=body, headers=headers)
    return reply.status_code, reply.content


def fetch_on_master(
    url: str, method: str = "GET", body: bytes | None = None, *, token: str, ca_file: str, timeout: float
) -> tuple[int, bytes]:
    """As `fetch`, for the master's own processes, which have no memory to spare for an HTTP library."""
    import ssl
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=timeout)
    if parts.scheme == "https":
        trust = ssl.create_default_context(cafile=ca_file or None)
        connection = HTTPSConnection(parts.netloc, timeout=timeout, context=trust)
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
    try:
        with closing(connection):
            connection.request(method, parts._replace(scheme="", netloc="").geturl(), body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read()
    except (OSError, HTTPException) as error:
        raise TransientError(f"The master at {parts.netloc} does not answer: {type(error).__name__}.") from None


class RefusedError(ConfigError):
    """The master does not know this machine's key, or this invitation."""


class MasterClient:
    def __init__(self, settings: Mapping[str, str], timeout: float = 30, *, on_master: bool = False) -> None:
        typed = Settings(settings)
        self.url = typed.required(Settings.gateway_url).rstrip("/")
        self._key, self._ca_file = typed.cluster_key, typed.ca_file
        self._timeout, self._on_master = timeout, on_master

    def call(self, method: str, path: str, body: bytes | None = None) -> bytes:
        # Unless its dots are escaped, requests resolves `..` in a path, which then names some other route.
        url = self.url + quote(path).replace(".", "%2E")
        send = fetch_on_master if self._on_master else fetch
        status, content = send(url, method, body, token=self._key, ca_file=self._ca_file, timeout=self._timeout)
        if status == 200:
            return content
        said = content[:300].decode(errors="replace").strip()
        kind = TransientError if status >= 500 else RefusedError if status == 401 else ConfigError
        raise kind(said if status == 409 else f"The master said: {said}")

    def ask(self, path: str) -> Any:
        return json.loads(self.call("GET", path))

    def tell(self, path: str, value: Any) -> Any:
        return json.loads(self.call("PUT", path, json.dumps(value).encode()))

    def code(self, version: str) -> bytes:
        return self.call("GET", f"/code/{version}")

    def workers(self) -> list[Worker]:
        return [from_stored(Worker, row) for row in self.ask("/workers")]

    def worker(self, name: str) -> Worker | None:
        return next((worker for worker in self.workers() if worker.name == name), None)

    def forget(self, name: str) -> Any:
        return json.loads(self.call("DELETE", f"/workers/{name}"))

    def set_drained(self, name: str, drained: bool) -> None:
        self.tell(f"/workers/{name}/drained", drained)


def local_workers() -> list[Worker] | None:
    """The workers, for a process in the master's Airflow container. Anywhere else it gives None."""
    if environment.worker or not environment.gateway_url:
        return None
    return MasterClient(os.environ, timeout=3, on_master=True).workers()
