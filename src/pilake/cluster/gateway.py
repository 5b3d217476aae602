"""The master's door for workers: they join, fetch code, report that they are alive and hand in task logs.

It needs only the standard library, so it adds little to the master's memory, and it works with any S3 server.
"""

import hmac
import json
import re
import secrets
import shutil
import ssl
import sys
import time
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pilake
from pilake.cluster import invitations, logs
from pilake.cluster.code import Shelf
from pilake.cluster.roster import Roster
from pilake.errors import ConfigError

IMAGE_FILE = "image.tar.gz"
PARSED_FILE = "parsed.json"  # the code that Airflow has read last, and its import errors
SETTINGS_FILE = "worker-settings.json"
_ROUTES = [
    ("GET", r"/image", "image"),
    ("GET", r"/settings", "settings"),
    ("GET", r"/status", "status"),
    ("GET", r"/code/(\w+)", "code"),
    ("GET", r"/workers", "workers"),
    ("PUT", r"/workers/([\w-]+)", "heartbeat"),
    ("PUT", r"/workers/([\w-]+)/drained", "drain"),
    ("DELETE", r"/workers/([\w-]+)", "forget"),
    ("PUT", r"/logs/(\d{1,15})/(.+)", "log"),
]


class Gateway(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, address: tuple[str, int], shared: Path, key: str, *, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(address, _Request)
        self.shared, self.key = shared, key
        self.roster = Roster(shared / "workers.json")
        self.boot = secrets.token_hex(4)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a worker that is switched off in mid-request is normal
            super().handle_error(request, client_address)


class _Request(BaseHTTPRequestHandler):
    server: Gateway
    timeout = 60

    def handle_any(self) -> None:
        path = self._admitted_path()
        if path is None:
            return self._send(401, b"The key is wrong, or the invitation has expired. Run `pilake master invite`.\n")
        for method, pattern, name in _ROUTES:
            if method == self.command and (match := re.fullmatch(pattern, path)):
                try:
                    answer = getattr(self, f"_{name}")(*map(unquote, match.groups()))
                except ConfigError as error:
                    return self._send(409, str(error).encode())
                except FileNotFoundError:
                    break
                except (ValueError, KeyError, TypeError):
                    return self._send(400, b"The request is malformed.")
                except OSError as error:
                    return self._send(503, f"The master's disk failed: {error.strerror}.".encode())
                return self._send(200, answer if isinstance(answer, bytes) else json.dumps(answer).encode())
        return self._send(404, b"The master does not have that.")

    do_GET = do_PUT = do_DELETE = handle_any

    def log_message(self, format: str, *args: Any) -> None:
        """A path can hold an invitation, and a line for each heartbeat would wear the disk."""

    def _admitted_path(self) -> str | None:
        if invited := re.fullmatch(r"/join/(\w+)(/image|/settings)", self.path):
            return invited[2] if invitations.is_valid(self.server.key, invited[1]) else None
        given = self.headers.get("Authorization", "").encode()
        return self.path if hmac.compare_digest(given, f"Bearer {self.server.key}".encode()) else None

    def _send(self, status: int, content: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/octet-stream" if status == 200 else "text/plain")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _body(self) -> bytes:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 <= length <= logs.CHUNK:
            raise ValueError("too long")
        return self.rfile.read(length)

    def _image(self) -> bytes:
        return (self.server.shared / IMAGE_FILE).read_bytes()

    def _settings(self) -> dict[str, Any]:
        return {**self._status(), "settings": json.loads((self.server.shared / SETTINGS_FILE).read_bytes())}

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
        return [asdict(worker) for worker in self.server.roster.workers()]

    def _heartbeat(self, name: str) -> dict[str, Any]:
        worker = self.server.roster.hear(name, json.loads(self._body()), self.client_address[0])
        return {**self._status(), "drained": worker.drained, "requests": self.server.roster.requests_for(worker)}

    def _drain(self, name: str) -> None:
        self.server.roster.set_drained(name, json.loads(self._body()) is True)

    def _forget(self, name: str) -> None:
        self.server.roster.forget(name)

    def _log(self, offset: str, name: str) -> int:
        return logs.store(self.server.shared / "logs", name, int(offset), self._body())
