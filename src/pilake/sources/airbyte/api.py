"""An Airbyte server's HTTP API.

The official SDK is not used: it drops the settings of connectors that it does not know, and cannot tell a refused
login from an outage.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import requests

from pilake.connections import Connection
from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.http_client import TRANSIENT_STATUSES, Fault, HttpClient, json_of

PUBLIC = "/api/public/v1"
PAGE = 100
# Creating a connection discovers the source's streams inside the request.
TIMEOUT = (10, 900)


class AlreadyRunning(TransientError):
    """The connection has a job under way."""


class StateConflict(TransientError):
    """The server would not do it now. It gives the same answer for a passing cause and a lasting one."""


class Api(HttpClient):
    def __init__(self, connection: Connection, redact: Callable[[str], str]) -> None:
        if not connection.host:
            raise ConfigError(f"Connection '{connection.id}' has no host.", "Set it to the Airbyte server's URL.")
        super().__init__(timeout=TIMEOUT, cookies=False)
        self.session.headers["Connection"] = "close"  # a proxy may drop one that lies idle between two polls
        parts = urlsplit(connection.host if "://" in connection.host else f"http://{connection.host}")
        port = f":{connection.port}" if connection.port and not parts.port else ""
        self.url = f"{parts.scheme}://{parts.netloc}{port}{parts.path.rstrip('/').removesuffix(PUBLIC)}"
        self.name = f"The Airbyte server '{connection.id}'"
        self._connection = connection
        self._redact = redact
        self._token = ""
        self._renew_at = 0.0

    def refuse_loopback(self) -> None:
        """A worker is a container, in which `localhost` is the container itself."""
        if re.fullmatch(r"localhost|127(\.\d+){3}|::1", host := urlsplit(self.url).hostname or ""):
            raise ConfigError(
                f"{self.name} is at {host}, which on a worker is the worker's own container.",
                "Set the connection's host to the PC's address on your network.",
            )

    def wait_until_up(self, seconds: float) -> None:
        deadline, pause = time.monotonic() + seconds, 0.2
        while time.monotonic() < deadline:
            with suppress(TransientError):
                if self._send("GET", f"{PUBLIC}/health").status_code == 200:
                    return
            time.sleep(pause := min(pause * 1.5, 5))

    def call(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        return self._authorised(method, PUBLIC + path, json=body, params=params)

    def find(self, kind: str, workspace_id: str, name: str) -> dict[str, Any] | None:
        """The source, destination or connection of this name. The API has no filter for names."""
        return next(
            (item for item in self.listing(f"/{kind}", workspaceIds=workspace_id) if item["name"] == name), None
        )

    def listing(self, path: str, **params: Any) -> Iterator[dict[str, Any]]:
        """Pages by offset: `next` is set on the last page too, and may name a host that we cannot reach."""
        offset = 0
        while True:
            page = self.call("GET", path, limit=PAGE, offset=offset, **params).get("data") or []
            yield from page
            if len(page) < PAGE:
                return
            offset += PAGE

    def failures(self, job_id: int) -> list[dict[str, Any]]:
        """Why a job's last attempt failed. Only the internal API tells, and a server may not expose it."""
        for attempt in reversed(self._attempts(job_id)):
            if summary := attempt.get("attempt", attempt).get("failureSummary"):
                return list(summary.get("failures") or [])
        return []

    def attempts(self, job_id: int) -> int:
        return len(self._attempts(job_id))

    def reset_streams(self, connection_id: str, names: list[str]) -> int:
        """Start a job that clears only these streams, which the public API cannot do. Gives the job's id."""
        connection = self._authorised("POST", "/api/v1/connections/get", json={"connectionId": connection_id})
        # The server matches namespaces exactly, so they are taken from its own catalog.
        streams = [
            {"streamName": item["stream"]["name"], "streamNamespace": item["stream"].get("namespace")}
            for item in connection["syncCatalog"]["streams"]
            if item["stream"]["name"] in names
        ]
        if not streams:  # An empty list would clear them all.
            raise ConfigError(f"{self.name} does not sync {', '.join(names)}.", "Check the names in `streams`.")
        body = {"connectionId": connection_id, "streams": streams}
        return int(self._authorised("POST", "/api/v1/connections/reset/stream", json=body)["job"]["id"])

    def _attempts(self, job_id: int) -> list[dict[str, Any]]:
        with suppress(PilakeError):
            return list(self._authorised("POST", "/api/v1/jobs/get", json={"id": job_id}).get("attempts") or [])
        return []

    def _authorised(self, method: str, path: str, **options: Any) -> Any:
        reply = self._send(method, path, headers=self._headers(), **options)
        if reply.status_code == 401 and self._token:  # a server that restarted has forgotten its tokens
            self._renew_at = 0.0
            reply = self._send(method, path, headers=self._headers(), **options)
        return self._content(reply, f"{method} {path}")

    def _headers(self) -> dict[str, str]:
        if not self._connection.login:
            return {}
        if time.monotonic() >= self._renew_at:
            asked = time.monotonic()
            credentials = {"client_id": self._connection.login, "client_secret": self._connection.password}
            reply = self._send("POST", f"{PUBLIC}/applications/token", json=credentials)
            if reply.status_code in (400, 401, 403):
                raise self._refused()
            grant = self._content(reply, "the request for a token")
            self._token = grant["access_token"]
            self._renew_at = asked + float(grant.get("expires_in") or 180) / 2
        return {"Authorization": f"Bearer {self._token}"}

    def _send(self, method: str, path: str, **options: Any) -> requests.Response:
        return self.request(method, self.url + path, **options)

    def failure(self, fault: Fault, error: Exception, url: str) -> Exception:
        return TransientError(
            f"{self.name} did not answer ({type(error).__name__}).",
            "Check that it is up, or add `start_server: true` if abctl installed it on the worker.",
        )

    def _content(self, reply: requests.Response, request: str) -> Any:
        content = json_of(reply)
        if reply.status_code == 204 or (reply.status_code == 200 and content is not None):
            return content
        if reply.status_code in (401, 403):
            raise self._refused()
        problem = content if isinstance(content, dict) else {}
        data = problem.get("data")
        told = [problem.get("title"), problem.get("detail"), data.get("message") if isinstance(data, dict) else None]
        reason = self._redact(": ".join(str(text) for text in told if text))[:1000] or "no reason given"
        message = f"{self.name} answered {request} with {reply.status_code}: {reason}"
        if reply.status_code == 409 and problem.get("title") == "try-again-later":
            raise AlreadyRunning(message)
        if reply.status_code == 409:
            raise StateConflict(message)
        if reply.status_code in TRANSIENT_STATUSES:
            raise TransientError(message)
        raise ConfigError(message, f"Check this table's settings, and the host of connection '{self._connection.id}'.")

    def _refused(self) -> ConfigError:
        return ConfigError(
            f"{self.name} refused the login.",
            "The connection's login and password are the client id and secret that `abctl local credentials` prints.",
        )
