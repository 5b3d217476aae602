"""A real MySQL and MariaDB, a local HTTP API, and a relay that cuts connections."""

import json
import os
import secrets
import shutil
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.servers import Server, server_folder
from tests.support.tools import conda_bin, free_port, listening, missing, running


@contextmanager
def mysql_server():
    """It makes its own certificates, with ca.pem in its data folder, and offers TLS."""
    daemon, port, password = conda_bin("mysql-server=9") / "mysqld", free_port(), secrets.token_hex(12)
    with server_folder() as folder:
        options = ["--no-defaults", f"--datadir={folder}/data", "--innodb-redo-log-capacity=8M", "--skip-log-bin"]
        options += ["--innodb-flush-log-at-trx-commit=0", "--innodb-flush-method=nosync", "--innodb-doublewrite=OFF"]
        options += ["--performance-schema=OFF", *(["--user=root"] if os.getuid() == 0 else [])]
        subprocess.run([daemon, *options, "--initialize-insecure"], check=True, capture_output=True)
        (folder / "init.sql").write_text(
            f"CREATE USER tester@'127.0.0.1' IDENTIFIED BY '{password}';\n"
            "GRANT ALL ON *.* TO tester@'127.0.0.1' WITH GRANT OPTION;\n"
        )
        command = [daemon, *options, "--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        command += [f"--init-file={folder}/init.sql", "--skip-name-resolve", "--default-time-zone=-03:00"]
        log = folder / "log"
        with running([*command, "--mysqlx=OFF"], log, lambda: "ready for connections" in log.read_text()) as process:
            yield Server(port, "tester", password, f"mysql://tester:{password}@127.0.0.1:{port}", folder, process)


@contextmanager
def mariadb_server(also_on=None):
    """`also_on` is the address of the test host in which it runs, for clients on other test hosts."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    daemon, install = shutil.which("mariadbd", path=path), shutil.which("mariadb-install-db", path=path)
    if not (daemon and install):
        missing("MariaDB is not installed (apt-get install mariadb-server)")
    port, password = free_port(), secrets.token_hex(12)
    addresses, client = (f"127.0.0.1,{also_on}", "%") if also_on else ("127.0.0.1", "127.0.0.1")
    with server_folder() as folder:
        options = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
        options += ["--innodb-flush-log-at-trx-commit=0", *(["--user=root"] if os.getuid() == 0 else [])]
        subprocess.run([install, *options, "--skip-test-db"], check=True, capture_output=True)
        (folder / "init.sql").write_text(
            f"CREATE USER tester@'{client}' IDENTIFIED BY '{password}';\n"
            f"GRANT ALL ON *.* TO tester@'{client}' WITH GRANT OPTION;\n"
        )
        command = [daemon, *options, f"--bind-address={addresses}", f"--port={port}", f"--socket={folder}/socket"]
        command += [f"--init-file={folder}/init.sql", "--skip-name-resolve", "--default-time-zone=-03:00"]
        with running(command, folder / "log", lambda: listening(port)) as process:
            yield Server(port, "tester", password, f"mysql://tester:{password}@127.0.0.1:{port}", folder, process)


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class Relay(socketserver.ThreadingTCPServer):
    """Passes bytes to a local server. Once `allowance` bytes have come back, it hangs up on everybody."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Relayed)
        self.target, self.port, self.allowance, self.passed = target, self.server_address[1], None, 0


class _Relayed(socketserver.BaseRequestHandler):
    def handle(self):
        relay = self.server
        with socket.create_connection(("127.0.0.1", relay.target)) as upstream, suppress(OSError):
            for end in (upstream, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.forward, args=(upstream,), daemon=True).start()
            while data := upstream.recv(1 << 16):
                room = len(data) if relay.allowance is None else max(0, relay.allowance - relay.passed)
                self.request.sendall(data[:room])
                relay.passed += len(data[:room])
                if room < len(data):
                    break
            self.request.shutdown(socket.SHUT_RDWR)
            upstream.shutdown(socket.SHUT_RDWR)

    def forward(self, upstream):
        with suppress(OSError):
            while data := self.request.recv(1 << 16):
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)


@dataclass
class Asked:
    path: str
    query: dict
    headers: dict
    body: object


@dataclass
class Answer:
    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    measured: bool = True  # False sends no Content-Length, and ends the body by hanging up


class Api(ThreadingHTTPServer):
    """`answer` is a function from an Asked to an Answer, bytes or JSON."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.asked, self.answer = self.server_address[1], [], None
        self.url = f"http://127.0.0.1:{self.port}"

    def handle_error(self, request, address):
        pass  # clients hang up on purpose here


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        parts, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_form = self.headers.get("Content-Type") == "application/x-www-form-urlencoded"
        given = dict(parse_qsl(sent.decode())) if is_form else json.loads(sent or "null")
        asked = Asked(parts.path, dict(parse_qsl(parts.query)), dict(self.headers), given)
        self.server.asked.append(asked)
        answer = self.server.answer(asked)
        answer = answer if isinstance(answer, Answer) else Answer(answer)
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        ending = {"Content-Length": len(body)} if answer.measured else {"Connection": "close"}
        for name, value in {**ending, **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass
