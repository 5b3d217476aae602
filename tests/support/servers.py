"""Real MinIO, PostgreSQL, Redis and MongoDB on loopback, as context managers."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

from tests.support.tools import conda_bin, free_port, listening, running


@dataclass
class Server:
    port: int
    user: str = ""
    password: str = ""
    url: str = ""
    data: Path | None = None
    process: subprocess.Popen | None = None


class Minio(Server):
    def new_lake(self):
        """The settings of a lake in a new bucket."""
        bucket = f"test-{secrets.token_hex(6)}"
        (self.data / bucket).mkdir()  # a single-drive MinIO takes each folder as a bucket
        return {
            "PILAKE_LAKE": f"s3://{bucket}/lake",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.user,
            "AWS_SECRET_ACCESS_KEY": self.password,
        }


@contextmanager
def server_folder():
    """A folder that an unprivileged user can enter."""
    folder = Path(tempfile.mkdtemp(prefix="pilake-server-"))
    folder.chmod(0o777)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def answers(url):
    try:
        return requests.get(url, timeout=5).ok
    except requests.RequestException:
        return False


@contextmanager
def minio_server():
    port, password = free_port(), secrets.token_hex(12)
    url = f"http://127.0.0.1:{port}"
    env = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": password, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with server_folder() as folder:
        (folder / "data").mkdir()
        command = [conda_bin("minio-server") / "minio", "server", folder / "data", "--address", f"127.0.0.1:{port}"]
        env = {**os.environ, **env, "HOME": str(folder)}
        with running(command, folder / "log", lambda: answers(f"{url}/minio/health/cluster"), env=env) as process:
            yield Minio(port, "tester", password, url, folder / "data", process)


@contextmanager
def postgres_server():
    tools, port, password = conda_bin("postgresql=18"), free_port(), secrets.token_hex(12)
    user = {"user": "nobody"} if os.getuid() == 0 else {}
    with server_folder() as folder:
        (folder / "password").write_text(password)
        data = folder / "data"
        initdb = [
            tools / "initdb",
            "-N",
            "-E",
            "UTF8",
            "-U",
            "tester",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            data,
        ]
        subprocess.run(initdb, check=True, capture_output=True, cwd=folder, **user)
        command = [tools / "postgres", "-D", data, "-F", "-h", "127.0.0.1", "-p", port, "-k", folder]
        probe = [tools / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
        with running(command, folder / "log", lambda: subprocess.call(probe) == 0, cwd=folder, **user) as process:
            yield Server(
                port, "tester", password, f"postgresql://tester:{password}@127.0.0.1:{port}/postgres", data, process
            )


@contextmanager
def redis_server():
    port, password = free_port(), secrets.token_hex(12)
    with server_folder() as folder:
        (folder / "conf").write_text(f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\ndir {folder}\n')
        command = [conda_bin("redis-server") / "redis-server", folder / "conf"]
        with running(command, folder / "log", lambda: listening(port)) as process:
            yield Server(port, "", password, f"redis://:{password}@127.0.0.1:{port}/0", folder, process)


@contextmanager
def mongodb_server():
    port = free_port()
    with server_folder() as folder:
        command = [conda_bin("mongodb") / "mongod", "--dbpath", folder, "--bind_ip", "127.0.0.1", "--port", port]
        command += ["--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"]
        with running(command, folder / "log", lambda: listening(port)) as process:
            yield Server(port, url=f"mongodb://127.0.0.1:{port}", data=folder, process=process)
