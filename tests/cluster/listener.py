"""A server that keeps the notices and pings that it gets, and also plays Airflow's report of its health."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Listener(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
        self._answer(b"")

    def do_GET(self):
        if self.path.endswith("/monitor/health"):
            self._answer(json.dumps({"scheduler": {"status": self.server.health}}).encode(), 200)
        else:
            self.server.pings.append(self.path)
            self._answer(b"")

    def _answer(self, body, status=None):
        self.send_response(status or self.server.status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def listener(address):
    server = ThreadingHTTPServer((address, 0), _Listener)
    server.notices, server.pings, server.status, server.health = [], [], 200, "healthy"
    server.url = f"http://{address}:{server.server_port}"
    return server


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
