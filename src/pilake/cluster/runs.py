"""The gateway's side of `pilake master run`: it starts a run in Airflow, and tells how the run is going."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pilake.cluster.client import fetch_on_master
from pilake.cluster.logs import CHUNK
from pilake.errors import ConfigError, TransientError
from pilake.settings import Settings

_LOG = re.compile(r"task_id=(?P<task>[^/]+)/(?:.*/)?attempt=\d+\.log")


class Runs:
    """`token` gives a login to Airflow's API for a name. It never leaves the master."""

    def __init__(self, shared: Path, settings: Mapping[str, str], token: Callable[[str], str]) -> None:
        self._logs, self._settings, self._token = shared / "logs", Settings(settings), token

    def start(self, who: str, dag: str, asked: Mapping[str, Any]) -> dict[str, Any]:
        """A paused DAG's run would never start, so the DAG is unpaused, as Airflow's own Trigger button does."""
        found = self._call(who, "GET", dag)
        if found["is_stale"]:
            raise _not_deployed(dag)
        run = self._call(who, "POST", dag, "/dagRuns", {"logical_date": asked["date"], "conf": asked["conf"]})
        if found["is_paused"]:
            self._call(who, "PATCH", dag, body={"is_paused": False})
        return {"run": run["dag_run_id"], "unpaused": found["is_paused"]}

    def progress(self, who: str, dag: str, run: str, read: Mapping[str, int]) -> dict[str, Any]:
        """`read` says how many bytes the caller has of each log. The answer has whole lines that follow those."""
        path = f"/dagRuns/{quote(run, safe='')}"
        state, tasks = self._call(who, "GET", dag, path)["state"], dict[str, str | None]()
        while True:
            page = self._call(who, "GET", dag, f"{path}/taskInstances?offset={len(tasks)}&order_by=id")
            before = len(tasks)
            tasks |= {task["task_id"]: task["state"] for task in page["task_instances"]}
            if len(tasks) in (before, page["total_entries"]):
                return {"state": state, "tasks": tasks, "logs": self._new_lines(dag, run, read)}

    def _new_lines(self, dag: str, run: str, read: Mapping[str, int]) -> list[dict[str, Any]]:
        folder, pieces, room = self._logs / f"dag_id={dag}" / f"run_id={run}", [], CHUNK
        for path in sorted(folder.glob("task_id=*/**/attempt=*"), key=lambda path: path.stat().st_mtime):
            name = path.relative_to(folder).as_posix()
            with path.open("rb") as file:
                file.seek(read.get(name, 0))
                piece = file.read(room)
            piece = piece if len(piece) == CHUNK and b"\n" not in piece else piece[: piece.rfind(b"\n") + 1]
            if piece and (found := _LOG.match(name)):
                room -= len(piece)
                text, end = piece.decode(errors="replace"), read.get(name, 0) + len(piece)
                pieces.append({"name": name, "task": found["task"], "text": text, "end": end})
        return pieces

    def _call(self, who: str, method: str, dag: str, path: str = "", body: Any = None) -> Any:
        url = f"{self._settings.api_url}/api/v2/dags/{quote(dag, safe='')}{path}"
        content = None if body is None else json.dumps(body).encode()
        token, authority = self._token(who), self._settings.ca_file
        status, answer = fetch_on_master(url, method, content, token=token, ca_file=authority, timeout=90)
        if status == 200:
            return json.loads(answer)
        if status == 404:
            raise _not_deployed(dag) if method != "GET" or not path else ConfigError("The run has been deleted.")
        if status == 409:
            raise ConfigError(f"{dag} already has a run for that date.", "Clear that run in Airflow to repeat it.")
        said = answer[:300].decode(errors="replace")
        raise (TransientError if status >= 500 else ConfigError)(f"Airflow answered {status}: {said}")


def _not_deployed(dag: str) -> ConfigError:
    return ConfigError(f"The master has no DAG '{dag}'.", "Run `pilake master deploy` first.")
