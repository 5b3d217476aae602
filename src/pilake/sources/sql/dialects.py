"""Chooses among the databases that are read through SQLAlchemy."""

from pathlib import Path

from pilake.connections import Connection
from pilake.errors import ConfigError
from pilake.sources.sql.database import Database
from pilake.sources.sql.mysql import Mysql
from pilake.sources.sql.oracle import Oracle
from pilake.sources.sql.sqlite import Sqlite
from pilake.sources.sql.sqlserver import SqlServer


def connect(connection: Connection, root: Path) -> Database:
    if connection.type == "sqlite":
        return Sqlite(connection, root)
    for names, kind in ((("mysql", "mariadb"), Mysql), (("mssql", "sqlserver"), SqlServer), (("oracle",), Oracle)):
        if connection.type.partition("+")[0] in names:
            return kind(connection)
    raise ConfigError(
        f"Connection '{connection.id}' is not of a type that `source: sql` reads.",
        "The types are postgres, mysql, mariadb, sqlite, mssql and oracle.",
    )
