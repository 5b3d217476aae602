"""Starts embedded Airflow: SQLite, this machine only, with its files in the workspace's local folder."""

import importlib.util
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from base64 import urlsafe_b64encode
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock

from pilake.errors import ConfigError, PilakeError
from pilake.workspace import Workspace

_MODULE = [sys.executable, "-m", "pilake.airflow.master.embedded"]
_HOUSEKEEPING = [sys.executable, "-m", "pilake.airflow.master.housekeeping"]
_PASSWORDS = "passwords.json"
_SCHEDULER_STARTS = 10


class EmbeddedAirflow:
    def __init__(self, workspace: Workspace) -> None:
        if importlib.util.find_spec("airflow") is None:
            raise ConfigError(
                "Airflow is not installed. It does not run on Windows itself.", "Use WSL, or `pilake run`."
            )
        self.workspace = workspace
        self.home = workspace.local_dir / "airflow"
        self.log = self.home / "embedded.log"
        self.home.mkdir(parents=True, exist_ok=True, mode=0o700)

    def run(self, pipeline: str, conf: dict[str, object], date: datetime | None) -> dict[str, str]:
        """Run one DAG to its end, and give each task's state."""
        exchange = self.home / f"run-{os.getpid()}.json"  # A parameter's value stays off the command line.
        try:
            exchange.write_text(json.dumps({"conf": conf, "date": date and date.isoformat()}))
            self._call([*_MODULE, pipeline, str(exchange)])
            return dict(json.loads(exchange.read_text()))
        finally:
            exchange.unlink(missing_ok=True)

    def _secret(self, name: str, value: str) -> str:
        """A generated value that is kept, so that every Airflow process has the same one."""
        path = self.home / name
        with FileLock(self.home / "secrets.lock"):
            if not (path.exists() and path.stat().st_size):
                path.touch(mode=0o600)
                path.write_text(value)
            return path.read_text()

    def clean(self) -> None:
        """Remove old runs and their logs."""
        self._call(_HOUSEKEEPING, self.home / "housekeeping.log")

    def serve(self, port: int) -> None:
        """Run the scheduler and the web UI until interrupted."""
        if _listening(port):
            raise ConfigError(f"Port {port} is in use.", "Choose another with --port.")
        password = json.loads(self._secret(_PASSWORDS, json.dumps({"admin": secrets.token_urlsafe(12)})))["admin"]
        self._call(_MODULE)
        with self.log.open("ab") as log, ExitStack() as stack:

            def start(*service: str) -> subprocess.Popen[bytes]:
                command = [sys.executable, "-m", "airflow", *service]
                process = subprocess.Popen(
                    command, env=self._environment(port), stdout=log, stderr=log, cwd=self.workspace.root
                )
                stack.callback(_stop, process)
                return process

            processes = [start("api-server"), start("dag-processor")]
            scheduler, starts_left = None, _SCHEDULER_STARTS
            announced, clean_at = False, time.monotonic() + 600
            while all(process.poll() is None for process in processes):
                # The scheduler's tasks need the API. On SQLite a backfill that meets a lock can end the scheduler.
                if _listening(port) if scheduler is None else scheduler.poll() is not None:
                    if not starts_left:
                        break
                    scheduler, starts_left = start("scheduler", "--skip-serve-logs"), starts_left - 1
                if scheduler and not announced:
                    address = f"http://127.0.0.1:{port}"
                    print(f"Airflow is at {address} (user admin, password {password}). Ctrl+C stops it.", flush=True)
                    announced = True
                if time.monotonic() > clean_at:
                    clean_at += 86400
                    with suppress(PilakeError):  # it has a log of its own, and is tried again tomorrow
                        self.clean()
                time.sleep(0.5)
        raise PilakeError("Embedded Airflow stopped.", f"Its log is {self.log}.")

    def _call(self, command: list[str], path: Path | None = None) -> None:
        path = path or self.log
        with path.open("wb") as log:
            done = subprocess.run(
                command, env=self._environment(), stdout=log, stderr=log, cwd=self.workspace.root, check=False
            )
        if done.returncode:
            raise PilakeError("Embedded Airflow failed.", f"Its log is {path}.")

    def _environment(self, port: int = 8080) -> dict[str, str]:
        tunable = {
            "CORE__LOAD_EXAMPLES": "false",
            "CORE__PARALLELISM": "2",
            "DAG_PROCESSOR__PARSING_PROCESSES": "1",
            "DAG_PROCESSOR__REFRESH_INTERVAL": "30",
            "WORKERS__EXECUTION_API_TIMEOUT": "60",
        }
        fixed = {
            "CORE__DAGS_FOLDER": str(self.workspace.root / "dags"),
            "CORE__PLUGINS_FOLDER": str(self.workspace.root / "plugins"),
            "CORE__EXECUTOR": "LocalExecutor",
            "CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
            "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin",
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.home / _PASSWORDS),
            "CORE__FERNET_KEY": self._secret("fernet.key", urlsafe_b64encode(secrets.token_bytes(32)).decode()),
            "API_AUTH__JWT_SECRET": self._secret("jwt.key", secrets.token_urlsafe(64)),
            "API__SECRET_KEY": self._secret("api.key", secrets.token_urlsafe(32)),
            "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{Path(self.home, 'airflow.db')}",
            "API__HOST": "127.0.0.1",
            "API__PORT": str(port),
        }
        return {
            **{f"AIRFLOW__{name}": value for name, value in tunable.items()},
            **os.environ,
            **{f"AIRFLOW__{name}": value for name, value in fixed.items()},
            "AIRFLOW_HOME": str(self.home),
            "DO_NOT_TRACK": "1",
        }


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(20)
    except subprocess.TimeoutExpired:
        process.kill()
