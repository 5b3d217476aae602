"""The source, S3 destination and connection that a table needs on an Airbyte server."""

import hashlib
import json
import re
import unicodedata
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from pilake.connections import Connection
from pilake.errors import ConfigError
from pilake.lake.report import Report
from pilake.lake.store import open_store
from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.sources.airbyte.api import Api
from pilake.sources.airbyte.config import Config
from pilake.sources.airbyte.landing import LANDING, Tally
from pilake.workspace import Workspace

AWS_REGION = re.compile(r"(af|ap|ca|cn|eu|il|me|mx|sa|us|us-gov)-(central|(north|south)?(east|west)?)-\d")
S3_DEFINITION = "4816b78f-1489-44c1-9060-4b19d5fa9362"
DEFAULT_PATH_FORMAT = "${NAMESPACE}/${STREAM_NAME}/${YEAR}_${MONTH}_${DAY}_${EPOCH}_"
# JSON keeps every digit of a number. The destination's Parquet turns decimals into doubles.
FORMAT = {"format_type": "JSONL", "flattening": "No flattening", "compression": {"compression_type": "GZIP"}}


@dataclass(frozen=True)
class Route:
    connection_id: str
    folders: dict[str, str]  # For each stream, the s3:// address under which its files land.
    streams: int  # How many streams the connection syncs, ours or not.
    changed: bool = False  # Its settings have just been changed, so a job that is under way has the old ones.


def managed(
    api: Api, server: Connection, spec: AirbyteSource, source: str, config: Config, workspace: Workspace, report: Report
) -> Route:
    """Create what is missing and update the rest. Objects are found by a name that is this source's own."""
    lake = workspace.lake_url
    if not lake.startswith("s3://"):
        raise ConfigError(
            "An Airbyte server writes to S3, and this lake is a folder.",
            "Set PILAKE_LAKE to s3://bucket/prefix, or leave out `server` to run the connector on the worker.",
        )
    identity = f"{workspace.s3().endpoint} {lake} {spec.connector} {spec.namespace} {spec.stream}"
    digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
    name, folder = f"pilake {source} {digest}", f"{lake}/{LANDING}/{source}/{digest}"
    parts = {source + suffix: part for suffix, part in spec.parts().items()} or {source: spec}
    folders = {part.stream: f"{folder}/{_safe(part.stream)}" if spec.streams else folder for part in parts.values()}
    _require_own_folders(folders)
    workspace_id = server.extra.get("workspace_id") or _only_workspace(api)

    destination = _destination(folder, server, workspace, report)
    config.hide(destination["secret_access_key"])
    sent = _SentSettings(workspace, source)
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", spec.connector or ""):
        source_id = _save(api, "source", workspace_id, name, config.values, spec.connector, sent)
    else:
        kind = re.sub(r"^(airbyte-)?source-", "", spec.connector or "")
        source_id = _save(api, "source", workspace_id, name, {**config.values, "sourceType": kind}, None, sent)
    destination_id = _save(api, "destination", workspace_id, name, destination, S3_DEFINITION)

    # With no streams named, the server would select all of them, in a mode that deletes earlier files.
    wanted = {table: _selected(part) for table, part in parts.items()}
    streams = {"configurations": {"streams": list(wanted.values())}}
    connection = api.find("connections", workspace_id, name)
    if not connection:
        fixed = {"schedule": {"scheduleType": "manual"}, "nonBreakingSchemaUpdatesBehavior": "propagate_columns"}
        ends = {"name": name, "sourceId": source_id, "destinationId": destination_id}
        return Route(api.call("POST", "/connections", ends | fixed | streams)["connectionId"], folders, len(folders))
    connection_id, present = connection["connectionId"], {item["name"]: item for item in _streams(connection)}
    joining = [
        table for table, one in wanted.items() if present.get(one["name"], {}).get("syncMode") != one["syncMode"]
    ]
    for table in joining:
        Tally(workspace, table, connection_id).distrust()
    if len(present) != len(wanted) or any(
        not one.items() <= present.get(one["name"], {}).items() for one in wanted.values()
    ):
        api.call("PATCH", f"/connections/{connection_id}", streams)
    return Route(connection_id, folders, len(folders), changed=bool(joining) or sent.changed)


def existing(api: Api, spec: AirbyteSource) -> Route:
    """Where a connection that the user made writes the streams. Nothing on the server is changed."""
    connection = api.call("GET", f"/connections/{spec.connection_id}")
    subject, parts = f"Airbyte connection {spec.connection_id}", list(spec.parts().values()) or [spec]
    namespaces = {part.stream: _namespace(connection, part, subject) for part in parts}
    settings = api.call("GET", f"/destinations/{connection['destinationId']}")["configuration"]
    if "s3_bucket_name" not in settings or settings["format"]["format_type"] not in ("JSONL", "Parquet"):
        raise ConfigError(f"{subject} does not write JSON Lines or Parquet to S3.", "Change its destination.")

    before, found, _ = (settings.get("s3_path_format") or DEFAULT_PATH_FORMAT).partition("${STREAM_NAME}/")
    if not found or "${" in before.replace("${NAMESPACE}", ""):
        raise ConfigError(
            f"{subject} gives its streams no folder of their own, so their files cannot be told apart.",
            f"Set the destination's path format to {DEFAULT_PATH_FORMAT}.",
        )
    folders = {}
    for stream, namespace in namespaces.items():
        below = before.replace("${NAMESPACE}", _safe(namespace)) + _safe((connection.get("prefix") or "") + stream)
        path = f"{settings['s3_bucket_name']}/{settings['s3_bucket_path']}/{below}".split("/")
        folders[stream] = "s3://" + "/".join(filter(None, path))
    _require_own_folders(folders)
    return Route(connection["connectionId"], folders, len(_streams(connection)))


def _namespace(connection: dict[str, Any], spec: AirbyteSource, subject: str) -> str:
    """The namespace in which the user's connection writes a stream, which it must sync in the right mode."""
    named = [item for item in _streams(connection) if item["name"] == spec.stream]
    stream = next(
        (item for item in named if not spec.namespace or item.get("namespace") in (None, spec.namespace)), None
    )
    if not stream:
        names = ", ".join(sorted(item["name"] for item in _streams(connection)))
        raise ConfigError(f"{subject} does not sync '{spec.stream}'.", f"It syncs: {names}.")
    if stream.get("syncMode") != _sync_mode(spec):
        raise ConfigError(
            f"{subject} syncs '{spec.stream}' as {stream.get('syncMode')}, and `mode: {spec.mode}` needs "
            f"{_sync_mode(spec)}.",
            "Change one of them.",
        )
    own = spec.namespace or stream.get("namespace") or ""
    return {
        "source": own,
        "custom_format": (connection.get("namespaceFormat") or own).replace("${SOURCE_NAMESPACE}", own),
    }.get(connection.get("namespaceDefinition", ""), "")


def _require_own_folders(folders: dict[str, str]) -> None:
    for one, other in permutations(folders, 2):
        if f"{folders[one]}/".startswith(f"{folders[other]}/"):
            raise ConfigError(
                f"Airbyte would land '{one}' among the files of '{other}'.", "Give one of them a source of its own."
            )


def _selected(spec: AirbyteSource) -> dict[str, Any]:
    stream: dict[str, Any] = {"name": spec.stream, "syncMode": _sync_mode(spec)}
    stream |= {"namespace": spec.namespace} if spec.namespace else {}
    return stream | ({"cursorField": spec.cursor} if spec.cursor else {})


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


class _SentSettings:
    """Remembers which settings a source was last sent, since the server masks its secrets and may rotate them."""

    def __init__(self, workspace: Workspace, source: str) -> None:
        self._lake, self._folder = open_store(workspace), f"{LANDING}/{source}"
        self.changed = False  # This run has sent other settings than those on record.

    def are(self, source_id: str, settings: dict[str, Any]) -> bool:
        return self._lake.get(f"{self._folder}/{source_id}.sent") == self._digest(source_id, settings)

    def record(self, source_id: str, settings: dict[str, Any]) -> None:
        self.changed = True
        self._lake.put(f"{self._folder}/{source_id}.sent", self._digest(source_id, settings))

    def _digest(self, source_id: str, settings: dict[str, Any]) -> bytes:
        """The settings hold passwords, so the digest is one that is made for those."""
        text = json.dumps(settings, sort_keys=True).encode()
        return hashlib.scrypt(text, salt=source_id.encode(), n=1 << 14, r=8, p=1, dklen=16).hex().encode()


def _save(
    api: Api,
    kind: str,
    workspace_id: str,
    name: str,
    configuration: dict[str, Any],
    definition: str | None,
    sent: _SentSettings | None = None,
) -> str:
    body = {"name": name, "configuration": configuration}
    if found := api.find(f"{kind}s", workspace_id, name):
        if sent and sent.are(found[f"{kind}Id"], configuration):
            return str(found[f"{kind}Id"])
        api.call("PUT", f"/{kind}s/{found[f'{kind}Id']}", body)
    else:
        body |= {"workspaceId": workspace_id} | ({"definitionId": definition} if definition else {})
        found = api.call("POST", f"/{kind}s", body)
    if sent:
        sent.record(found[f"{kind}Id"], configuration)
    return str(found[f"{kind}Id"])


def _destination(folder: str, server: Connection, workspace: Workspace, report: Report) -> dict[str, Any]:
    s3, region = workspace.s3(), workspace.s3().region
    if s3.ca_file and s3.endpoint.startswith("https://") and not server.extra.get("s3_endpoint"):
        report.warn(
            f"Airbyte is about to write to {s3.endpoint}, whose certificate comes from an authority of your own. It "
            "will refuse that unless its pods trust the authority. Put an address that they accept in `s3_endpoint`, "
            f"in the extra of connection '{server.id}'."
        )
    if not AWS_REGION.fullmatch(region):
        report.warn(f"Airbyte accepts only AWS's names for regions, so it signs for us-east-1 in place of {region}.")
        region = "us-east-1"
    bucket, _, path = folder.removeprefix("s3://").partition("/")
    return {
        "destinationType": "s3",
        "s3_bucket_name": bucket,
        "s3_bucket_path": path,
        "s3_bucket_region": region,
        "s3_endpoint": server.extra.get("s3_endpoint") or s3.endpoint,
        "access_key_id": server.extra.get("s3_access_key") or s3.access_key,
        "secret_access_key": server.extra.get("s3_secret_key") or s3.secret_key,
        "format": FORMAT,
    }


def _safe(name: str) -> str:
    """A name as the S3 destination spells it in a key."""
    letters = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return re.sub(r"[^A-Za-z0-9/!_.*')(&$@=;:+,?-]", "_", letters)
