"""Logs in to a private image registry through Airflow's Docker provider."""

from typing import Any

from airflow.providers.docker.hooks.docker import DockerHook
from airflow.sdk import Connection as AirflowConnection
from airflow.sdk.exceptions import AirflowException
from docker.api import APIClient
from docker.client import DockerClient
from docker.constants import DEFAULT_UNIX_SOCKET

from pilake.connections import Connection
from pilake.containers import TIMEOUT
from pilake.errors import TransientError


class _Address(DockerClient):
    """Keeps the address that `from_env` finds, which the hook must be told, and makes no client of its own."""

    def __init__(self, base_url: str = DEFAULT_UNIX_SOCKET, tls: Any = None, **options: Any) -> None:
        self.base_url, self.tls = base_url, tls


def provider_login(registry: Connection) -> APIClient:
    """A client of this machine's Docker engine that is logged in to the registry."""

    class Hook(DockerHook):
        @classmethod
        def get_connection(cls, conn_id: str) -> AirflowConnection:
            """The connection may come from the workspace's `.env`, where Airflow does not look."""
            return AirflowConnection(
                conn_id=conn_id,
                host=registry.host,
                port=registry.port,
                login=registry.login,
                password=registry.password,
            )

    engine = _Address.from_env()
    try:
        return Hook(registry.id, base_url=engine.base_url, tls=engine.tls, timeout=TIMEOUT).api_client
    except AirflowException as error:
        raise TransientError(f"Docker does not answer: {error}", "Check that it is running.") from None
