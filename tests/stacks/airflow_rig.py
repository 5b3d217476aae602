"""Real Airflow on loopback, with Celery workers whose stacks run on one Docker engine."""

import json
import os
import secrets
import sys
import threading
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg
import requests

from tests.support.servers import answers
from tests.support.tools import free_port, running, wait_for

AIRFLOW = Path(sys.executable).with_name("airflow")


class Site(ThreadingHTTPServer):
    """What the tables read. A request for /NAME is answered once the test has called `answer(NAME)`."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Page)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.asked, self.statuses = defaultdict(int), {}
        self.changed = threading.Condition()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, name, status=200):
        with self.changed:
            self.statuses[name] = status
            self.changed.notify_all()

    def handle_error(self, *_):
        pass  # a task that was killed has hung up


class _Page(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        with self.server.changed:
            self.server.asked[name] += 1
            self.server.changed.wait_for(lambda: name in self.server.statuses, 900)
        self.send_response(self.server.statuses.get(name, 500))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(b'[{"n": 1}]')

    def log_message(self, *_):
        pass


class Airflow(ExitStack):
    def __init__(self, project, host, postgres, redis):
        super().__init__()
        self.project, self.home, self.redis_url = project, project.root / "airflow", redis.url
        self.home.mkdir()
        database, port = f"airflow_{secrets.token_hex(4)}", free_port()
        with psycopg.connect(postgres.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {database}")
        self.database = f"{postgres.url.rpartition('/')[0]}/{database}"
        self.url = f"http://127.0.0.1:{port}"
        options = {
            "CORE__EXECUTOR": "CeleryExecutor",
            "CORE__DAGS_FOLDER": project.root / "dags",
            "CORE__LOAD_EXAMPLES": False,
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": False,
            "CORE__DAGBAG_IMPORT_TIMEOUT": 300,
            "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": True,
            "DATABASE__SQL_ALCHEMY_CONN": self.database.replace("postgresql:", "postgresql+psycopg:"),
            "API__HOST": "127.0.0.1",
            "API__PORT": port,
            "API_AUTH__JWT_SECRET": secrets.token_hex(32),
            "CELERY__BROKER_URL": redis.url,
            "CELERY__RESULT_BACKEND": redis.url,
            "CELERY__SYNC_PARALLELISM": 1,
            "CELERY__OPERATION_TIMEOUT": 60,
            "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": 300,
            "SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": 120,
            "SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": 2,
            "WORKERS__EXECUTION_API_TIMEOUT": 60,
            "WORKERS__MIN_HEARTBEAT_INTERVAL": 3,
        }
        self.env = {**os.environ, **host.env, "AIRFLOW_HOME": str(self.home), "C_FORCE_ROOT": "1"}
        self.env |= {f"AIRFLOW__{name}": str(value) for name, value in options.items()}
        self.env["PATH"] = f"{AIRFLOW.parent}{os.pathsep}{os.environ['PATH']}"

    def serve(self, name, *command, **env):
        log = self.home / f"{name}.log"
        return self.enter_context(running(command, log, env={**self.env, **env}, cwd=self.project.root))

    def start_master(self):
        assert self.serve("migrate", AIRFLOW, "db", "migrate").wait() == 0, (self.home / "migrate.log").read_text()
        self.serve("api", AIRFLOW, "api-server")
        self.serve("scheduler", AIRFLOW, "scheduler", "--skip-serve-logs")
        assert self.serve("parse", AIRFLOW, "dags", "reserialize").wait() == 0
        wait_for(lambda: answers(f"{self.url}/api/v2/monitor/health"), "Airflow's API", 300, every=1)
        self.token = requests.get(f"{self.url}/auth/token").json()["access_token"]
        assert self.api("GET", "importErrors")["import_errors"] == []

    def start_worker(self, name, queues, slots, **settings):
        """The Celery worker's process. Its stacks are called NAME-STACK."""
        settings |= {"PILAKE_WORKER": name, "PILAKE_STACK_PREFIX": name, "PILAKE_REDIS_URL": self.redis_url}
        settings["PILAKE_LOCAL_DIR"] = str(self.home / name)
        self.serve(f"{name}-sweeper", *self.project.command("stack", "sweep", "--watch"), **settings)
        options = [
            "--queues",
            queues,
            "--concurrency",
            slots,
            "--celery-hostname",
            name,
            "--pid",
            self.home / f"{name}.pid",
        ]
        options += ["--skip-serve-logs", "--without-mingle", "--without-gossip"]
        return self.serve(name, AIRFLOW, "celery", "worker", *options, **settings)

    def api(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.token}"}
        response = requests.request(method, f"{self.url}/api/v2/{path}", json=body, headers=headers)
        assert response.ok, response.text
        return response.json()

    def sql(self, query, *values):
        with psycopg.connect(self.database, autocommit=True) as connection:
            cursor = connection.execute(query, values)
            return cursor.fetchall() if cursor.description else None

    def trigger(self, dag):
        self.api("POST", f"dags/{dag}/dagRuns", {"dag_run_id": "run", "logical_date": None})

    def tasks(self, dag):
        return dict(self.sql("SELECT task_id, state FROM task_instance WHERE dag_id = %s", dag))

    def outcome(self, dag):
        """The state of the DAG's run, once it and its tasks have ended."""

        def ended():
            [(state,)] = self.sql("SELECT state FROM dag_run WHERE dag_id = %s", dag)
            busy = {"scheduled", "queued", "running"} & {state, *self.tasks(dag).values()}
            return not busy and state

        return wait_for(ended, f"the run of {dag}", 600, every=1)

    def log(self, dag, task):
        files = sorted(self.home.glob(f"logs/dag_id={dag}/*/task_id={task}/*.log"))
        lines = [json.loads(line) for file in files for line in file.read_text().splitlines()]
        return "\n".join(f"{line.get('event')} {line.get('error_detail', '')}" for line in lines)


@contextmanager
def site():
    server = Site()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
