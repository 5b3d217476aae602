"""The main job on real PostgreSQL, Redis, MinIO, Airflow and Celery."""

import json
import subprocess
import threading
from collections import Counter
from decimal import Decimal
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

from pilake.cli.template import write_workspace
from tests.airbyte.faker import FAKER, SHARED, faker_program
from tests.support.airflow import CeleryAirflow
from tests.support.project import Project
from tests.support.spark import spark_settings
from tests.support.tools import free_port, wait_for

pytestmark = [pytest.mark.spark, pytest.mark.long, pytest.mark.timeout(1500)]

CONFIG = {"count": 300, "seed": 7, "parallelism": 1}
JOB = """
from pyspark.sql import functions as F

def transform(spark, users):
    return users.where(F.col("age") >= 30).select("id", F.upper("gender").alias("gender"), "age")
"""
SOURCE = """
def extract(run):
    print("Logging in with", run.connection("down").password)
    yield {"login": run.connection("down").login}
"""


class Inbox:
    def __init__(self):
        self.mails, self.posts = [], []

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(message_from_bytes(envelope.content))
        return "250 OK"


@pytest.fixture(scope="module")
def inbox():
    inbox = Inbox()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            inbox.posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(204)
            self.end_headers()

    web, smtp = HTTPServer(("127.0.0.1", 0), Hook), Controller(inbox, "127.0.0.1", free_port(), ready_timeout=60)
    threading.Thread(target=web.serve_forever, daemon=True).start()
    smtp.start()
    inbox.settings = {
        "AIRFLOW_CONN_SMTP_DEFAULT": f"smtp://127.0.0.1:{smtp.port}?disable_tls=true",
        "AIRFLOW_CONN_CHAT": f"http://127.0.0.1:{web.server_port}/hooks/1",
    }
    yield inbox
    smtp.stop()
    web.shutdown()


def write_pipelines(project):
    project.write("spark_jobs/adults.py", JOB)
    project.pipeline(
        "main",
        {
            "bronze": {"users": {"source": "airbyte", "connector": FAKER, "stream": "users", "config": CONFIG}},
            "silver": {"adults": {"spark_job": "adults.py", "inputs": ["bronze.users"], "spark": {"cores": 1}}},
            "gold": {
                "ages": {"sql": "SELECT gender, count(*) AS people, sum(age) AS years FROM silver.adults GROUP BY ALL"}
            },
        },
    )
    project.write("python_jobs/logins.py", SOURCE)
    project.write("python_jobs/typo.py", "def transform(logins):\n    return logins[['logn']]\n")
    logins = {"logins": {"source": "python", "job": "logins.py"}}
    project.pipeline(
        "plain", {"bronze": logins, "silver": {"typo": {"python_job": "typo.py", "inputs": "bronze.logins"}}}
    )
    project.pipeline("timed", {"schedule": "@daily", "silver": {"tick": {"sql": "SELECT 1 AS n"}}})
    project.pipeline("follower", {"gold": {"everyone": {"sql": "SELECT sum(people) AS people FROM gold.ages"}}})
    project.pipeline("broken", "silver: {x: {sql: FROM bronze.nowhere}}")
    project.pipeline(
        "failing",
        {
            "retries": 1,
            "retry_delay": "1s",
            "notify": {"email": "owner@example.org", "webhook": "chat"},
            "bronze": {"down": {"source": "sql", "connection": "down", "table": "t"}},
            "silver": {
                "bad": {"sql": "SELECT 0 AS n", "checks": [{"name": "positive", "condition": "n > 0"}]},
                "slow": {"sql": "SELECT count(*) FROM range(1000000000000) WHERE hash(range) = 9", "timeout": "5s"},
            },
        },
    )


@pytest.fixture(scope="module")
def lakehouse(tmp_path_factory, postgres, redis, minio, inbox):
    folder = tmp_path_factory.mktemp("celery")
    project = Project(folder / "workspace")
    write_workspace(project.root, examples=False)
    faker_program()
    project.settings({**minio.new_lake(), **spark_settings(), **SHARED, **inbox.settings})
    write_pipelines(project)
    with CeleryAirflow(project.root, folder, postgres, redis.url.replace("/0", "/5")) as airflow:
        airflow.start_worker("worker", "default", 2)
        airflow.start_master()
        api = airflow.api
        down = {"connection_id": "down", "conn_type": "postgres", "host": "127.0.0.1", "port": free_port()}
        api.call("POST", "connections", json={**down, "login": "u", "password": "hunter2-secret"}).raise_for_status()
        api.unpause("follower")
        api.unpause("timed")
        api.trigger("main")
        api.trigger("failing")
        api.trigger("plain")
        yield SimpleNamespace(api=api, project=project, worker=airflow.env, logs=folder / "logs")


def task_logs(lakehouse, dag):
    return "".join(path.read_text() for path in lakehouse.logs.glob(f"dag_id={dag}/**/*.log"))


def faker_users(folder):
    """The connector's own output, without Pilake."""
    stream = {"name": "users", "json_schema": {}, "supported_sync_modes": ["full_refresh"]}
    catalog = {"streams": [{"stream": stream, "sync_mode": "full_refresh", "destination_sync_mode": "overwrite"}]}
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "catalog.json").write_text(json.dumps(catalog))
    command = [faker_program(), "read", "--config", "config.json", "--catalog", "catalog.json"]
    lines = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.splitlines()
    return [message["record"]["data"] for message in map(json.loads, lines) if message["type"] == "RECORD"]


def test_airbyte_to_spark_to_gold_matches_an_independent_count(lakehouse, postgres, minio, tmp_path):
    people, years = Counter(), Counter()
    for user in faker_users(tmp_path):
        if user["age"] >= 30:
            people[user["gender"].upper()] += 1
            years[user["gender"].upper()] += user["age"]
    run = lakehouse.api.first_run("main")
    assert run["state"] == "success", task_logs(lakehouse, "main")[-6000:]
    assert people.total() > 100
    assert lakehouse.project.rows("FROM gold.ages ORDER BY 1") == [
        (g, people[g], Decimal(years[g])) for g in sorted(people)
    ]
    assert not any(postgres.password in value for value in lakehouse.worker.values())
    assert "spark-submit" in task_logs(lakehouse, "main")
    assert minio.password not in task_logs(lakehouse, "main")


def test_a_dag_runs_from_its_schedule(lakehouse):
    run = lakehouse.api.first_run("timed")
    assert (run["state"], run["run_type"]) == ("success", "scheduled")
    assert lakehouse.project.rows("FROM silver.tick") == [(1,)]


def test_a_dag_runs_from_an_asset(lakehouse):
    run = lakehouse.api.first_run("follower")
    assert (run["state"], run["run_type"]) == ("success", "asset_triggered")
    assert lakehouse.project.rows("FROM gold.everyone") == lakehouse.project.rows("SELECT count(*) FROM silver.adults")


def test_only_a_transient_error_is_retried_and_each_failure_is_reported_once(lakehouse, inbox):
    tasks = lakehouse.api.first_run("failing")["tasks"]
    tries = {name: (task["state"], task["try_number"]) for name, task in tasks.items() if name != "publish"}
    assert tries == {"bronze.down": ("failed", 2), "silver.bad": ("failed", 1), "silver.slow": ("failed", 1)}
    wait_for(lambda: len(inbox.posts) >= 3, "the webhook")
    assert sorted((path, post["task"]) for path, post in inbox.posts) == [("/hooks/1", name) for name in sorted(tries)]
    texts = {post["task"]: post["text"] for _, post in inbox.posts}
    assert "check positive failed" in texts["silver.bad"]
    assert "timeout" in texts["silver.slow"]
    assert sorted(mail["Subject"] for mail in inbox.mails) == [
        f"Pilake: {name} of failing failed" for name in sorted(tries)
    ]
    assert "hunter2-secret" not in task_logs(lakehouse, "failing") + "".join(texts.values())


def last_words(lakehouse, dag, task, attempt):
    """The last line of a task's log that Airflow's page shows unfolded."""
    (path,) = lakehouse.logs.glob(f"dag_id={dag}/*/task_id={task}/attempt={attempt}.log")
    depth, last = 0, ""
    for event in (str(json.loads(line)["event"]) for line in path.read_text().splitlines()):
        if event.startswith("::"):
            depth = max(0, depth + (1 if event.startswith("::group::") else -1))
        elif not depth:
            last = event
    return last


def test_python_gets_airflows_connections_and_a_failed_log_ends_with_the_cause_and_its_place(lakehouse):
    assert lakehouse.api.first_run("plain")["tasks"]["silver.typo"]["state"] == "failed"
    assert lakehouse.project.rows("SELECT login FROM bronze.logins") == [("u",)]
    assert "Logging in with ***" in task_logs(lakehouse, "plain")
    wait_for(lambda: "is declared at" in last_words(lakehouse, "plain", "silver.typo", 1), "the end of the log")
    cause, place = last_words(lakehouse, "plain", "silver.typo", 1).splitlines()
    assert cause.startswith("The job of silver.typo failed. python_jobs/typo.py:2: KeyError")
    assert place == "silver.typo is declared at dags/pipelines/plain.yml:6."
    lakehouse.api.first_run("failing")
    assert "bronze.down is declared at" in last_words(lakehouse, "failing", "bronze.down", 1)  # This try was retried.


def test_a_broken_file_shows_as_an_import_error(lakehouse):
    (error,) = wait_for(lambda: lakehouse.api.get("importErrors")["import_errors"], "the import error")
    assert "broken.yml:1: No pipeline writes bronze.nowhere" in error["stack_trace"]
