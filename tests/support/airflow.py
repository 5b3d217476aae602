"""Real Airflow with Celery, as plain processes on loopback."""

import json
import os
import secrets
import sys
from contextlib import ExitStack
from pathlib import Path

import psycopg
import requests

from tests.support.servers import answers
from tests.support.tools import free_port, running, wait_for

# `python -m airflow`, with the collector set as in Pilake's own processes, which shortens every start.
AIRFLOW = [sys.executable, "-c", "import gc; gc.set_threshold(25_000); from airflow.__main__ import main; main()"]


class AirflowApi:
    def __init__(self, url, password):
        self.url = url
        reply = requests.post(f"{url}/auth/token", json={"username": "admin", "password": password}, timeout=120)
        self.headers = {"Authorization": f"Bearer {reply.json()['access_token']}"}

    def call(self, method, path, **options):
        return requests.request(method, f"{self.url}/api/v2/{path}", headers=self.headers, timeout=120, **options)

    def get(self, path):
        reply = self.call("GET", path)
        reply.raise_for_status()
        return reply.json()

    def unpause(self, dag):
        wait_for(lambda: self.call("PATCH", f"dags/{dag}", json={"is_paused": False}).ok, f"the DAG {dag}", 300, 1)

    def trigger(self, dag):
        self.unpause(dag)
        self.call("POST", f"dags/{dag}/dagRuns", json={"logical_date": None}).raise_for_status()

    def first_run(self, dag, timeout=600):
        """The DAG's first run, once it has ended, with its tasks by id."""

        def ended():
            runs = self.get(f"dags/{dag}/dagRuns?order_by=id")["dag_runs"]
            return runs and runs[0]["state"] in ("success", "failed") and runs[0]

        run = wait_for(ended, f"a run of {dag}", timeout, 1)
        tasks = self.get(f"dags/{dag}/dagRuns/{run['dag_run_id']}/taskInstances")["task_instances"]
        return {**run, "tasks": {task["task_id"]: task for task in tasks}}


class CeleryAirflow(ExitStack):
    """`env` is a worker's environment, which has no way to the metadata database. `settings` are Airflow's."""

    def __init__(self, workspace, home, postgres, redis_url, **settings):
        super().__init__()
        self.workspace, self.home, self.redis_url = workspace, home, redis_url
        name, port, self.password = f"airflow_{secrets.token_hex(4)}", free_port(), secrets.token_hex(8)
        with psycopg.connect(postgres.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        self.database, self.url = f"{postgres.url.rpartition('/')[0]}/{name}", f"http://127.0.0.1:{port}"
        (home / "passwords.json").write_text(json.dumps({"admin": self.password}))
        self.env = os.environ | _variables(
            CORE__EXECUTOR="CeleryExecutor",
            CORE__DAGS_FOLDER=workspace / "dags",
            CORE__PLUGINS_FOLDER=workspace / "plugins",
            CORE__LOAD_EXAMPLES=False,
            CORE__EXECUTION_API_SERVER_URL=f"{self.url}/execution/",
            CORE__DAGBAG_IMPORT_TIMEOUT=300,
            CELERY__BROKER_URL=redis_url,
            CELERY__RESULT_BACKEND=redis_url,
            CELERY__OPERATION_TIMEOUT=60,
            WORKERS__EXECUTION_API_TIMEOUT=60,
            LOGGING__BASE_LOG_FOLDER=home / "logs",
            **settings,
        )
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._masters = _variables(
            DATABASE__SQL_ALCHEMY_CONN=self.database.replace("postgresql:", "postgresql+psycopg:"),
            API_AUTH__JWT_SECRET=secrets.token_hex(32),
            API__HOST="127.0.0.1",
            API__PORT=port,
            CORE__SIMPLE_AUTH_MANAGER_USERS="admin:admin",
            CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE=home / "passwords.json",
            CELERY__SYNC_PARALLELISM=1,
            DAG_PROCESSOR__PARSING_PROCESSES=1,
            DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL=600,
            DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT=300,
        )

    def serve(self, name, command, **env):
        log = self.home / f"{name}.log"
        return self.enter_context(running(command, log, env=self.env | env, cwd=self.workspace))

    def start_master(self, *, parse_once=False):
        def start(*arguments):
            return self.serve(arguments[0], [*AIRFLOW, *arguments], AIRFLOW_HOME=str(self.home), **self._masters)

        assert start("db", "migrate").wait() == 0, (self.home / "db.log").read_text()
        start("api-server")
        start("scheduler", "--skip-serve-logs")
        if parse_once:
            assert start("dags", "reserialize").wait() == 0, (self.home / "dags.log").read_text()
        else:
            start("dag-processor")
        wait_for(lambda: answers(f"{self.url}/api/v2/version"), "Airflow's API", 300, every=1)
        self.api = AirflowApi(self.url, self.password)

    def start_worker(self, name, queues, slots, **env):
        command = [*AIRFLOW, "celery", "worker", "--skip-serve-logs", "--without-mingle", "--without-gossip"]
        command += [f"--queues={queues}", f"--concurrency={slots}", f"--celery-hostname={name}"]
        return self.serve(name, command, AIRFLOW_HOME=str(self.home / f"{name}-home"), C_FORCE_ROOT="1", **env)


def _variables(**settings):
    return {f"AIRFLOW__{name}": str(value) for name, value in settings.items()}
