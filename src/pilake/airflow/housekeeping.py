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
from sqlalchemy import select

from pilake.cluster.logs import remove_older
from pilake.workspace import Workspace

# A run's tasks and their XComs go with it.
_TABLES = ["dag_run", "dag_version", "job", "log", "asset_event", "callback", "revoked_token"]


def clean_rows(days: float) -> None:
    before = pendulum.now("UTC") - timedelta(days=days)
    # Airflow goes by a run's start, and a run may wait longer than this for a worker that is off.
    unfinished = select(DagRun.dag_id).where(DagRun.start_date < before, DagRun.end_date.is_(None)).distinct()
    with create_session() as session:
        waiting = list(session.scalars(unfinished))
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        run_cleanup(
            clean_before_timestamp=before,
            table_names=_TABLES,
            exclude_dag_ids=waiting or None,
            confirm=False,
            skip_archive=True,
            batch_size=2000,
            error_on_cleanup_failure=True,
        )


if __name__ == "__main__":  # for embedded Airflow
    kept_days = float(Workspace.find().setting("PILAKE_LOG_DAYS", "30"))
    clean_rows(kept_days)
    remove_older(Path(conf.get("logging", "base_log_folder")), kept_days)
