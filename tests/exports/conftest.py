from contextlib import closing

import pytest

from tests.connectors.conftest import KINDS, mariadb, mysql  # noqa: F401


def declare(project, sql, views=None, **exports):
    """A pipeline `p` with the table gold.t. Each export reads that table, unless it says otherwise."""
    exports = {name: {"from": "gold.t", **keys} for name, keys in exports.items()}
    project.pipeline("p", {"gold": {"t": {"sql": sql}}, "views": {"business": views or {}}, "exports": exports})


def on(*kinds):
    """MySQL shares MariaDB's code, and takes longer to start, so it is left to the long tests."""
    marks = {kind: [pytest.mark.server, *([pytest.mark.long] if kind == "mysql" else [])] for kind in KINDS}
    kinds = kinds or ("postgres", "mysql", "mariadb")
    return pytest.mark.parametrize("db", [pytest.param(kind, marks=marks[kind]) for kind in kinds], indirect=True)


@pytest.fixture
def db(request, project):
    """A database of its own behind the connection `shop`. `rows` reads it as another client."""
    with closing(KINDS[request.param](project, request.getfixturevalue)) as made:
        made.connect(made.port)
        made.kind = request.param

        def rows(sql, connection=made.db):
            cursor = connection.cursor()
            cursor.execute(sql)
            return list(cursor.fetchall())

        made.rows = rows
        yield made
