import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import servers

os.environ.update(DO_NOT_TRACK="1", AWS_EC2_METADATA_DISABLED="true")
for _name in [
    name for name in os.environ if name.startswith(("PILAKE_LAKE", "PILAKE_WORKSPACE", "AWS_ACCESS", "AWS_SECRET"))
]:
    del os.environ[_name]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SERVERS = {"minio", "postgres", "redis", "mongodb"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SERVERS & set(item.fixturenames):
            item.add_marker(pytest.mark.server)


@pytest.fixture(scope="session")
def minio():
    with servers.minio_server() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with servers.redis_server() as server:
        yield server


@pytest.fixture(scope="session")
def mongodb():
    with servers.mongodb_server() as server:
        yield server
