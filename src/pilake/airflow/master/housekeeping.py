"""Removes Airflow's old rows. It runs beside the database, which a task cannot reach."""

import os
from contextlib import redirect_stdout
from datetime import timedelta
from pathlib import Path

import pendulum
from airflow.configuration import conf
from airflow.models import DagRun
from airflow.utils.db_cleanup import run_cleanup
from airflow.utils.session import create_session
from sqlalchemy import delete, func, select

from pilake.cluster.logs import remove_older
from pilake.workspace import Workspace

_TABLES = ["job", "log", "asset_event", "callback", "revoked_token"]


def clean_rows(days: float) -> None:
    before = pendulum.now("UTC") - timedelta(days=days)
    # Airflow's own clean-up goes by a run's start, and would take a run that still waits for a worker.
    # The scheduler counts from a DAG's last run, so that stays. A run's tasks and XComs go with it.
    newest = select(func.max(DagRun.id)).group_by(DagRun.dag_id, DagRun.run_type)
    with create_session() as session:
        old = delete(DagRun).where(DagRun.end_date < before, DagRun.id.not_in(newest))
        session.execute(old.execution_options(synchronize_session=False))
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        run_cleanup(
            clean_before_timestamp=before,
            table_names=_TABLES,
            confirm=False,
            skip_archive=True,
            batch_size=2000,
            error_on_cleanup_failure=True,
        )


if __name__ == "__main__":  # Airflow on one machine runs it as a program.
    kept_days = Workspace.find().settings.log_days
    clean_rows(kept_days)
    remove_older(Path(conf.get("logging", "base_log_folder")), kept_days)
