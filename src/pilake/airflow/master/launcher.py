"""The master's Airflow as one process tree.

Most of an Airflow process is imported code. This process imports it once and then forks the API server, the scheduler
and the DAG processor, which share those pages. A part that dies is forked again.
"""

import ctypes
import gc
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from pilake.airflow.master import access, patches
from pilake.airflow.master.signals import api_signals
from pilake.cluster.users import configured_passwords
from pilake.settings import Settings

_PR_SET_THP_DISABLE = 41


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    home = Path(os.environ["AIRFLOW_HOME"])
    home.mkdir(mode=0o700, exist_ok=True)
    # A huge page is 2 to 32 MiB, and the kernel would make them out of pages that the forks share.
    ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)
    passwords = configured_passwords(os.environ, os.environ.pop(Settings.master_admin_password.name))
    (home / "passwords.json").write_text(json.dumps(passwords))
    os.environ.setdefault("AIRFLOW__CORE__AUTH_MANAGER", "pilake.airflow.master.logins.Logins")
    # A collection now would leave gaps in the shared memory pages. Each fork would fill them, and so copy the pages.
    gc.disable()
    patches.apply()
    access.admit_only_workers()
    gc.freeze()
    gc.enable()
    while os.waitpid(_fork(_prepare_database), 0)[1]:
        time.sleep(5)
    supervise(
        {
            "api-server": _api_server,
            "scheduler": _scheduler,
            "dag-processor": partial(_airflow, "dag-processor"),
        }
    )


def supervise(parts: dict[str, Callable[[], None]], pause: float = 5) -> None:
    """Run each part in a process of its own until SIGTERM. One that keeps dying is started every `pause` seconds."""
    children: dict[int, str] = {}
    started: dict[str, float] = {}
    try:
        while True:
            for name in [name for name in parts if name not in children.values()]:
                time.sleep(max(0, started.get(name, -pause) + pause - time.monotonic()))
                children[_fork(parts[name])], started[name] = name, time.monotonic()
            pid, status = os.wait()
            if pid in children:  # Any other is an orphan, which a container's first process must wait for.
                print(f"The {children.pop(pid)} ended with status {os.waitstatus_to_exitcode(status)}. Restarting it.")
                _signal_group(pid, signal.SIGKILL)
    finally:
        for pid in children:
            _signal_group(pid, signal.SIGTERM)
        for pid in children:
            os.waitpid(pid, 0)


def _signal_group(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(pid, number)


def _fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    status = 1
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        work()
        status = 0
    except SystemExit as stop:
        status = int(bool(stop.code))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _airflow(*arguments: str) -> None:
    from airflow.cli.cli_parser import get_parser
    from setproctitle import setproctitle

    setproctitle(f"airflow {arguments[0]}")
    sys.argv = ["airflow", *arguments]
    parsed = get_parser().parse_args(arguments)
    parsed.func(parsed)


def _api_server() -> None:
    api_signals.set_serving(False)  # One that was killed could not say so.
    _airflow("api-server")


def _scheduler() -> None:
    from pilake.airflow.master import watch

    watch.start()  # It runs as threads of the scheduler, because even a fork costs 35 MiB.
    _airflow("scheduler", "--skip-serve-logs")


def _prepare_database() -> None:
    """Migrate. After a reboot Docker starts all containers at once, so the database may not be up yet."""
    from airflow.utils import db
    from airflow.utils.session import create_session
    from sqlalchemy import text
    from sqlalchemy.exc import OperationalError

    try:
        with create_session() as session:
            session.execute(text("SELECT 1"))
    except OperationalError:
        print("Waiting for PostgreSQL.")
        sys.exit(1)
    try:
        db.check_migrations(timeout=1)
    except TimeoutError:
        _airflow("db", "migrate")
    with create_session() as session:
        # No other scheduler exists, so the new one need not wait to adopt the tasks of the last.
        session.execute(text("UPDATE job SET state = 'failed' WHERE state = 'running'"))
