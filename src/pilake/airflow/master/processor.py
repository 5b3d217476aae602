"""Airflow's DAG processor, made to read all of a new deployment at once and to say when it has."""

import json
import time
from functools import cached_property
from pathlib import Path

import httpx
from airflow.dag_processing.manager import DagFileInfo, DagFileProcessorManager
from airflow.models import DagModel
from airflow.models.errors import ParseImportError
from airflow.sdk.api.client import Client
from airflow.utils.session import create_session
from sqlalchemy import select, update

from pilake.cluster.code import Shelf
from pilake.cluster.gateway import PARSED_FILE
from pilake.private_files import write_private
from pilake.settings import environment

BUNDLE = "pilake"
REST_SECONDS = 9  # A callback, or a click on Reparse, waits at most this.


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


class RestingProcessor(DeploymentProcessor):
    """Between deployments it only watches for the next. It starts its copy of the tasks' API on first use."""

    def _service_processor_sockets(self, timeout: float | None = 1.0) -> None:
        """Airflow waits here for the rest of each second, and then asks the database for work again."""
        if not (self._processors or self._file_queue):
            shelf, until = Shelf(Path(environment.local_dir)), time.monotonic() + REST_SECONDS
            while (deployed := shelf.current()) == self._reported and time.monotonic() < until:
                time.sleep(1)
            if deployed != self._bundle_versions.get(BUNDLE):
                self.request_bundle_refresh(BUNDLE)
        super()._service_processor_sockets(timeout)

    @cached_property
    def client(self) -> Client:
        api = self._api_server

        class LazyTransport(httpx.BaseTransport):
            def handle_request(self, request: httpx.Request) -> httpx.Response:
                return api.transport.handle_request(request)

        client = Client(base_url=None, token="", dry_run=True, transport=LazyTransport())
        client.base_url = httpx.URL("http://in-process.invalid./")
        return client


def _report(version: str) -> None:
    with create_session() as session:
        # Every file has been read, so these DAGs are gone. Airflow would go on scheduling them for a while.
        gone = (DagModel.bundle_name == BUNDLE, DagModel.bundle_version != version)
        session.execute(update(DagModel).where(*gone).values(is_stale=True))
        errors = [
            f"dags/{error.filename}: {(error.stacktrace or '').strip()[-600:]}"
            for error in session.scalars(select(ParseImportError))
        ]
        dags = session.execute(select(DagModel.dag_id, DagModel.is_paused).where(~DagModel.is_stale)).all()
    path = Path(environment.local_dir, PARSED_FILE)
    known = json.loads(path.read_bytes()).get("dags", []) if path.exists() else []
    new = sorted(name for name, paused in dags if paused and name not in known)
    report = {"version": version, "errors": errors, "dags": [name for name, _ in dags], "new": new}
    write_private(path, json.dumps(report))
