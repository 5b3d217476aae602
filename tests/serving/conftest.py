import pytest

from tests.serving.helpers import chromium, copy_shop, smtp_server, worker_lake


@pytest.fixture
def shop(project):
    return copy_shop(project)


@pytest.fixture
def s3_shop(shop, minio):
    shop.settings(worker_lake(minio))
    return shop


@pytest.fixture
def mailbox():
    with smtp_server() as box:
        yield box


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started
