"""The workspace as a DAG file and a task see it."""

from pathlib import Path
from typing import Any

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from pilake.connections import Connection
from pilake.workspace import Workspace


def workspace_at(path: str | Path) -> Workspace:
    """The workspace that holds a path. Its connections are Airflow's, then those in `.env`."""
    return Workspace(Workspace.find(path).root, connections=_airflow_connection, registry_login=_registry_login)


def _airflow_connection(conn_id: str) -> Connection | None:
    try:
        found = BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        return None
    return Connection(
        id=conn_id,
        type=found.conn_type or "",
        host=found.host or "",
        port=found.port,
        login=found.login or "",
        password=found.password or "",
        schema=found.schema or "",
        # Airflow's form stores an empty field as null, which a driver would take for the text "None".
        extra={name: value for name, value in found.extra_dejson.items() if value is not None},
    )


def _registry_login(registry: Connection) -> Any:
    """Imports the Docker provider only when an image is fetched, because parsing a DAG must stay light."""
    from pilake.airflow.registry import provider_login

    return provider_login(registry)
