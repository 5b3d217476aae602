"""Airflow's DAG processor, made to read all of a new deployment at once and to say when it has."""

import json
from pathlib import Path

from airflow.dag_processing.manager import DagFileInfo, DagFileProcessorManager
from airflow.models import DagModel
from airflow.models.errors import ParseImportError
from airflow.utils.session import create_session
from sqlalchemy import select, update

from pilake.cluster.gateway import PARSED_FILE
from pilake.private_files import write_private
from pilake.settings import environment

BUNDLE = "pilake"


class DeploymentProcessor(DagFileProcessorManager):
    _queued: str | None = None
    _reported: str | None = None

    def prepare_file_queue(self, known_files: dict[str, set[DagFileInfo]]) -> None:
        """Airflow calls this whenever its queue is empty."""
        version = self._bundle_versions.get(BUNDLE)
        if version is None or version == self._reported:
            super().prepare_file_queue(known_files)
        elif self._processors:
            return  # A parse that is still running may be of the old code, so it must end first.
        elif self._queued not in (None, version):  # It is None at the start, when Airflow queues every file.
            self._queued = version
            self._add_files_to_queue(list(known_files[BUNDLE]), mode="back")
        else:
            self._queued = self._reported = version
            _report(version)


def _report(version: str) -> None:
    with create_session() as session:
        # Every file has been read, so these DAGs are gone. Airflow would go on scheduling them for a while.
        gone = (DagModel.bundle_name == BUNDLE, DagModel.bundle_version != version)
        session.execute(update(DagModel).where(*gone).values(is_stale=True))
        errors = [
            f"dags/{error.filename}: {(error.stacktrace or '').strip()[-600:]}"
            for error in session.scalars(select(ParseImportError))
        ]
    write_private(Path(environment.local_dir, PARSED_FILE), json.dumps({"version": version, "errors": errors}))
