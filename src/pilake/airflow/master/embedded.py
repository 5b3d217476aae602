"""Airflow on one machine with SQLite. The command line starts this module in a process of its own."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

from pilake.startup import start_lightly


def migrate() -> None:
    """Create or upgrade the database, once for each version of Airflow."""
    import airflow
    from airflow.configuration import AIRFLOW_HOME
    from filelock import FileLock

    marker = Path(AIRFLOW_HOME, f"migrated-{airflow.__version__}")
    with FileLock(Path(AIRFLOW_HOME, "migrate.lock")):
        if not (marker.exists() and Path(AIRFLOW_HOME, "airflow.db").exists()):
            from airflow.utils.db import upgradedb

            upgradedb()
            marker.touch()


def run(name: str, exchange: str) -> None:
    """Run a DAG in this process as the file `exchange` asks, and leave each task's state in that file."""
    from airflow import settings

    from pilake.airflow.dags import pipeline_dags

    dag = pipeline_dags(Path(settings.DAGS_FOLDER, "pilake_dags.py"))[name]
    for task in dag.tasks:
        task.retries = 0  # A person is waiting at the terminal, so a failure is shown at once.
    asked = json.loads(Path(exchange).read_text())
    date = datetime.fromisoformat(asked["date"]) if asked["date"] else datetime.now(UTC)
    dag_run = dag.test(run_conf=asked["conf"], logical_date=date)
    Path(exchange).write_text(json.dumps({task.task_id: task.state for task in dag_run.get_task_instances()}))


if __name__ == "__main__":
    start_lightly()
    migrate()
    if sys.argv[1:]:
        run(*sys.argv[1:])
