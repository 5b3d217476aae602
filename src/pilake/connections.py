"""Credentials for outside services, in the two forms that Airflow accepts: a URI or JSON."""

import json
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pilake.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Connection:
    """The fields of an Airflow connection. `schema` is the database's name."""

    id: str
    type: str
    host: str = ""
    port: int | None = None
    login: str = ""
    password: str = field(default="", repr=False)
    schema: str = ""
    extra: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class S3Settings:
    """How to reach an S3 server. An empty endpoint means AWS."""

    endpoint: str
    region: str
    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)
    ca_file: str = ""


def parse_connection(conn_id: str, text: str) -> Connection:
    """Read the value of an AIRFLOW_CONN_<ID> variable."""
    try:
        return _from_json(conn_id, text) if text.lstrip().startswith("{") else _from_uri(conn_id, text.strip())
    except (ValueError, TypeError, AttributeError):
        raise ConfigError(
            f"Connection '{conn_id}' is neither a URI nor a JSON object.",
            "Write it as TYPE://user:password@host:port/database, and percent-encode @ : / # ? in the password.",
        ) from None


def _from_json(conn_id: str, text: str) -> Connection:
    fields = json.loads(text)
    extra = fields.get("extra") or {}
    return Connection(
        id=conn_id,
        type=fields.get("conn_type") or "",
        host=fields.get("host") or "",
        port=int(fields["port"]) if fields.get("port") else None,
        login=fields.get("login") or "",
        password=fields.get("password") or "",
        schema=fields.get("schema") or "",
        extra=json.loads(extra) if isinstance(extra, str) else extra,
    )


def _from_uri(conn_id: str, text: str) -> Connection:
    kind, separator, rest = text.partition("://")
    if not separator:
        raise ValueError("no scheme")
    protocol = ""
    if rest.startswith(("http://", "https://")):  # Airflow's form for a host with a scheme: http://https://host
        protocol, _, rest = rest.partition("://")
    parts = urlsplit(f"//{rest}")
    host = parts.netloc.rpartition("@")[2]
    host = unquote(host.rpartition(":")[0] if parts.port is not None else host)
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    return Connection(
        id=conn_id,
        type="postgres" if kind == "postgresql" else kind.replace("-", "_"),
        host=f"{protocol}://{host}" if protocol else host,
        port=parts.port,
        login=unquote(parts.username or ""),
        password=unquote(parts.password or ""),
        schema=unquote(parts.path[1:]),
        extra=json.loads(query["__extra__"]) if "__extra__" in query else query,
    )
