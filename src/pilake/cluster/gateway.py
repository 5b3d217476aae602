"""The master's door for workers and laptops.

Workers join, fetch code, report that they are alive and hand in task logs. Laptops deploy code and start runs.
It loads no library that Airflow has not, so it adds little to the master's memory, and it works with any S3 server.
"""

import json
import re
import secrets
import shutil
import ssl
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pilake
from pilake.cluster import code, deployment, logs
from pilake.cluster.access import Access, Caller
from pilake.cluster.code import Shelf
from pilake.cluster.roster import Roster
from pilake.cluster.runs import Runs
from pilake.errors import ConfigError, PilakeError
from pilake.settings import Settings

IMAGE_FILE = "image.tar.gz"
PARSED_FILE = "parsed.json"  # the code that Airflow has read last, and its import errors
_WORKERS = {"master", "worker", "shared"}
_OPERATORS = {"master", "laptop"}
_MEMBERS = _WORKERS | _OPERATORS
# Each has the method, the path, the name of the `_Request` method that answers (less its underscore), and who may call.
_ROUTES = [
    ("GET", r"/image", "image", _WORKERS | {"invited"}),
    ("GET", r"/settings", "status", _MEMBERS | {"invited"}),  # where every release's join command asks for the version
    ("PUT", r"/members", "enrol", {"invited", "worker", "shared"}),
    ("GET", r"/status", "status", _MEMBERS),
    ("GET", r"/code/(\w+)", "code", _WORKERS),
    ("GET", r"/workers", "workers", _MEMBERS),
    ("GET", r"/laptops", "laptops", _MEMBERS),
    ("PUT", r"/workers/([\w-]+)", "heartbeat", _WORKERS),
    ("PUT", r"/workers/([\w-]+)/drained", "drain", _MEMBERS),
    ("DELETE", r"/workers/([\w-]+)", "forget", _OPERATORS | {"worker"}),
    ("PUT", r"/logs/(\d{1,15})/(.+)", "log", _WORKERS),
    ("PUT", r"/accounts", "sync_accounts", {"master"}),
    ("PUT", r"/readers", "limit_readers", _OPERATORS),
    ("PUT", r"/code/(\w+)", "deploy", _OPERATORS),
    ("GET", r"/deployment", "deployment", _OPERATORS),
    ("PUT", r"/runs/([^/]+)", "start_run", _OPERATORS),
    ("PUT", r"/runs/([^/]+)/progress", "progress", _OPERATORS),
]
_REFUSED = (
    b"The key is wrong or has been ended, or the invitation has expired. Run `pilake master invite` on the master, "
    b"with --laptop for a laptop.\n"
)


class Gateway(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(
        self,
        address: tuple[str, int],
        shared: Path,
        key: str,
        *,
        tls: ssl.SSLContext | None = None,
        settings: Mapping[str, str] | None = None,
        token: Callable[[str], str] = str,
    ) -> None:
        """`key` is the master's own, `settings` are those of its Airflow, and `token` logs a name in to that."""
        super().__init__(address, _Request)
        self.shared, self.typed = shared, Settings(settings or {})
        self.roster = Roster(shared / "workers.json")
        self.access = Access(shared, key, self.roster, settings or {})
        self.runs = Runs(shared, settings or {}, token)
        self.boot = secrets.token_hex(4)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a worker that is switched off in mid-request is normal
            super().handle_error(request, client_address)


class _Request(BaseHTTPRequestHandler):
    server: Gateway
    caller: Caller
    timeout = 60

    def handle_any(self) -> None:
        if self.path == "/authority" and self.server.typed.ca_file:  # It is public, as every certificate is.
            return self._send(200, Path(self.server.typed.ca_file).read_bytes())
        caller, path = self._identify()
        if caller is None:
            return self._send(401, _REFUSED)
        self.caller = caller
        for method, pattern, name, roles in _ROUTES:
            if method == self.command and (match := re.fullmatch(pattern, path)):
                if caller.role not in roles:
                    return self._send(403, b"This machine's key does not allow that. Run it on the master.")
                return self._send(*self._answer(name, *map(unquote, match.groups())))
        return self._send(404, b"The master does not have that.")

    def _answer(self, name: str, *arguments: str) -> tuple[int, bytes]:
        try:
            answer = getattr(self, f"_{name}")(*arguments)
        except PilakeError as error:
            return 409 if isinstance(error, ConfigError) else 503, str(error).encode()
        except FileNotFoundError:
            return 404, b"The master does not have that."
        except (ValueError, KeyError, TypeError, AttributeError):
            return 400, b"The request is malformed."
        except OSError as error:
            return 503, f"The master's disk failed: {error.strerror}.".encode()
        return 200, answer if isinstance(answer, bytes) else json.dumps(answer).encode()

    do_GET = do_PUT = do_DELETE = handle_any

    def log_message(self, format: str, *args: Any) -> None:
        """A path can hold an invitation, and a line for each heartbeat would wear the disk."""

    def _identify(self) -> tuple[Caller | None, str]:
        """Who is calling, and the path without any invitation."""
        if invited := re.fullmatch(r"/join/(\w+)(/image|/settings|/members)", self.path):
            return self.server.access.with_invitation(invited[1]), invited[2]
        return self.server.access.with_key(self.headers.get("Authorization", "").removeprefix("Bearer ")), self.path

    def _send(self, status: int, content: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/octet-stream" if status == 200 else "text/plain")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _body(self, limit: int = logs.CHUNK) -> bytes:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 <= length <= limit:
            raise ValueError("too long")
        return self.rfile.read(length)

    def _image(self) -> bytes:
        return (self.server.shared / IMAGE_FILE).read_bytes()

    def _enrol(self) -> dict[str, Any]:
        settings = self.server.access.enrol(self.caller, json.loads(self._body()))
        authority = self.server.typed.s3_ca_file
        return {"settings": settings, "s3_authority": authority and Path(authority).read_text()}

    def _status(self) -> dict[str, Any]:
        return {
            "version": pilake.__version__,
            "time": time.time(),
            "boot": self.server.boot,
            "code": Shelf(self.server.shared).current(),
            "free": shutil.disk_usage(self.server.shared).free,
        }

    def _code(self, version: str) -> bytes:
        return Shelf(self.server.shared).get(version)

    def _workers(self) -> list[dict[str, Any]]:
        """A PC's id lets it take its place back, so no other machine is told it."""
        hidden = {} if self.caller.role == "master" else {"id": ""}
        return [asdict(worker) | hidden for worker in self.server.roster.workers()]

    def _laptops(self) -> list[str]:
        return sorted(member.name for member in self.server.access.members.all() if member.kind == "laptop")

    def _heartbeat(self, name: str) -> dict[str, Any]:
        report = json.loads(self._body())
        with self.server.access.speaking_as(self.caller, name):
            worker = self.server.roster.hear(name, report, self.client_address[0])
        return {**self._status(), "drained": worker.drained, "requests": self.server.roster.requests_for(worker)}

    def _drain(self, name: str) -> None:
        self.server.roster.set_drained(name, json.loads(self._body()) is True)

    def _forget(self, name: str) -> dict[str, Any]:
        return self.server.access.forget(self.caller, name)

    def _log(self, offset: str, name: str) -> int:
        return logs.store(self.server.shared / "logs", name, int(offset), self._body())

    def _sync_accounts(self) -> None:
        self.server.access.sync_accounts()

    def _limit_readers(self) -> None:
        if minio := self.server.access.accounts.minio:
            minio.set_reader_policy(json.loads(self._body()))

    def _deploy(self, version: str) -> None:
        packed = self._body(code.MAX_BYTES + logs.CHUNK)
        if code.version_of(packed) != version:
            raise ConfigError("The code arrived damaged, and nothing was deployed.", "Deploy again.")
        deployment.publish(self.server.shared, packed, self.caller.name)

    def _deployment(self) -> dict[str, Any]:
        report = self.server.shared / PARSED_FILE
        return {**self._status(), "parsed": json.loads(report.read_bytes()) if report.exists() else {}}

    def _start_run(self, dag: str) -> dict[str, Any]:
        return self.server.runs.start(self.caller.name or "master", dag, json.loads(self._body()))

    def _progress(self, dag: str) -> dict[str, Any]:
        asked = json.loads(self._body())
        return self.server.runs.progress(self.caller.name or "master", dag, asked["run"], asked["read"])
