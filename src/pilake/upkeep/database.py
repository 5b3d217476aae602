"""Copies Airflow's database while it is in use, and back: a master's PostgreSQL, or embedded Airflow's SQLite."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from pilake.cluster.master import Master
from pilake.cluster.settings import is_master
from pilake.errors import PilakeError
from pilake.workspace import Workspace

POSTGRES = "airflow.dump"
SQLITE = "local/airflow/airflow.db"
_INSIDE = "/tmp/pilake-backup.dump"
# Their messages were in Redis, which is not backed up. Running tasks are retried once their heartbeats are missed.
_REQUEUE = "UPDATE task_instance SET state = 'scheduled', external_executor_id = NULL WHERE state = 'queued'"


def dump(workspace: Workspace, target: Path) -> str | None:
    """Write the database to a file. Gives its name in the backup, or None if there is no database."""
    if is_master(workspace.root):
        master = Master(workspace.root)
        if not master.compose("ps", "--quiet", "postgres"):
            raise PilakeError("The master is not running, so it cannot be backed up.", "Run `pilake master up`.")
        _postgres(master, "pg_dump", "--format=custom", f"--file={_INSIDE}")
        master.compose("cp", f"postgres:{_INSIDE}", str(target))
        master.compose("exec", "-T", "postgres", "rm", _INSIDE)
        return POSTGRES
    embedded = workspace.local_dir / "airflow" / "airflow.db"
    if not embedded.is_file():
        return None
    with closing(sqlite3.connect(embedded)) as source, closing(sqlite3.connect(target)) as copy:
        source.backup(copy)
    return SQLITE


def load(master: Master, source: Path) -> None:
    """Replace the master's database. Airflow must be stopped."""
    _wait_until_ready(master)
    master.compose("cp", str(source), f"postgres:{_INSIDE}")
    _postgres(master, "psql", "--command=DROP SCHEMA IF EXISTS public CASCADE; CREATE SCHEMA public")
    _postgres(master, "pg_restore", "--single-transaction", "--dbname=postgres", _INSIDE)
    _postgres(master, "psql", f"--command={_REQUEUE}")
    master.compose("exec", "-T", "postgres", "rm", _INSIDE)


def _postgres(master: Master, program: str, *arguments: str) -> None:
    master.compose("exec", "-T", "postgres", program, "--username=postgres", *arguments)


def _wait_until_ready(master: Master) -> None:
    deadline = time.monotonic() + 600
    while True:
        try:
            return _postgres(master, "pg_isready")
        except PilakeError:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)
