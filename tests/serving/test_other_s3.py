"""A lake on an S3 server that is not MinIO: real SeaweedFS."""

import json
import secrets

import pytest
from minio import Minio

from pilake.errors import ConfigError
from pilake.serving.access import RECORDS, provide_keys
from tests.serving.helpers import copy_shop
from tests.support.servers import server_folder
from tests.support.tools import conda_bin, free_port, listening, running

pytestmark = [pytest.mark.server, pytest.mark.long]
PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


@pytest.fixture
def seaweedfs(project):
    """A client of the server, on which the project has its lake."""
    ports, secret = {name: free_port() for name in PORTS}, secrets.token_hex(12)
    address = f"127.0.0.1:{ports['s3.port']}"
    user = {"name": "tester", "credentials": [{"accessKey": "tester", "secretKey": secret}], "actions": ["Admin"]}
    with server_folder() as folder:
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        command = [conda_bin("seaweedfs") / "weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += ["-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
        command += [f"-s3.localSocket={folder}/s3", f"-filer.localSocket={folder}/filer", "-volume.preStopSeconds=0"]
        command += ["-master.volumeSizeLimitMB=8", "-volume.max=50", *(f"-{n}={port}" for n, port in ports.items())]
        with running(command, folder / "log", lambda: listening(ports["s3.port"]), cwd=folder):
            client = Minio(endpoint=address, access_key="tester", secret_key=secret, secure=False, region="us-east-1")
            client.make_bucket(bucket_name="lake")
            project.settings({"PILAKE_LAKE": "s3://lake/lake", "AWS_ENDPOINT_URL": f"http://{address}"})
            project.settings({"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": secret})
            yield client


def test_runs_work_and_a_reader_key_is_asked_for_with_no_admin_call(project, seaweedfs):
    copy_shop(project).run("shop")
    assert project.rows("SELECT sum(orders) FROM gold.revenue") == [(59,)]
    store = project.lake.store
    with pytest.raises(ConfigError, match=r"is not MinIO.*PILAKE_READER_KEY_ID"):
        provide_keys(project.workspace, store, ["gold.revenue"])
    assert not list(store.entries(RECORDS))

    store.put(f"{RECORDS}/pilake0123", b'["gold.revenue"]')  # The first release left such a record when it failed.
    project.settings({"PILAKE_READER_KEY_ID": "mine", "PILAKE_READER_SECRET": "secret"})
    assert [key.id for key in provide_keys(project.workspace, store, ["gold.revenue"])] == ["mine"]
    assert not list(store.entries(RECORDS))
    assert [bucket.name for bucket in seaweedfs.list_buckets()] == ["lake"]
