"""Fault rounds. Each starts a run, breaks something under it, and compares its tables with a clean run's.

A round does not wait for its run. The runs of the last few rounds are still under way, so most meet several faults.
"""

import json
import random
import time
from contextlib import suppress
from dataclasses import dataclass

import requests

from pilake.errors import TransientError
from pilake.lake.layout import LOCKS, UPLOADS
from tests.faults.injection import FAULTS
from tests.support.project import Project
from tests.support.tools import wait_for

PATIENCE = 900
HISTORY = "id, total, _version, _is_current"
# Each pipeline's bronze mode, how its silver table is written, and the columns to compare in that.
PIPELINES = {
    "faults_stack": ("incremental", {"incremental": True, "write": "append", "stacks": ["shop"]}, "*"),
    "faults_upsert": ("incremental", {"incremental": True, "write": "upsert", "key": ["id"]}, "*"),
    "faults_history": ("overwrite", {"write": "history", "key": ["id"], "track": ["total"]}, HISTORY),
    "faults_append": ("append", {"write": "append"}, "*"),
}


@dataclass
class Round:
    number: int
    pipeline: str
    fault: str
    moment: str  # `queued`, or the layer that is being written
    delay: float
    seconds: float  # that the fault lasts
    run: str = ""
    in_flight: bool = False  # the run had not ended when the fault began
    retries: int = 0
    cleared: bool = False  # it failed, and was cleared once


def planned(seed, number, faults=tuple(FAULTS)):
    """A round depends on nothing but the seed and its number. Each block of rounds has every fault once."""
    block, place = divmod(number, len(faults))
    fault = random.Random(f"{seed} block {block}").sample(faults, len(faults))[place]
    chance = random.Random(f"{seed} round {number}")
    return Round(
        number,
        pipeline=list(PIPELINES)[number % len(PIPELINES)],
        fault=fault,
        moment=chance.choice(["queued", "bronze", "bronze", "silver"]),
        delay=chance.uniform(0, 0.6),
        seconds=chance.choice([3, 12, 40]) if fault == "network" else chance.uniform(1, 8),
    )


def lake_from_outside(cluster, folder):
    """A project through which this process reaches the cluster's lake."""
    project = Project(folder / "outside")
    lake = {name: value for name, value in cluster.settings.items() if name.startswith(("AWS_", "PILAKE_LAKE"))}
    project.settings(lake | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{cluster.master.forward(9000)}"})
    return project


class Rounds:
    def __init__(self, cluster, folder, ended=lambda round_: None):
        self.cluster, self.airflow, self._ended = cluster, cluster.airflow, ended
        self.clean, self.real = Project(folder / "clean"), lake_from_outside(cluster, folder)
        self._store = self.real.lake.store
        self._open = {}
        files = {}
        for name, (mode, silver, _) in PIPELINES.items():
            bronze = {"source": "file", "path": f"data/{name}/*.csv", "mode": mode}
            silver = {"sql": f"SELECT id, total FROM bronze.{name}", **silver}
            pipeline = {"retry_delay": "2s", "bronze": {name: bronze}, "silver": {name: silver}}
            files[f"dags/pipelines/{name}.yml"] = json.dumps(pipeline)
            self.clean.pipeline(name, {**pipeline, "silver": {name: {**silver, "stacks": []}}})
        cluster.deploy(files)

    def play(self, round_):
        self._settle(round_.pipeline)
        _patiently(lambda: self._upload(round_))
        lock = f"{LOCKS}/{round_.moment}.{round_.pipeline}"
        before = _patiently(lambda: self._store.get(lock))
        round_.run = self.trigger(round_.pipeline, f"round-{round_.number}")
        self._open[round_.pipeline] = round_
        if round_.moment != "queued":
            self._wait_for_writer(round_, lock, before)
        time.sleep(round_.delay)
        round_.in_flight = not self._state(round_)
        with FAULTS[round_.fault](self.cluster, self._victim(round_)):
            time.sleep(round_.seconds)

    def finish(self):
        for pipeline in list(self._open):
            self._settle(pipeline)

    def trigger(self, dag, run):
        def start():
            self.airflow.pause(dag, False)
            try:
                self.airflow.call("POST", f"/dags/{dag}/dagRuns", json={"dag_run_id": run, "logical_date": None})
            except requests.HTTPError as error:
                if error.response.status_code != 409:  # an earlier try got through
                    raise

        _patiently(start)
        return run

    def _upload(self, round_):
        """Three files, each with a line that cannot be read. Ids come again, with other totals."""
        chance = random.Random(round_.number)
        ids = chance.sample(range(1000), 600)
        for part in range(3):
            stem = f"{round_.number:04}-{part}" if PIPELINES[round_.pipeline][0] == "incremental" else part
            rows = "".join(f"{key},{chance.randrange(4)}\n" for key in ids[part::3])
            path, text = f"data/{round_.pipeline}/{stem}.csv", f"id,total\n{rows}{round_.number},too,many,fields\n"
            self.clean.write(path, text)
            self._store.put(f"{UPLOADS}/{path}", text.encode())

    def _wait_for_writer(self, round_, lock, before):
        deadline, ask_at = time.monotonic() + PATIENCE, time.monotonic() + 5
        while _patiently(lambda: self._store.get(lock)) == before:
            if time.monotonic() > ask_at:
                if self._state(round_):
                    return
                ask_at += 5
            assert time.monotonic() < deadline, self._explain(round_, "hangs")
            time.sleep(0.25)

    def _victim(self, round_):
        names = list(self.cluster.workers)
        busy = [task["hostname"] for task in self._tasks(round_).values() if task["state"] == "running"]
        return next((name for name in busy if name in names), names[round_.number % len(names)])

    def _state(self, round_):
        """The run's final state, or None."""
        state = _patiently(lambda: self.airflow.call("GET", f"/dags/{round_.pipeline}/dagRuns/{round_.run}"))["state"]
        return state if state in ("success", "failed") else None

    def _tasks(self, round_):
        return _patiently(lambda: self.airflow.tasks(round_.pipeline, round_.run))

    def _wait(self, round_):
        try:
            return wait_for(lambda: self._state(round_), "a run", PATIENCE, 2)
        except TimeoutError:
            raise AssertionError(self._explain(round_, "hangs")) from None

    def _settle(self, pipeline):
        round_ = self._open.pop(pipeline, None)
        if round_ is None:
            return
        if self._wait(round_) == "failed":
            print(self._explain(round_, "failed, and is cleared"), flush=True)
            round_.cleared = True
            clear = {"dry_run": False, "only_failed": True}
            _patiently(lambda: self.airflow.call("POST", f"/dags/{pipeline}/dagRuns/{round_.run}/clear", json=clear))
            assert self._wait(round_) == "success", self._explain(round_, "failed again")
        round_.retries = sum(task["try_number"] - 1 for task in self._tasks(round_).values())
        self.clean.run(pipeline)
        for query in (
            f"SELECT id, total, _source FROM bronze.{pipeline}",
            f"SELECT id, total, _source FROM bronze_all.{pipeline}",
            f"SELECT _line, _raw, _source FROM bronze.{pipeline}_rejects",
            f"SELECT {PIPELINES[pipeline][2]} FROM silver.{pipeline}",
        ):
            found = _patiently(lambda query=query: self.real.arrow(f"{query} ORDER BY ALL"))
            wanted = self.clean.arrow(f"{query} ORDER BY ALL")
            assert found.equals(wanted), self._explain(round_, f"has {len(found)} rows for {len(wanted)} in {query}")
        if "stacks" in PIPELINES[pipeline][1]:
            wait_for(lambda: not self._stacks(), f"the stack of {round_} to stop", PATIENCE, 2)
        self._ended(round_)

    def _stacks(self):
        running = [host.docker("ps", "--quiet", "--filter=name=pilake-stack") for host in self.cluster.workers.values()]
        return any(done.stdout.strip() for done in running)

    def _explain(self, round_, problem):
        lines = [f"{round_} {problem}"]
        for name, task in self._tasks(round_).items():
            lines.append(f"  {name}: {task['state']}, try {task['try_number']}")
            with suppress(requests.RequestException):
                if task["state"] not in ("success", "upstream_failed", None):
                    lines.append(self.airflow.log(round_.pipeline, round_.run, name)[-1500:])
        return "\n".join(lines)


def _patiently(action):
    """The test's own calls wait for a service that is coming back."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return action()
        except (requests.RequestException, TransientError):
            if time.monotonic() > deadline:
                raise
            time.sleep(1)
