import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import pilake
from pilake.cluster import waiting
from pilake.cluster.roster import Worker
from pilake.cluster.waiting import Queued, Waiting, parse_mac
from pilake.errors import ConfigError
from pilake.workspace import Workspace


def worker(name, **fields):
    return Worker(**{"name": name, "id": name, "version": pilake.__version__, "mac": name, **fields})


@pytest.fixture
def woken(monkeypatch):
    """Who would be woken. The packet itself is seen in test_outages.py, on a network of its own."""
    macs = []
    monkeypatch.setattr(waiting, "wake", lambda mac, broadcast: macs.append(mac))
    return macs


@pytest.mark.parametrize(
    ("queue", "workers", "expected"),
    [
        ("default", [worker("a"), worker("b", mac="")], ["a"]),
        ("default", [worker("a"), worker("b", silent=1)], []),
        ("default", [worker("a"), worker("b", silent=1, drained=True)], ["a"]),
        ("default", [worker("a", drained=True), worker("b", outdated=True)], []),
        ("a", [worker("a"), worker("b", silent=1), worker("c")], ["a"]),
    ],
)
def test_a_worker_is_woken_only_for_work_that_nobody_else_takes(project, woken, queue, workers, expected):
    Waiting(Workspace(project.root)).attend([Queued("shop", queue, 1)], workers)
    assert woken == expected


def test_a_long_wait_sends_one_notice_a_day(project, woken):
    posts, now = [], [0]

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        hook = f"http://127.0.0.1:{server.server_port}/hook"
        project.settings({"PILAKE_WAIT_NOTICE_WEBHOOK": "chat", "AIRFLOW_CONN_CHAT": hook})
        watch, counts = Waiting(Workspace(project.root), lambda: now[0]), []
        for now[0] in (30, 3599, 3600, 7200, 3600 + 86400):
            watch.attend([Queued("shop", "default", now[0])], [worker("desk")])
            counts.append(len(posts))
        server.shutdown()
    assert counts == [0, 0, 1, 1, 2]
    assert "60 minutes: shop" in posts[0]["text"] and "desk is off" in posts[0]["text"]


def test_a_mac_address_is_taken_as_any_system_prints_it():
    assert {parse_mac(text) for text in ("1C-69-7A-0B-22-9F", "1c69.7a0b.229f ")} == {"1c:69:7a:0b:22:9f"}
    with pytest.raises(ConfigError, match="six pairs"):
        parse_mac("1c:69:7a")
