"""The folder that holds a user's pipelines, and the settings that apply in it."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from pilake.connections import Connection, S3Settings, parse_connection
from pilake.errors import ConfigError
from pilake.settings import Settings, environment

ConnectionLookup = Callable[[str], Connection | None]
RegistryLogin = Callable[[Connection], Any]  # It returns a Docker client that is logged in.


class Workspace:
    """Settings come from the environment first, then from `.env` in the root.

    Airflow passes its own ways to look up `connections` and to log in to an image registry.
    """

    def __init__(
        self,
        root: Path | str,
        *,
        connections: ConnectionLookup | None = None,
        registry_login: RegistryLogin | None = None,
    ) -> None:
        self.root = Path(root).resolve()
        self.pipelines_dir = self.root / "dags" / "pipelines"
        self.spark_jobs_dir = self.root / "spark_jobs"
        self.python_jobs_dir = self.root / "python_jobs"
        self.stacks_dir = self.root / "stacks"
        self.registry_login = registry_login
        self._connections = connections
        self.looked_up: dict[str, Connection] = {}  # The connections found so far, whose secrets errors must hide.

    @classmethod
    def find(cls, path: Path | str | None = None) -> "Workspace":
        """The nearest workspace at or above a path. The default is PILAKE_WORKSPACE, or the current folder."""
        start = Path(path or environment.workspace or Path.cwd()).resolve()
        for folder in (start, *start.parents):
            if (folder / "dags" / "pipelines").is_dir():
                return cls(folder)
        raise ConfigError(
            f"{start} is not in a Pilake workspace: there is no dags/pipelines folder.",
            "Go to your workspace, or make one with `pilake init DIR`.",
        )

    @cached_property
    def dotenv(self) -> dict[str, str]:
        """The values in `.env`, taken literally."""
        path = self.root / ".env"
        values = dotenv_values(path, interpolate=False, encoding="utf-8-sig") if path.is_file() else {}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def settings(self) -> Settings:
        return Settings(os.environ, self.dotenv)

    def setting(self, name: str, default: str = "") -> str:
        """A variable that is not one of `settings`, such as AWS_REGION or one that a user's Compose file names."""
        return os.environ.get(name) or self.dotenv.get(name) or default

    @property
    def local_dir(self) -> Path:
        """This machine's own files: scratch space, connector environments, embedded Airflow."""
        return self.root / self.settings.local_dir

    @property
    def spark_jars_dir(self) -> Path:
        return self.root / (self.settings.spark_jars or self.local_dir / "jars")

    @property
    def lake_url(self) -> str:
        """An absolute folder, or s3://bucket/prefix with no trailing slash."""
        value = self.settings.lake
        if re.match(r"s3a?://[^/]", value):
            return "s3://" + value.partition("://")[2].rstrip("/")
        if "://" in value:
            raise ConfigError("PILAKE_LAKE must be a folder or s3://bucket/prefix.")
        return str((self.root / Path(value).expanduser()).resolve())

    def s3(self) -> S3Settings:
        """The S3 server's settings. Keys are required, so that no client asks a cloud metadata service for them."""
        access_key, secret_key = self.setting("AWS_ACCESS_KEY_ID"), self.setting("AWS_SECRET_ACCESS_KEY")
        if not (access_key and secret_key):
            raise ConfigError(
                "S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
                "Set them in the environment or in .env, with AWS_ENDPOINT_URL for MinIO.",
            )
        return S3Settings(
            endpoint=self.setting("AWS_ENDPOINT_URL").rstrip("/"),
            region=self.setting("AWS_REGION") or self.setting("AWS_DEFAULT_REGION", "us-east-1"),
            access_key=access_key,
            secret_key=secret_key,
            ca_file=self.settings.s3_ca_file,
        )

    def connection(self, conn_id: str) -> Connection:
        if found := self.find_connection(conn_id):
            return found
        raise ConfigError(
            f"There is no connection '{conn_id}'.",
            f"Add it in Airflow, or set AIRFLOW_CONN_{conn_id.upper()} in the environment or in .env.",
        )

    def find_connection(self, conn_id: str) -> Connection | None:
        if self._connections and (found := self._connections(conn_id)):
            self.looked_up[conn_id] = found
            return found
        text = self.setting(f"AIRFLOW_CONN_{conn_id.upper()}")
        return parse_connection(conn_id, text) if text else None

    def with_connection(self, added: Connection) -> "Workspace":
        """The same workspace with one more connection."""
        return Workspace(
            self.root,
            connections=lambda conn_id: added if conn_id == added.id else self.find_connection(conn_id),
            registry_login=self.registry_login,
        )
