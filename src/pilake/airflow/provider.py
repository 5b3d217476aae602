"""Pilake's metadata as an Airflow provider, which puts its connection types in the UI's form.

Airflow calls this while it is still being imported, in every process, so this module imports nothing of Airflow.
"""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

_DATABASE = {"schema": "Database"}


def get_provider_info() -> dict[str, Any]:
    """The function that the `apache_airflow_provider` entry point names."""
    taken = _types_of_other_providers()
    return {
        "package-name": "pilake",
        "name": "Pilake",
        "description": "Pipeline files become DAGs that fill Delta tables.",
        "connection-types": [entry for entry in _connection_types() if entry["connection-type"] not in taken],
    }


@cache
def _types_of_other_providers() -> frozenset[str]:
    """Airflow warns when two providers declare one type, so Pilake leaves such a type to the other provider."""
    others = [point.load()() for point in entry_points(group="apache_airflow_provider") if point.module != __name__]
    return frozenset(entry["connection-type"] for info in others for entry in info.get("connection-types", ()))


def _connection_types() -> list[dict[str, Any]]:
    """Types and fields are named as in the official providers, so a connection still works once one is installed."""
    return [
        _form("postgres", "Postgres", "forms.PostgresForm", labels=_DATABASE, examples={"port": "5432"}),
        _form("mysql", "MySQL", "forms.MySqlForm", labels=_DATABASE, examples={"port": "3306"}),
        _form("mssql", "Microsoft SQL Server", "forms.MsSqlForm", labels=_DATABASE, examples={"port": "1433"}),
        _form("oracle", "Oracle", "forms.OracleForm", labels={"schema": "Service name"}, examples={"port": "1521"}),
        _form(
            "sqlite",
            "SQLite",
            "forms.SqliteForm",
            labels={"host": "File"},
            examples={"host": "data/erp.db"},
            hidden=("schema", "login", "password", "port"),
        ),
        _form(
            "mongo",
            "MongoDB",
            "forms.MongoForm",
            labels=_DATABASE,
            examples={"port": "27017"},
            extras={"srv": _extra("SRV record", "Look the host up as mongodb+srv:// does.", kind="boolean")},
        ),
        _form(
            "http",
            "HTTP",
            "forms.HttpForm",
            labels={"host": "URL", "login": "Login or client ID", "password": "Password, token or client secret"},
            examples={"host": "https://api.example.com"},
            extras={
                "token_url": _extra("OAuth token URL", "Where the client ID and secret are exchanged for a token."),
                "scope": _extra("OAuth scope", "Scopes, with spaces between them."),
                "refresh_token": _extra("OAuth refresh token", "Left empty, the client's own credentials are used."),
                "client_auth": _extra("OAuth client authentication", "basic (the default), or body."),
            },
        ),
        _form(
            "airbyte",
            "Airbyte",
            "forms.AirbyteForm",
            labels={"host": "Server URL", "login": "Client ID", "password": "Client secret"},
            examples={"host": "http://192.168.0.20:8000"},
            hidden=("schema", "port"),
            extras={
                "workspace_id": _extra("Workspace ID", "Needed if the server has more than one workspace."),
                "s3_endpoint": _extra("S3 endpoint", "The S3 server's URL as Airbyte's pods reach it."),
            },
        ),
        _form(
            "portainer",
            "Portainer",
            "portainer.PortainerHook",
            labels={"host": "URL", "password": "API key"},
            examples={"host": "http://192.168.0.20:9090"},
            hidden=("schema", "port"),
            extras={"environment": _extra("Environment", "Needed if Portainer has more than one Docker environment.")},
        ),
    ]


def _form(
    conn_type: str,
    name: str,
    hook: str,
    *,
    labels: dict[str, str],
    examples: dict[str, str],
    hidden: tuple[str, ...] = (),
    extras: dict[str, Any] | None = None,
) -> dict[str, Any]:
    return {
        "connection-type": conn_type,
        "hook-name": name,
        "hook-class-name": f"pilake.airflow.{hook}",
        "ui-field-behaviour": {"hidden-fields": list(hidden), "relabeling": labels, "placeholders": examples},
        "conn-fields": extras or {},
    }


def _extra(label: str, description: str, *, kind: str = "string") -> dict[str, Any]:
    """An optional field of the form, which Airflow stores in the connection's extra."""
    return {"label": label, "description": description, "schema": {"type": [kind, "null"]}}
