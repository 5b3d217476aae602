"""Old rows and logs, in a real database of embedded Airflow."""

import os
import sqlite3
from contextlib import closing

import pytest

from pilake.upkeep.backup import back_up
from pilake.upkeep.recover import Recovery
from tests.support.project import Project

pytestmark = pytest.mark.slow
LONG_AGO = "2020-01-01 00:00:00.000000"


def test_maintain_removes_old_runs_and_logs_and_a_backup_keeps_the_rest(project, tmp_path):
    project.cli("init", project.root, "--empty", check=True)
    project.pipeline("shop", "silver: {one: {sql: SELECT 1 AS n}}")
    project.cli("run", "shop", "--airflow", check=True)
    home = project.workspace.local_dir / "airflow"
    logs = {name: project.write(home / "logs" / name / "attempt=1.log", "a line\n") for name in ("old", "new")}
    os.utime(logs["old"], (0, 0))
    with closing(sqlite3.connect(home / "airflow.db")) as database, database:
        database.execute("UPDATE dag_run SET start_date = ?1, end_date = ?1", [LONG_AGO])
        database.execute("UPDATE log SET dttm = ?", [LONG_AGO])
        assert database.execute("SELECT count(*) FROM task_instance").fetchone() > (0,)
        columns = "dag_id, run_id, run_type, run_after, start_date, end_date, state, log_template_id"
        for run, ended, state in (("waiting", None, "running"), ("last", LONG_AGO, "success")):
            row = (run, LONG_AGO, ended, state)
            database.execute(f"INSERT INTO dag_run ({columns}) VALUES ('shop', ?1, 'manual', ?2, ?2, ?3, ?4, 1)", row)

    project.cli("maintain", check=True)

    assert [name for name, path in logs.items() if path.exists()] == ["new"]
    back_up(project.workspace, tmp_path / "backup")
    blank = Project(tmp_path / "blank")
    Recovery(blank.root, tmp_path / "backup", print).everything(None, pytest.fail)
    with closing(sqlite3.connect(blank.workspace.local_dir / "airflow/airflow.db")) as database:
        assert database.execute("SELECT run_id FROM dag_run ORDER BY 1").fetchall() == [("last",), ("waiting",)]
        for table in ("task_instance", "xcom", "log"):
            assert database.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)
