"""The REST API of a test cluster's Airflow."""

import uuid
from contextlib import suppress

import requests

from tests.support.tools import wait_for


class Airflow:
    def __init__(self, cluster):
        self._cluster = cluster
        self._token = None

    def call(self, method, path, **options):
        """The JSON answer to a request below /api/v2."""
        if not self._token:
            login = {"username": "admin", "password": self._cluster.settings["PILAKE_MASTER_ADMIN_PASSWORD"]}
            self._token = self._send("POST", "/auth/token", json=login)["access_token"]
        headers = {"Authorization": f"Bearer {self._token}", "Accept": "application/json"}
        return self._send(method, f"/api/v2{path}", headers=headers, **options)

    def _send(self, method, path, **options):
        settings = self._cluster.settings
        url = f"http{'s' * bool(settings['PILAKE_MASTER_TLS'])}://{settings['PILAKE_MASTER_ADDRESS']}:8080{path}"
        authority = self._cluster.root / settings["PILAKE_MASTER_DATA"] / "tls/ca.crt"
        with self._cluster.master.inside(), requests.Session() as session:
            session.trust_env = False
            reply = session.request(method, url, timeout=120, verify=str(authority), **options)
        if not reply.ok:
            raise requests.HTTPError(f"{method} {path}: {reply.status_code} {reply.text[:500]}", response=reply)
        return reply.json() if reply.content else None

    def pause(self, dag, paused=True):
        self.call("PATCH", f"/dags/{dag}", json={"is_paused": paused})

    def trigger(self, dag, conf=None):
        """Unpause a DAG and start a run. Gives the run's id."""
        run = f"test-{uuid.uuid4().hex[:8]}"
        self.pause(dag, False)
        self.call("POST", f"/dags/{dag}/dagRuns", json={"dag_run_id": run, "logical_date": None, "conf": conf or {}})
        return run

    def runs(self, dag):
        return self.call("GET", f"/dags/{dag}/dagRuns")["dag_runs"]

    def tasks(self, dag, run):
        """A run's task instances by their id, such as `bronze.orders`. `hostname` is the worker's name."""
        found = self.call("GET", f"/dags/{dag}/dagRuns/{run}/taskInstances")["task_instances"]
        return {task["task_id"]: task for task in found}

    def log(self, dag, run, task, attempt=None):
        attempt = attempt or self.tasks(dag, run)[task]["try_number"]
        found = self.call("GET", f"/dags/{dag}/dagRuns/{run}/taskInstances/{task}/logs/{attempt}")
        return "\n".join(f"{line['event']} {line.get('error_detail') or ''}".strip() for line in found["content"])

    def wait_for_task(self, dag, run, task, state, timeout=300):
        def reached():
            with suppress(requests.ConnectionError):
                found = self.tasks(dag, run)[task]
                return found if found["state"] == state else None

        return wait_for(reached, f"{task} of {dag} to be {state}", timeout, 1)

    def wait(self, dag, run, timeout=600):
        """The run's final state."""

        def ended():
            with suppress(requests.ConnectionError):
                state = self.call("GET", f"/dags/{dag}/dagRuns/{run}")["state"]
                return state if state in ("success", "failed") else None

        return wait_for(ended, f"the run of {dag} to end", timeout, 1.5)

    def finish(self, dag, run, timeout=600):
        """Wait for a run, and fail with the logs unless it succeeds. Gives its tasks."""
        state, tasks = self.wait(dag, run, timeout), self.tasks(dag, run)
        failed = [name for name, task in tasks.items() if task["state"] == "failed"]
        assert state == "success", "\n".join(f"--- {name}\n{self.log(dag, run, name)[-3000:]}" for name in failed)
        return tasks

    def run(self, dag, conf=None, timeout=600):
        """Trigger a DAG, and `finish` its run."""
        return self.finish(dag, self.trigger(dag, conf), timeout)
