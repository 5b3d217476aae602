"""Real Airflow on loopback, with Celery workers whose stacks run on one Docker engine."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg

from tests.support.airflow import CeleryAirflow
from tests.support.tools import wait_for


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


class Airflow(CeleryAirflow):
    def __init__(self, project, host, postgres, redis):
        (home := project.root / "airflow").mkdir()
        super().__init__(
            project.root,
            home,
            postgres,
            redis.url,
            CORE__DAGS_ARE_PAUSED_AT_CREATION=False,
            SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT=120,
            SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL=2,
            WORKERS__MIN_HEARTBEAT_INTERVAL=3,
        )
        self.project = project
        self.env |= host.env

    def start_master(self):
        super().start_master(parse_once=True)
        self._session = self.enter_context(psycopg.connect(self.database, autocommit=True))
        assert self.api.get("importErrors")["import_errors"] == []

    def start_worker(self, name, queues, slots, **settings):
        """The Celery worker's process. Its stacks are called NAME-STACK."""
        settings |= {"PILAKE_WORKER": name, "PILAKE_STACK_PREFIX": name, "PILAKE_REDIS_URL": self.redis_url}
        settings["PILAKE_LOCAL_DIR"] = str(self.home / name)
        self.serve(f"{name}-sweeper", self.project.command("stack", "sweep", "--watch"), **settings)
        return super().start_worker(name, queues, slots, **settings)

    def sql(self, query, *values):
        cursor = self._session.execute(query, values)
        return cursor.fetchall() if cursor.description else None

    def trigger(self, dag):
        self.api.call(
            "POST", f"dags/{dag}/dagRuns", json={"dag_run_id": "run", "logical_date": None}
        ).raise_for_status()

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
