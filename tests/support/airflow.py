"""Real Airflow with Celery, as plain processes on loopback."""

import json
import os
import secrets
import sys
from contextlib import ExitStack, contextmanager

import requests

from tests.support.servers import answers
from tests.support.tools import free_port, running, wait_for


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


@contextmanager
def celery_airflow(workspace, folder, postgres, redis):
    """Gives the API, and the environment of the worker, which has no way to the metadata database."""
    import psycopg

    database, port, password = f"airflow_{secrets.token_hex(4)}", free_port(), secrets.token_hex(8)
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database}")
    (folder / "passwords.json").write_text(json.dumps({"admin": password}))
    url = f"http://127.0.0.1:{port}"
    shared = {
        "CORE__EXECUTOR": "CeleryExecutor",
        "CORE__DAGS_FOLDER": workspace / "dags",
        "CORE__PLUGINS_FOLDER": workspace / "plugins",
        "CORE__LOAD_EXAMPLES": "false",
        "CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
        "CORE__DAGBAG_IMPORT_TIMEOUT": 200,
        "CELERY__BROKER_URL": redis.url.replace("/0", "/5"),
        "CELERY__RESULT_BACKEND": redis.url.replace("/0", "/5"),
        "CELERY__OPERATION_TIMEOUT": 60,
        "WORKERS__EXECUTION_API_TIMEOUT": 60,
        "LOGGING__BASE_LOG_FOLDER": folder / "logs",
    }
    private = {
        "DATABASE__SQL_ALCHEMY_CONN": postgres.url.replace("postgresql:", "postgresql+psycopg:").removesuffix(
            "postgres"
        )
        + database,
        "API_AUTH__JWT_SECRET": secrets.token_hex(32),
        "API__HOST": "127.0.0.1",
        "API__PORT": port,
        "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin",
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": folder / "passwords.json",
        "CELERY__SYNC_PARALLELISM": 1,
        "DAG_PROCESSOR__PARSING_PROCESSES": 1,
        "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": 600,
        "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": 300,
    }

    def environment(home, settings):
        return {
            **os.environ,
            "AIRFLOW_HOME": str(folder / home),
            **{f"AIRFLOW__{k}": str(v) for k, v in settings.items()},
        }

    master, worker = environment("master", shared | private), environment("worker", shared)
    with ExitStack() as stack:

        def start(env, *args, ready=None):
            command = [sys.executable, "-m", "airflow", *args]
            return stack.enter_context(running(command, folder / f"{args[0]}.log", ready, 300, env=env, cwd=folder))

        assert start(master, "db", "migrate").wait() == 0, (folder / "db.log").read_text()
        start(master, "dag-processor")
        start(master, "scheduler", "--skip-serve-logs")
        start(worker, "celery", "worker", "--skip-serve-logs", "--concurrency", "2")
        start(master, "api-server", ready=lambda: answers(f"{url}/api/v2/version"))
        yield AirflowApi(url, password), worker
