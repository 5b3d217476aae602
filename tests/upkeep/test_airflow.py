"""Old rows and logs, in a real database of embedded Airflow."""

import os
import sqlite3
from contextlib import closing

import pytest

from tests.support.project import Project
from tests.upkeep.helpers import load, shop

pytestmark = pytest.mark.slow
LONG_AGO = "2020-01-01 00:00:00.000000"


def test_maintain_removes_old_runs_and_logs_and_a_backup_keeps_the_rest(project, tmp_path):
    project.cli("init", project.root, "--empty", check=True)
    load(shop(project), 0)
    project.cli("run", "shop", "--airflow", check=True)
    home = project.workspace.local_dir / "airflow"
    logs = {name: project.write(home / "logs" / name / "attempt=1.log", "a line\n") for name in ("old", "new")}
    os.utime(logs["old"], (0, 0))
    with closing(sqlite3.connect(home / "airflow.db")) as database, database:
        columns = "dag_id, run_id, run_type, run_after, start_date, end_date, state, log_template_id"
        for dag, run, ended, state in (("shop", "old", LONG_AGO, "success"), ("other", "waiting", None, "running")):
            row = (dag, run, LONG_AGO, LONG_AGO, ended, state)
            database.execute(f"INSERT INTO dag_run ({columns}) VALUES (?, ?, 'manual', ?, ?, ?, ?, 1)", row)

    project.cli("maintain", check=True)

    assert [name for name, path in logs.items() if path.exists()] == ["new"]
    project.cli("backup", tmp_path / "backup", check=True)
    blank = Project(tmp_path / "blank")
    blank.cli("recover", tmp_path / "backup", check=True)
    with closing(sqlite3.connect(blank.workspace.local_dir / "airflow/airflow.db")) as database:
        runs = database.execute("SELECT dag_id, state, run_id = 'old' FROM dag_run ORDER BY 1").fetchall()
    assert runs == [("other", "running", 0), ("shop", "success", 0)]
