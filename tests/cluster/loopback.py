"""A master on loopback: the real gateway, MinIO and Redis, with no Airflow and no Docker."""

import hashlib
import json
import re
import ssl
import threading
from contextlib import ExitStack, contextmanager, nullcontext

import pytest
import redis

from pilake.cluster import tls
from pilake.cluster.client import MasterClient
from pilake.cluster.gateway import Gateway
from pilake.cluster.master import Master
from pilake.cluster.settings import MasterSettings, initialize, update_dotenv
from pilake.connections import S3Settings
from pilake.errors import ConfigError
from pilake.lake.minio_users import LAKE_POLICY, MinioUsers, reader_id, reader_secret
from pilake.lake.store import BucketStore
from tests.support.project import Project
from tests.support.tools import ROOT, conda_bin, free_port, listening, running


class LoopbackMaster(ExitStack):
    def __init__(self, folder, minio):
        super().__init__()
        self.project, self.folder, self.minio = Project(folder / "master"), folder, minio
        self.root, self.gateway = self.project.root, None
        initialize(self.root, address="pi.example", data=None, tls=False, own_s3=False)
        lake = minio.new_lake()
        ports = {"PILAKE_MASTER_GATEWAY_PORT": str(free_port()), "PILAKE_MASTER_REDIS_PORT": str(free_port())}
        root = {"PILAKE_MASTER_MINIO_USER": minio.user, "PILAKE_MASTER_MINIO_PASSWORD": minio.password}
        where = {name: lake[name] for name in ("PILAKE_LAKE", "AWS_ENDPOINT_URL")}
        update_dotenv(self.root, {"PILAKE_MASTER_ADDRESS": "127.0.0.1", **ports, **root, **where})

    @property
    def settings(self):
        return MasterSettings(self.root)

    @property
    def client(self):
        return MasterClient(self.settings.for_this_machine())

    def up(self):
        """What `pilake master up` does, with processes in place of containers."""
        self.close()
        self._start_redis()
        self._make_lake_user()
        master = Master(self.root)
        master._publish(master._pack())
        self._start_gateway()
        self.client.tell("/accounts", None)
        return self

    def use_tls(self):
        """Only the gateway gets it, since MinIO is shared with other tests."""
        update_dotenv(self.root, {"PILAKE_MASTER_TLS": "yes"})
        tls.issue(self.settings.data, "127.0.0.1")
        self.up()

    def invitation(self, kind="worker"):
        return Master(self.root)._invitation(kind, 1)

    def enrol(self, name, invitation=None, **asked):
        """A PC's settings, asked for as the join command does."""
        door = MasterClient({"PILAKE_GATEWAY_URL": invitation or self.invitation(asked.get("kind", "worker"))})
        return door.tell("/members", {"name": name, "kind": "worker", "id": name, **asked})["settings"]

    def _start_redis(self):
        typed, users = self.settings.typed, self.settings.data / "redis" / "users.acl"
        others = re.sub(r"(?m)^user default .*\n", "", users.read_text()) if users.exists() else ""
        digest = hashlib.sha256(typed.master_redis_password.encode()).hexdigest()
        users.write_text(f"user default on #{digest} ~* &* +@all\n{others}")
        command = [conda_bin("redis-server") / "redis-server", "--bind", "127.0.0.1", "--port", typed.master_redis_port]
        command += ["--aclfile", users, "--dir", users.parent, "--save", ""]
        self.enter_context(running(command, self.folder / "redis.log", lambda: listening(typed.master_redis_port)))

    def _make_lake_user(self):
        values, script = self.settings.values, (ROOT / "docker/services.sh").read_text()
        bucket = values["PILAKE_LAKE"].split("/")[2]
        policies = json.loads(re.search(r"(?s)<<POLICIES\n(.*?)POLICIES", script)[1].replace("$bucket", bucket))
        users = MinioUsers(values, self.minio.user, self.minio.password)
        users._import(policies=policies)
        users.add({values["AWS_ACCESS_KEY_ID"]: (values["AWS_SECRET_ACCESS_KEY"], LAKE_POLICY)})

    def _start_gateway(self):
        settings, context = self.settings, None
        if settings.tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(settings.data / "tls/public.crt", settings.data / "tls/private.key")
        address, given = ("127.0.0.1", settings.typed.master_gateway_port), settings.for_airflow()
        given |= {"PILAKE_CA_FILE": settings.ca_file}
        gateway = Gateway(address, settings.shared, settings.typed.cluster_key, tls=context, settings=given)
        self.gateway = self.enter_context(gateway)
        threading.Thread(target=gateway.serve_forever, args=(0.01,), daemon=True).start()
        self.callback(gateway.shutdown)


@pytest.fixture
def master(tmp_path, minio):
    with LoopbackMaster(tmp_path, minio) as found:
        yield found.up()


def store(settings, user=None, secret=None):
    keys = {
        "access_key": user or settings["AWS_ACCESS_KEY_ID"],
        "secret_key": secret or settings["AWS_SECRET_ACCESS_KEY"],
    }
    return BucketStore(
        settings["PILAKE_LAKE"], S3Settings(endpoint=settings["AWS_ENDPOINT_URL"], region="us-east-1", **keys)
    )


def reader(settings):
    """The lake as a PC's Superset sees it."""
    return store(settings, reader_id(settings["AWS_ACCESS_KEY_ID"]), reader_secret(settings["AWS_SECRET_ACCESS_KEY"]))


def admitted_by(settings, network=nullcontext):
    """The services that accept the keys in a machine's settings. Redis and the gateway are called within `network`."""

    def queue():
        with redis.from_url(settings["PILAKE_REDIS_URL"]) as connection:
            connection.llen("default")

    tries = {
        "lake": lambda: store(settings).put("_work/probe", b"x"),
        "reader": lambda: reader(settings).folders("03_gold"),
        "gateway": lambda: MasterClient(settings).workers(),
        **({"queue": queue} if "PILAKE_REDIS_URL" in settings else {}),
    }
    admitted = set()
    for service, attempt in tries.items():
        with _refusal(), network() if service in ("gateway", "queue") else nullcontext():
            attempt()
            admitted.add(service)
    return admitted


@contextmanager
def _refusal():
    """A service that is merely down must not pass for one that refuses."""
    try:
        yield
    except redis.AuthenticationError:
        pass
    except ConfigError as error:
        if not re.search("refused access|key is wrong", str(error)):
            raise
