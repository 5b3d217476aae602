"""Airflow's Trigger button, and a web API whose answers can be held back, so that a fault falls in mid-load."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support.tools import wait_for

ROWS, PAGE = 3000, 500
EXPECTED = [{"n": ROWS, "ids": ROWS, "total": ROWS * (ROWS + 1) // 2}]


def trigger_in_browser(cluster, page, dag):
    """Log in, and start a DAG's first run as a person does. Gives the run's id."""
    page.goto(f"http://127.0.0.1:{cluster.master.forward(8080)}/dags/{dag}")
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill(cluster.settings["PILAKE_MASTER_ADMIN_PASSWORD"])
    page.locator("button[type=submit]").click()
    page.get_by_role("button", name="Trigger").first.click()
    page.get_by_role("dialog").get_by_role("button", name="Trigger").click()
    (run,) = wait_for(lambda: cluster.airflow.runs(dag), "the run", every=1)
    return run["dag_run_id"]


def in_database(cluster, sql):
    """Run SQL in Airflow's database, and give the result as text."""
    psql = ("psql", "--username=postgres", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1")
    return cluster.in_master("postgres", *psql, input=sql).stdout.strip()


class SlowApi(ThreadingHTTPServer):
    """Serves ids 1 to ROWS. A request for the second half sets `reached`, and waits for `release`."""

    def __init__(self, address):
        super().__init__((address, 0), _Page)
        self.reached, self.release = threading.Event(), threading.Event()
        self.url = f"http://{address}:{self.server_port}/rows"

    def handle_error(self, request, client_address):
        """Its clients are killed."""

    def pipeline(self, name, worker=""):
        return f"""
{f"worker: {worker}" if worker else ""}
retry_delay: 1s
bronze:
  {name}:
    source: http
    url: {self.url}
    paging: page
    request_timeout: 15m
    mode: incremental
    cursor: id
    key: [id]
silver:
  {name}:
    sql: SELECT count(*) AS n, count(DISTINCT id) AS ids, CAST(sum(id) AS BIGINT) AS total FROM bronze_all.{name}
"""


class _Page(BaseHTTPRequestHandler):
    def do_GET(self):
        first = (int(parse_qs(urlsplit(self.path).query)["page"][0]) - 1) * PAGE + 1
        if first > ROWS // 2:
            self.server.reached.set()
            self.server.release.wait(900)
        body = json.dumps([{"id": n} for n in range(first, min(first + PAGE, ROWS + 1))]).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def slow_api(host):
    with host.inside():
        server = SlowApi(host.address)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield server
    finally:
        server.release.set()
        server.shutdown()
        server.server_close()
