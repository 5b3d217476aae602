"""Pilake's own threads on the master: the gateway, and a look at Airflow's queued tasks every few seconds."""

import json
import logging
import os
import ssl
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import redis
from airflow.configuration import conf
from airflow.exceptions import AirflowNotFoundException
from airflow.models import Connection as StoredConnection
from airflow.models import TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import select, update

from pilake.airflow.master import access, housekeeping
from pilake.cluster import logs
from pilake.cluster.alerts import Alerts
from pilake.cluster.gateway import Gateway
from pilake.cluster.roster import SILENCE
from pilake.cluster.waiting import Queued, Waiting
from pilake.connections import Connection, parse_connection
from pilake.settings import Settings, environment
from pilake.workspace import Workspace

INTERVAL_SECONDS = 10
# Seconds that a queued task may be missing from Redis. A worker starts one within a few of taking it.
LOST_AFTER = environment.lost_after
log = logging.getLogger(__name__)


def start() -> None:
    shared = Path(environment.local_dir)
    tls = None
    if certificate := conf.get("api", "ssl_cert"):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate, conf.get("api", "ssl_key"))
    address = ("0.0.0.0", environment.master_gateway_port)
    key = environment.required(Settings.cluster_key)
    gateway = Gateway(address, shared, key, tls=tls, settings=os.environ, token=access.token_for)
    threading.Thread(target=gateway.serve_forever, args=(60,), daemon=True).start()
    threading.Thread(target=_watch, args=(gateway,), daemon=True).start()


def _watch(gateway: Gateway) -> None:
    shared = gateway.shared
    workspace = Workspace(shared, connections=_connection)
    waiting, lost = Waiting(workspace), LostTasks(redis.from_url(conf.get("celery", "broker_url"), socket_timeout=30))
    tidy_at = time.monotonic() + 600
    time.sleep(SILENCE / 2)  # Workers that are on need this long to report to a new gateway.
    # In the container, the root folder lies on the disk that holds Docker's images, which is often the SD card.
    disks = {"the master's data disk": shared, "the master's system disk": Path("/")}
    alerts = Alerts(workspace, disks)
    while True:
        try:
            alerts.attend()  # This comes first and apart, since a full disk stops the database.
        except Exception:
            log.exception("Could not look at the master's disks and backup.")
        try:
            with create_session() as session:
                columns = (TaskInstance.dag_id, TaskInstance.queue, TaskInstance.queued_dttm)
                query = select(*columns, TaskInstance.external_executor_id).where(TaskInstance.state == "queued")
                rows = session.execute(query).all()
            now = datetime.now(UTC)
            queued = [Queued(dag, str(queue), (now - at).total_seconds()) for dag, queue, at, _ in rows if at]
            waiting.attend(queued, gateway.roster.workers())
            lost.requeue({row.external_executor_id: row.queue for row in rows if row.external_executor_id})
            if time.monotonic() > tidy_at:
                tidy_at = time.monotonic() + 86400
                days = workspace.settings.log_days
                logs.remove_older(shared / "logs", days)
                housekeeping.clean_rows(days)
        except Exception:  # The thread must outlive failures such as a restart of the database.
            log.exception("Could not look after the waiting tasks.")
        time.sleep(INTERVAL_SECONDS)


class LostTasks:
    """A power cut can lose a task between the database and a worker. Airflow would notice only at its queue timeout."""

    def __init__(self, broker: Any) -> None:
        self._broker = broker
        self._missing_since: dict[str, float] = {}

    def requeue(self, queues: dict[str, str]) -> None:
        """`queues` has the queue of each queued task, by its Celery id."""
        messages = [raw for queue in set(queues.values()) for raw in self._broker.lrange(queue, 0, -1)]
        missing = set(queues) - {json.loads(raw)["headers"]["id"] for raw in messages}
        now = time.monotonic()
        self._missing_since = {task: self._missing_since.get(task, now) for task in missing}
        if lost := [task for task, since in self._missing_since.items() if now - since > LOST_AFTER]:
            log.warning("Queueing %d tasks again that no worker received.", len(lost))
            expired = datetime.now(UTC) - timedelta(seconds=conf.getfloat("scheduler", "task_queued_timeout") + 1)
            with create_session() as session:
                still_lost = (TaskInstance.external_executor_id.in_(lost), TaskInstance.state == "queued")
                session.execute(update(TaskInstance).where(*still_lost).values(queued_dttm=expired))


def _connection(conn_id: str) -> Connection | None:
    try:
        return parse_connection(conn_id, StoredConnection.get_connection_from_secrets(conn_id).as_json())
    except AirflowNotFoundException:
        return None
