"""The `run` that a job's function may ask for.

A job has a process of its own, which cannot reach Airflow's connections. So it asks the task's process for each one,
over loopback and with a token that only those two know.
"""

import hmac
import json
import secrets
import socket
import socketserver
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from types import SimpleNamespace
from typing import Any

from pilake.connections import Connection
from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.workspace import Workspace

PARAMETER = "run"
IDENTIFIER_FUNCTIONS = ("pseudonym", "mask_cpf", "normalize_cpf", "is_valid_cpf")  # A Python job finds them on `run`.
_MOMENTS = ("logical_date", "data_interval_start", "data_interval_end")


class JobRun:
    """The run's dates and parameters, and the workspace's connections. It is made from what `offered_run` gives."""

    ds: str
    ds_nodash: str
    ts: str
    logical_date: datetime
    data_interval_start: datetime
    data_interval_end: datetime
    params: dict[str, Any]

    def __init__(self, offer: Mapping[str, Any]) -> None:
        self._port, self._token = offer["port"], offer["token"]
        self._values = {
            name: datetime.fromisoformat(value) if name in _MOMENTS else value for name, value in offer["facts"].items()
        }
        vars(self).update(self._values)

    def connection(self, id: str) -> Connection:
        """The connection of this id, from Airflow, the environment or `.env`."""
        with socket.create_connection(("127.0.0.1", self._port)) as task, task.makefile("rb") as replies:
            task.sendall(f"{self._token}\n{json.dumps(str(id))}\n".encode())
            reply = json.load(replies)
        if "error" in reply:
            raise (TransientError if reply["retryable"] else ConfigError)(reply["error"])
        return Connection(**reply["connection"])

    def __repr__(self) -> str:
        return f"run({', '.join(f'{name}={value!r}' for name, value in self._values.items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A function that is sent to an executor takes the values along. That machine may not have Pilake."""
        return SimpleNamespace, (), self._values


@contextmanager
def offered_run(workspace: Workspace, facts: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Answer a job's requests during the block. What this gives is JSON, and holds a token that must stay private."""
    token = secrets.token_hex(32)

    class Request(socketserver.StreamRequestHandler):
        timeout = 10

        def handle(self) -> None:
            if hmac.compare_digest(self.rfile.readline(100).strip(), token.encode()):
                self.wfile.write(json.dumps(_reply(workspace, json.loads(self.rfile.readline()))).encode())

    with socketserver.TCPServer(("127.0.0.1", 0), Request) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield {"facts": dict(facts), "port": server.server_address[1], "token": token}
        finally:
            server.shutdown()


def _reply(workspace: Workspace, conn_id: str) -> dict[str, Any]:
    try:
        return {"connection": asdict(workspace.connection(conn_id))}
    except PilakeError as error:
        return {"error": str(error), "retryable": error.retryable}
    except Exception as error:  # Its message may quote the secret that could not be read.
        return {"error": f"Looking up the connection '{conn_id}' failed: {type(error).__name__}.", "retryable": True}
