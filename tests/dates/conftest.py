from tests.connectors.conftest import api, mariadb, origin  # noqa: F401
