"""The classes behind the connection types for which Pilake has a form and no hook.

Airflow wants a hook class for every type. Pipelines read a connection's fields and use their own drivers, so one of
these is made only when another provider's operator asks for the type's hook. It then names the package that has one.
"""

from typing import Any

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowException


class _FormOnly(BaseHook):
    conn_name_attr = "conn_id"
    conn_type: str
    hook_name: str
    provider: str

    def __init__(self, conn_id: str, **options: Any) -> None:
        raise AirflowException(
            f"Connection '{conn_id}' works in Pilake's pipelines, but Airflow has no hook for {self.hook_name}. "
            f"To test it or use it in other operators, install apache-airflow-providers-{self.provider}."
        )


class PostgresForm(_FormOnly):
    conn_type, hook_name, provider = "postgres", "Postgres", "postgres"


class MySqlForm(_FormOnly):
    conn_type, hook_name, provider = "mysql", "MySQL", "mysql"


class MsSqlForm(_FormOnly):
    conn_type, hook_name, provider = "mssql", "Microsoft SQL Server", "microsoft-mssql"


class OracleForm(_FormOnly):
    conn_type, hook_name, provider = "oracle", "Oracle", "oracle"


class SqliteForm(_FormOnly):
    conn_type, hook_name, provider = "sqlite", "SQLite", "sqlite"


class MongoForm(_FormOnly):
    conn_type, hook_name, provider = "mongo", "MongoDB", "mongo"


class HttpForm(_FormOnly):
    conn_type, hook_name, provider = "http", "HTTP", "http"


class AirbyteForm(_FormOnly):
    conn_type, hook_name, provider = "airbyte", "Airbyte", "airbyte"
