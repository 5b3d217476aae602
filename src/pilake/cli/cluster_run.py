"""`pilake master run`: one run on the cluster, with its tasks' logs as they arrive."""

import json
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from pilake.cli.output import print_table, printable
from pilake.cli.params import parse_params
from pilake.errors import ConfigError, TransientError
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.cluster.client import MasterClient

ASK_EVERY = 3  # seconds, which is also how often a worker sends its logs
_ROUTINE = ("::", "Worker startup parse complete", "Pushing xcom")  # Airflow logs these in the task's name
OUTAGE = 900  # seconds without an answer, after which the command stops following the run


def run_settings(
    workspace: Workspace, dag: str, date: str | None, pairs: list[str], options: Mapping[str, object]
) -> dict[str, Any]:
    """A run's date and configuration. The pipeline's file in this workspace gives their time zone and types."""
    from pilake.pipeline.loading import load_plan
    from pilake.pipeline.params import values_of
    from pilake.project.choosing import chosen_steps
    from pilake.project.request import parse_date

    if not re.fullmatch(r"[\w.-]+", dag):
        raise ConfigError(f"`{dag}` is not the name of a DAG.", "Name a pipeline, and its tables with --table.")
    params = parse_params(pairs)
    conf = {name: value for name, value in options.items() if value}
    if not (params or conf or date):
        return {"date": None, "conf": {}}
    plan = load_plan(workspace)
    pipeline, day = plan.pipeline(dag), parse_date(date)
    chosen_steps(plan, dag, cast("list[str] | None", conf.get("tables")))  # This raises for a mistyped table.
    values = values_of(pipeline.params, params)
    moment = pipeline.timetable.logical_date(day).isoformat() if day else None
    return {"date": moment, "conf": {name: values[name] for name in params} | conf}


def follow(master: "MasterClient", dag: str, run: str) -> int:
    """Print a run's logs until it ends, and give the command's exit status."""
    read: dict[str, int] = {}
    heard, quiet, told = time.monotonic(), 0, False
    while True:
        try:
            progress = master.tell(f"/runs/{dag}/progress", {"run": run, "read": read})
        except TransientError:
            if time.monotonic() - heard > OUTAGE:
                raise
            time.sleep(ASK_EVERY)
            continue
        heard = time.monotonic()
        for piece in progress["logs"]:
            read[piece["name"]] = piece["end"]
            for line in shown_lines(piece["text"]):
                print(printable(f"{piece['task']}  {line}"), flush=True)
        # The last lines of a log can reach the master after the end of its run.
        quiet = quiet + 1 if progress["state"] in ("success", "failed") and not progress["logs"] else 0
        if quiet == 2:
            print_table(("task", "state"), [(task, state or "not run") for task, state in progress["tasks"].items()])
            print(f"The run {'succeeded' if progress['state'] == 'success' else 'failed'}.")
            return int(progress["state"] != "success")
        if not (told or quiet or read):
            told = _tell_of_waiting(master)
        time.sleep(ASK_EVERY)


def _tell_of_waiting(master: "MasterClient") -> bool:
    with suppress(TransientError):
        if not any(worker.online and worker.usable for worker in master.workers()):
            print("No worker is on, so the run waits for one.", file=sys.stderr)
            return True
    return False


def shown_lines(text: str) -> Iterator[str]:
    """What a task and its code said, and all warnings and errors, without Airflow's remarks about itself."""
    for line in text.removesuffix("\n").split("\n"):
        try:
            entry = dict(json.loads(line))
        except (ValueError, TypeError):
            yield line
            continue
        event = str(entry.get("event", ""))
        routine = str(entry.get("logger", "")).startswith(("airflow.dag_processing", "airflow.models", "supervisor"))
        if not (event.startswith(_ROUTINE) or (routine and entry.get("level") in ("debug", "info"))):
            yield from "\n".join([event, *map(_exception, entry.get("error_detail") or [])]).split("\n")


def _exception(detail: Mapping[str, Any]) -> str:
    return f"{detail.get('exc_type')}: {detail.get('exc_value')}"
