"""The source, S3 destination and connection that a table needs on an Airbyte server."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from pilake.connections import Connection
from pilake.errors import ConfigError
from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.sources.airbyte.api import Api
from pilake.sources.airbyte.config import Config
from pilake.sources.base import SourceContext

LANDING = "_airbyte"  # in the lake: files that a server has written and bronze does not hold yet
S3_DEFINITION = "4816b78f-1489-44c1-9060-4b19d5fa9362"
DEFAULT_PATH_FORMAT = "${NAMESPACE}/${STREAM_NAME}/${YEAR}_${MONTH}_${DAY}_${EPOCH}_"
# JSON keeps every digit of a number. The destination's Parquet turns decimals into doubles.
FORMAT = {"format_type": "JSONL", "flattening": "No flattening", "compression": {"compression_type": "GZIP"}}


@dataclass(frozen=True)
class Route:
    connection_id: str
    folder: str  # the s3:// address under which the stream's files land
    one_stream: bool = True


def managed(api: Api, server: Connection, spec: AirbyteSource, config: Config, context: SourceContext) -> Route:
    """Create what is missing and update the rest. Objects are found by a name that is this table's own."""
    lake = context.workspace.lake_url
    if not lake.startswith("s3://"):
        raise ConfigError(
            "An Airbyte server writes to S3, and this lake is a folder.",
            "Set PILAKE_LAKE to s3://bucket/prefix, or leave out `server` to run the connector on the worker.",
        )
    identity = f"{context.workspace.s3().endpoint} {lake} {spec.connector} {spec.namespace} {spec.stream}"
    digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
    name, folder = f"pilake {context.name} {digest}", f"{lake}/{LANDING}/{context.name}/{digest}"
    workspace_id = server.extra.get("workspace_id") or _only_workspace(api)

    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", spec.connector or ""):
        source_id = _save(api, "source", workspace_id, name, config.values, spec.connector)
    else:
        kind = re.sub(r"^(airbyte-)?source-", "", spec.connector or "")
        source_id = _save(api, "source", workspace_id, name, {**config.values, "sourceType": kind})
    destination = _destination(folder, server, context)
    config.hide(destination["secret_access_key"])
    destination_id = _save(api, "destination", workspace_id, name, destination, S3_DEFINITION)

    # With no streams named, the server would select all of them, in a mode that deletes earlier files.
    stream: dict[str, Any] = {"name": spec.stream, "syncMode": _sync_mode(spec)}
    stream |= {"namespace": spec.namespace} if spec.namespace else {}
    stream |= {"cursorField": spec.cursor} if spec.cursor else {}
    streams = {"configurations": {"streams": [stream]}}
    connection = api.find("connections", workspace_id, name)
    if not connection:
        fixed = {"schedule": {"scheduleType": "manual"}, "nonBreakingSchemaUpdatesBehavior": "propagate_columns"}
        ends = {"name": name, "sourceId": source_id, "destinationId": destination_id}
        connection = api.call("POST", "/connections", ends | fixed | streams)
    elif [{key: item.get(key) for key in stream} for item in _streams(connection)] != [stream]:
        api.call("PATCH", f"/connections/{connection['connectionId']}", streams)
    return Route(connection["connectionId"], folder)


def existing(api: Api, spec: AirbyteSource) -> Route:
    """Where a connection that the user made writes the stream. Nothing on the server is changed."""
    connection = api.call("GET", f"/connections/{spec.connection_id}")
    subject, streams = f"Airbyte connection {spec.connection_id}", _streams(connection)
    named = [item for item in streams if item["name"] == spec.stream]
    stream = next(
        (item for item in named if not spec.namespace or item.get("namespace") in (None, spec.namespace)), None
    )
    if not stream:
        names = ", ".join(sorted(item["name"] for item in streams))
        raise ConfigError(f"{subject} does not sync '{spec.stream}'.", f"It syncs: {names}.")
    if stream.get("syncMode") != _sync_mode(spec):
        raise ConfigError(
            f"{subject} syncs '{spec.stream}' as {stream.get('syncMode')}, and `mode: {spec.mode}` needs "
            f"{_sync_mode(spec)}.",
            "Change one of them.",
        )
    settings = api.call("GET", f"/destinations/{connection['destinationId']}")["configuration"]
    if "s3_bucket_name" not in settings or settings["format"]["format_type"] not in ("JSONL", "Parquet"):
        raise ConfigError(f"{subject} does not write JSON Lines or Parquet to S3.", "Change its destination.")

    before, found, _ = (settings.get("s3_path_format") or DEFAULT_PATH_FORMAT).partition("${STREAM_NAME}/")
    if not found or "${" in before.replace("${NAMESPACE}", ""):
        raise ConfigError(
            f"{subject} gives its streams no folder of their own, so their files cannot be told apart.",
            f"Set the destination's path format to {DEFAULT_PATH_FORMAT}.",
        )
    own = spec.namespace or stream.get("namespace") or ""
    namespace = {
        "source": own,
        "custom_format": (connection.get("namespaceFormat") or own).replace("${SOURCE_NAMESPACE}", own),
    }.get(connection.get("namespaceDefinition"), "")
    below = before.replace("${NAMESPACE}", _safe(namespace)) + _safe((connection.get("prefix") or "") + spec.stream)
    parts = f"{settings['s3_bucket_name']}/{settings['s3_bucket_path']}/{below}".split("/")
    return Route(connection["connectionId"], "s3://" + "/".join(filter(None, parts)), len(streams) == 1)


def _sync_mode(spec: AirbyteSource) -> str:
    return "incremental_append" if spec.mode == "incremental" else "full_refresh_append"


def _streams(connection: dict[str, Any]) -> list[dict[str, Any]]:
    return list((connection.get("configurations") or {}).get("streams") or [])


def _only_workspace(api: Api) -> str:
    workspaces = list(api.listing("/workspaces"))
    if len(workspaces) != 1:
        raise ConfigError(
            f"{api.name} has {len(workspaces)} workspaces.", "Put `workspace_id` in the extra of its connection."
        )
    return str(workspaces[0]["workspaceId"])


def _save(
    api: Api, kind: str, workspace_id: str, name: str, configuration: dict[str, Any], definition: str | None = None
) -> str:
    """The server masks secrets, so they cannot be compared and are sent every time."""
    body = {"name": name, "configuration": configuration}
    if found := api.find(f"{kind}s", workspace_id, name):
        api.call("PUT", f"/{kind}s/{found[f'{kind}Id']}", body)
    else:
        body |= {"workspaceId": workspace_id} | ({"definitionId": definition} if definition else {})
        found = api.call("POST", f"/{kind}s", body)
    return str(found[f"{kind}Id"])


def _destination(folder: str, server: Connection, context: SourceContext) -> dict[str, Any]:
    s3 = context.workspace.s3()
    bucket, _, path = folder.removeprefix("s3://").partition("/")
    return {
        "destinationType": "s3",
        "s3_bucket_name": bucket,
        "s3_bucket_path": path,
        "s3_bucket_region": s3.region,
        "s3_endpoint": server.extra.get("s3_endpoint") or s3.endpoint,
        "access_key_id": server.extra.get("s3_access_key") or s3.access_key,
        "secret_access_key": server.extra.get("s3_secret_key") or s3.secret_key,
        "format": FORMAT,
    }


def _safe(name: str) -> str:
    """A name as the S3 destination spells it in a key."""
    letters = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return re.sub(r"[^A-Za-z0-9/!_.*')(&$@=;:+,?-]", "_", letters)
