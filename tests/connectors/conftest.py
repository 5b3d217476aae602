from contextlib import closing

import pytest

from tests.connectors import origins
from tests.connectors.servers import Api, mariadb_server, mysql_server, serving

KINDS = {
    "postgres": lambda project, get: origins.Postgres(project, get("postgres")),
    "mysql": lambda project, get: origins.Mysql(project, get("mysql")),
    "mariadb": lambda project, get: origins.Mysql(project, get("mariadb")),
    "mongodb": lambda project, get: origins.Mongodb(project, get("mongodb")),
    "sqlite": lambda project, get: origins.Sqlite(project),
    "http": lambda project, get: origins.Http(project, get("api")),
}


def on(*kinds):
    """Runs a test once for each of these kinds of `origin`, or for all but MariaDB, which shares MySQL's code."""
    kinds = kinds or [kind for kind in KINDS if kind != "mariadb"]
    marked = [pytest.param(kind, marks=[] if kind in ("sqlite", "http") else pytest.mark.server) for kind in kinds]
    return pytest.mark.parametrize("origin", marked, indirect=True)


@pytest.fixture(scope="package")
def mysql():
    with mysql_server() as server:
        yield server


@pytest.fixture(scope="package")
def mariadb():
    with mariadb_server() as server:
        yield server


@pytest.fixture
def api():
    with serving(Api()) as server:
        yield server


@pytest.fixture
def origin(request, project):
    with closing(KINDS[request.param](project, request.getfixturevalue)) as made:
        made.connect(made.port)
        yield made
