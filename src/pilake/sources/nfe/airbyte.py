"""The invoice reader as an Airbyte source: the program `source-nfe`."""

import argparse
import base64
import json
import logging
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from pilake.connections import Connection, parse_connection
from pilake.errors import ConfigError, PilakeError
from pilake.lake.report import Report
from pilake.pipeline.sources.nfe import NfeSource
from pilake.sources.base import Checkpoint, Reject, Rows, SourceContext
from pilake.sources.jsontext import to_json
from pilake.sources.nfe.reader import make_parser, open_feed, read_documents
from pilake.workspace import Workspace

Message = dict[str, Any]
STATE_SECONDS = 60

_SETTINGS = {
    "path": ("string", "An XML or zip file, a folder or a glob; local or s3://bucket/prefix."),
    "database_url": ("string", "In place of path: TYPE://user:password@host:port/database."),
    "table": ("string", "The table that holds the documents."),
    "query": ("string", "In place of table."),
    "xml_column": ("string", "The column that holds the XML. Default: xml."),
    "id_column": ("string", "A unique whole number that rises as documents arrive. Default: id."),
    "first_id": ("integer", "Rows with a lower id are not read."),
    "batch_size": ("integer", "State is sent at least once in this many documents. Default: 125000."),
    "columns": ("object", "Columns to add: each name with its path from infNFe, or with {path, type}."),
    "keep_xml": ("boolean", "Send each document too, gzipped and in base64."),
    "encoding": ("string", "For documents that are not in the UTF-8 that they declare."),
    "workers": ("integer", "Processes that parse. Default: one a core."),
    "s3_endpoint": ("string", "The S3 server's URL. Empty for AWS."),
    "s3_region": ("string", "Default: us-east-1."),
    "s3_access_key": ("string", "For an s3:// path."),
    "s3_secret_key": ("string", "For an s3:// path."),
}
_SECRETS = ("database_url", "s3_access_key", "s3_secret_key")
_S3 = {
    "AWS_ENDPOINT_URL": "s3_endpoint",
    "AWS_REGION": "s3_region",
    "AWS_ACCESS_KEY_ID": "s3_access_key",
    "AWS_SECRET_ACCESS_KEY": "s3_secret_key",
}
_KEYS = {
    "invoices": ["invoice_id"],
    "items": ["invoice_id", "nitem"],
    "payments": ["invoice_id", "npag"],
    "events": ["event_id"],
}
_ADDED = [pa.field("origin", pa.string()), pa.field("rescued", pa.string())]
_REJECTS = pa.schema([("origin", pa.string()), ("line", pa.int64()), ("reason", pa.string()), ("raw", pa.binary())])


class _Settings(Workspace):
    """Takes from the connector's config what a pipeline takes from .env and from Airflow."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(Path.cwd())
        self._config = config

    def setting(self, name: str, default: str = "") -> str:
        return str(self._config.get(_S3.get(name, "")) or default)

    def connection(self, conn_id: str) -> Connection:
        return parse_connection(conn_id, str(self._config["database_url"]))


class Connector:
    def __init__(self, config: dict[str, Any], scratch: Path) -> None:
        given = {name: value for name, value in config.items() if name in _SETTINGS and value not in ("", None)}
        keys = {name: value for name, value in given.items() if name in NfeSource.model_fields}
        if "database_url" in given:
            keys["connection"] = "database_url"
        else:  # a form may send its defaults
            keys = {name: value for name, value in keys.items() if name not in ("xml_column", "id_column")}
        try:
            self._spec = NfeSource.model_validate({"source": "nfe", **keys})
        except ValidationError as error:
            mistakes = "; ".join(" ".join([*map(str, item["loc"]), item["msg"]]) for item in error.errors())
            raise ConfigError(
                f"The settings are wrong: {mistakes.replace('`connection`', '`database_url`')}."
            ) from None
        self._workspace, self._scratch = _Settings(given), scratch

    def check(self) -> None:
        make_parser(self._spec)
        feed = open_feed(self._spec.model_copy(update={"mode": "append"}), self._context({}))
        with closing(feed.entries()) as entries:
            next(entries, None)

    def streams(self) -> list[Message]:
        tables = make_parser(self._spec).layout.schemas
        schemas = {suffix[1:]: [*schema, *_ADDED] for suffix, schema in tables.items()} | {"rejects": list(_REJECTS)}
        return [
            {
                "name": name,
                "json_schema": {
                    "type": "object",
                    "properties": {column.name: _json_type(column.type) for column in columns},
                },
                "supported_sync_modes": ["full_refresh", "incremental"],
                "source_defined_cursor": True,
                "source_defined_primary_key": [[column] for column in _KEYS.get(name, [])],
            }
            for name, columns in schemas.items()
        ]

    def read(self, catalog: Message, states: list[Message]) -> Iterator[Message]:
        """Streams that are at the same state, as they usually are, share one pass over the documents."""
        saved = {
            item["stream"]["stream_descriptor"]["name"]: item["stream"].get("stream_state")
            for item in states
            if item.get("stream")
        }
        passes: dict[str, list[str]] = {}
        for configured in catalog["streams"]:
            name = configured["stream"]["name"]
            if name not in (*_KEYS, "rejects"):
                raise ConfigError(f"There is no stream '{name}'.", "Refresh the source's schema.")
            state = saved.get(name) if configured["sync_mode"] == "incremental" else None
            passes.setdefault(json.dumps(state or {}, sort_keys=True), []).append(name)
        for state_text, names in passes.items():
            yield from (_status(name, "STARTED") for name in names)
            try:
                yield from self._one_pass(names, json.loads(state_text))
            except Exception:
                yield from (_status(name, "INCOMPLETE") for name in names)
                raise
            yield from (_status(name, "COMPLETE") for name in names)

    def _one_pass(self, names: list[str], state: Message) -> Iterator[Message]:
        context = self._context(state)
        sent, due, last = dict.fromkeys(names, 0), time.monotonic() + STATE_SECONDS, Checkpoint(state)
        with closing(read_documents(self._spec, context)) as events:
            for event in events:
                if isinstance(event, Checkpoint):
                    last = event
                    if event.now or time.monotonic() > due:
                        yield from _states(last, sent)
                        due = time.monotonic() + STATE_SECONDS
                elif isinstance(event, Rows | Reject):
                    stream = "rejects" if isinstance(event, Reject) else (event.table or "")[1:]
                    for data in _records(event) if stream in sent else ():
                        sent[stream] += 1
                        record = {"stream": stream, "data": data, "emitted_at": int(time.time() * 1000)}
                        yield {"type": "RECORD", "record": record}
        yield from _states(last, sent)
        figures = [f"{amount} {name}" for name, amount in context.report.counts.items()]
        yield from ({"type": "LOG", "log": {"level": "WARN", "message": text}} for text in context.report.warnings)
        yield {"type": "LOG", "log": {"level": "INFO", "message": ", ".join(figures)}}

    def _context(self, state: Message) -> SourceContext:
        scratch = Path(tempfile.mkdtemp(dir=self._scratch))
        return SourceContext(workspace=self._workspace, name="nfe", scratch=scratch, report=Report("nfe"), state=state)


def _records(event: Rows | Reject) -> Iterator[Message]:
    if isinstance(event, Reject):
        yield {
            "origin": event.origin,
            "line": event.line,
            "reason": event.reason,
            "raw": base64.b64encode(event.raw).decode(),
        }
    elif event.data.num_rows:
        data = event.data.append_column("origin", event.origin)
        yield from (data if event.rescued is None else data.append_column("rescued", event.rescued)).to_pylist()


def _states(checkpoint: Checkpoint, sent: dict[str, int]) -> Iterator[Message]:
    state = checkpoint.resolved_state()
    for name, count in sent.items():
        stream = {"stream_descriptor": {"name": name}, "stream_state": state}
        yield {"type": "STATE", "state": {"type": "STREAM", "stream": stream, "sourceStats": {"recordCount": count}}}
        sent[name] = 0


def _status(name: str, status: str) -> Message:
    return _trace("STREAM_STATUS", stream_status={"stream_descriptor": {"name": name}, "status": status})


def _trace(kind: str, **content: Any) -> Message:
    return {"type": "TRACE", "trace": {"type": kind, "emitted_at": time.time() * 1000, **content}}


def _json_type(kind: pa.DataType) -> Message:
    if pa.types.is_decimal(kind):
        return {"type": ["null", "number"], "precision": kind.precision, "scale": kind.scale}
    if pa.types.is_timestamp(kind):
        return {"type": ["null", "string"], "format": "date-time", "airbyte_type": "timestamp_with_timezone"}
    if pa.types.is_date(kind):
        return {"type": ["null", "string"], "format": "date"}
    if pa.types.is_list(kind):
        return {"type": ["null", "array"], "items": {"type": "string"}}
    if pa.types.is_binary(kind):
        return {"type": ["null", "string"], "contentEncoding": "base64"}
    return {"type": ["null", "integer" if pa.types.is_integer(kind) else "string"]}


def _specification() -> Message:
    properties = {
        name: {"type": kind, "title": name.replace("_", " ").capitalize(), "description": text, "order": order}
        | ({"airbyte_secret": True} if name in _SECRETS else {})
        for order, (name, (kind, text)) in enumerate(_SETTINGS.items())
    }
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "NF-e and NFC-e", "type": "object"}
    return {"connectionSpecification": schema | {"additionalProperties": True, "properties": properties}}


def _answer(options: argparse.Namespace, scratch: Path) -> Iterator[Message]:
    if options.action == "spec":
        yield {"type": "SPEC", "spec": _specification()}
    elif options.action == "check":
        status = {"status": "SUCCEEDED"}
        try:
            Connector(_load(options.config, "config"), scratch).check()
        except PilakeError as error:
            status = {"status": "FAILED", "message": str(error)}
        yield {"type": "CONNECTION_STATUS", "connectionStatus": status}
    elif options.action == "discover":
        yield {"type": "CATALOG", "catalog": {"streams": Connector(_load(options.config, "config"), scratch).streams()}}
    else:
        states = _load(options.state, "state") if options.state else []
        connector = Connector(_load(options.config, "config"), scratch)
        yield from connector.read(_load(options.catalog, "catalog"), states if isinstance(states, list) else [])


def _load(path: str | None, name: str) -> Any:
    try:
        return json.loads(Path(path or "").read_bytes())
    except (OSError, ValueError):
        raise ConfigError(f"--{name} must name a JSON file.") from None


def main() -> int:
    arguments = argparse.ArgumentParser("source-nfe", description="NF-e and NFC-e documents as an Airbyte source.")
    arguments.add_argument("action", choices=["spec", "check", "discover", "read"])
    for name in ("config", "catalog", "state"):
        arguments.add_argument(f"--{name}", metavar="FILE")
    options = arguments.parse_args()
    logging.getLogger("pilake").addHandler(logging.NullHandler())  # warnings go out as LOG messages
    output = sys.stdout.buffer
    try:
        with tempfile.TemporaryDirectory() as scratch:
            for message in _answer(options, Path(scratch)):
                output.write(to_json(message) + b"\n")
                if message["type"] != "RECORD":
                    output.flush()
    except PilakeError as error:
        kind = "transient_error" if error.retryable else "config_error"
        output.write(to_json(_trace("ERROR", error={"message": str(error), "failure_type": kind})) + b"\n")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
