"""The DAG that maintains the lake."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.sdk import DAG, Context

from pilake.airflow.errors import StoppableOperator
from pilake.airflow.version_check import require_masters_version
from pilake.airflow.workspaces import workspace_at

# A try needs every table to succeed, so the tries are spread over an hour, beyond any one outage.
_RETRIES = {"retries": 7, "retry_delay": timedelta(seconds=30), "retry_exponential_backoff": 2.0}


def upkeep_dag(dag_file: str | Path, *, schedule: str | None = "17 6 * * *") -> DAG:
    """The DAG `pilake_upkeep`. `dag_file` is the caller's `__file__`, and the schedule is in UTC."""
    dag = DAG(
        dag_id="pilake_upkeep",
        description="Trims, compacts and prunes the lake's tables.",
        schedule=schedule,
        start_date=datetime(2025, 1, 1, tzinfo=UTC),
        catchup=False,
        max_active_runs=1,
        is_paused_upon_creation=False,
        default_args={"owner": "pilake", **_RETRIES},
        tags={"pilake"},
    )
    dag.fileloc = str(dag_file)
    _MaintainOperator(task_id="maintain", dag=dag)
    return dag


class _MaintainOperator(StoppableOperator):
    def _work(self, context: Context) -> dict[str, int]:
        from pilake.project.upkeep import maintain_unattended

        workspace = workspace_at(self.dag.fileloc)
        require_masters_version(workspace)
        tables = []
        for done in maintain_unattended(workspace):
            self.log.info("%s", done)
            tables.append(done)
        if errors := [done.error for done in tables if done.error]:
            raise max(errors, key=lambda error: error.retryable)
        figures = ("trimmed_rows", "merged_files", "removed_files", "freed_bytes")
        return {name: sum(getattr(done, name) for done in tables) for name in figures}
