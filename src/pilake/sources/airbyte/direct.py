"""A stream read straight from a connector, with its state kept in the table's own commits."""

import difflib
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa

from pilake.errors import ConfigError
from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.sources.airbyte.config import Config
from pilake.sources.airbyte.connector import UNREADABLE, Connector, Message
from pilake.sources.airbyte.install import install
from pilake.sources.airbyte.launch import Image, Program
from pilake.sources.base import Checkpoint, Event, Reject, Rows, SourceContext
from pilake.sources.fitting import TIMESTAMP
from pilake.sources.records import Records

BATCH_BYTES = 4 << 20
BATCH_SECONDS = 30  # a slow connector's progress still reaches the runner
_SCALARS = {"string": pa.string(), "integer": pa.int64(), "boolean": pa.bool_()}
_FORMATS = {"date-time": TIMESTAMP, "date": pa.date32()}


def read(spec: AirbyteSource, context: SourceContext) -> Iterator[Event]:
    connector = _connector(spec, context)
    stream = _choose(connector.discover(), spec, connector.name)
    inputs: dict[str, Any] = {"catalog": {"streams": [_configured(stream, spec)]}}
    identity = [stream.get("namespace"), stream["name"]]
    saved = (
        context.state.get("state") if spec.mode == "incremental" and context.state.get("stream") == identity else None
    )
    if saved:
        inputs["state"] = [saved] if saved.get("type") in ("STREAM", "GLOBAL") else saved.get("data") or {}

    reader = _Reader(spec, stream, context, saved)
    with closing(connector.messages("read", **inputs)) as messages:
        for message in messages:
            yield from reader.take(message)
    if not reader.count:
        # Some connectors answer a refused login with an empty stream, which must not pass for an empty table.
        connector.check()
    yield from reader.finish()


class _Reader:
    """Batches records. A state is passed on only behind every record that came before it, and ahead of the others."""

    def __init__(self, spec: AirbyteSource, stream: Message, context: SourceContext, state: Message | None) -> None:
        self.count = 0
        self._identity = [stream.get("namespace"), stream["name"]]
        self._incremental = spec.mode == "incremental"
        self._report = context.report
        self._origin = f"airbyte:{spec.stream}"
        self._declared = _properties(stream.get("json_schema"))
        hints = {name: kind for name, schema in self._declared.items() if (kind := _arrow_type(schema))}
        self._records = Records(context.stored_types(), hints)
        self._state = state
        self._expected: int | None = None
        self._batch: list[dict[str, Any]] = []
        self._bytes = 0
        self._due = time.monotonic() + BATCH_SECONDS

    def take(self, message: Message) -> Iterator[Event]:
        if message["type"] == "RECORD":
            if self._is_ours(message["record"].get("namespace"), message["record"].get("stream")):
                self._note_changes(message["record"])
                self._batch.append(message["record"]["data"])
                self._bytes += message["size"]
                self.count += 1
                if self._bytes >= 2 * BATCH_BYTES:
                    self._due = 0  # the next state is passed on, however few records precede it
                    yield from self._flush()
        elif message["type"] == UNREADABLE:
            self.count += 1
            yield Reject(
                self._origin, self.count, "the connector sent a record that is not a JSON object", message["raw"]
            )
        elif message["type"] == "STATE" and self._incremental:
            yield from self._take_state(message.get("state") or {})
        elif estimate := (message.get("trace") or {}).get("estimate"):
            self._expected = estimate.get("row_estimate")

    def finish(self) -> Iterator[Event]:
        yield from self._flush()
        # Declared fields that no record had are columns too, so that SQL on an empty stream still binds.
        rows = self._records.rows([dict.fromkeys(self._declared)])
        yield Rows(rows.data.slice(0, 0))
        yield from self._records.finish()
        yield self._checkpoint()

    def _take_state(self, state: Message) -> Iterator[Event]:
        descriptor = (state.get("stream") or {}).get("stream_descriptor")
        if descriptor and not self._is_ours(descriptor.get("namespace"), descriptor.get("name")):
            return
        self._state = {key: state[key] for key in ("type", "stream", "global", "data") if state.get(key) is not None}
        if self._bytes >= BATCH_BYTES or time.monotonic() >= self._due:
            yield from self._flush()
            yield self._checkpoint()
            self._due = time.monotonic() + BATCH_SECONDS

    def _is_ours(self, namespace: str | None, name: str | None) -> bool:
        return name == self._identity[1] and (not namespace or self._identity[0] in (None, namespace))

    def _note_changes(self, record: Message) -> None:
        if changes := (record.get("meta") or {}).get("changes"):
            self._report.count("values that Airbyte dropped or cut", len(changes))
            self._report.warn("The connector dropped or cut values that it could not send.")

    def _flush(self) -> Iterator[Event]:
        if self._batch:
            batch, self._batch, self._bytes = self._batch, [], 0
            yield self._records.rows(batch, self._origin)
            self._report.progress(self.count, self._expected)

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint({"stream": self._identity, "state": self._state} if self._state else {})


def _connector(spec: AirbyteSource, context: SourceContext) -> Connector:
    workspace = context.workspace
    config = Config(spec.config, workspace.connection(spec.connection) if spec.connection else None)
    name = spec.connector or spec.image or spec.command[0]
    config.keep_updates_in(workspace.local_dir / "connector-settings", name.partition("==")[0])
    launcher: Program | Image
    if spec.image:
        launcher = Image(spec.image, spec.network, workspace)
    else:
        command = [str(install(workspace, spec.connector))] if spec.connector else spec.command
        launcher = Program(command, workspace.root, context.scratch)
    return Connector(name, launcher, config, quiet=spec.personal is not None)


def _choose(streams: list[Message], spec: AirbyteSource, connector: str) -> Message:
    named = [stream for stream in streams if stream["name"] == spec.stream]
    found = [stream for stream in named if spec.namespace in (None, stream.get("namespace"))]
    if len(found) == 1:
        return found[0]
    if named:
        namespaces = ", ".join(sorted(stream.get("namespace") or "(none)" for stream in named))
        raise ConfigError(
            f"{connector} has '{spec.stream}' in these namespaces: {namespaces}.", "Set `namespace` to one."
        )
    names = sorted({stream["name"] for stream in streams})
    close = difflib.get_close_matches(spec.stream, names, 1)
    hint = f"Did you mean '{close[0]}'?" if close else f"It has: {', '.join(names[:50]) or 'none'}."
    raise ConfigError(f"{connector} has no stream '{spec.stream}'.", hint)


def _configured(stream: Message, spec: AirbyteSource) -> Message:
    cursor = spec.cursor or stream.get("default_cursor_field") or []
    if spec.mode == "incremental":
        if "incremental" not in (stream.get("supported_sync_modes") or []):
            raise ConfigError(f"The stream '{spec.stream}' cannot be read incrementally.", "Use `mode: overwrite`.")
        if not cursor and not stream.get("source_defined_cursor"):
            raise ConfigError(f"The stream '{spec.stream}' has no cursor of its own.", "Name a field in `cursor`.")
    return {
        "stream": stream,
        "sync_mode": "incremental" if spec.mode == "incremental" else "full_refresh",
        "destination_sync_mode": "append",
        "cursor_field": cursor,
        "primary_key": stream.get("source_defined_primary_key") or [],
    }


def _properties(schema: Any) -> dict[str, Any]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}


def _arrow_type(schema: Any) -> pa.DataType | None:
    """None leaves the choice to the values: `number` does not say whether it is a double or an exact decimal."""
    declared = schema.get("type") if isinstance(schema, dict) else None
    kinds = [kind for kind in (declared if isinstance(declared, list) else [declared]) if kind != "null"]
    if len(kinds) != 1:
        return None
    if kinds == ["number"] and schema.get("airbyte_type") == "integer":
        return pa.int64()
    precision, scale = schema.get("precision"), schema.get("scale")
    if kinds == ["number"] and type(precision) is type(scale) is int and 0 <= scale < precision <= 38:
        return pa.decimal128(precision, scale)
    if kinds == ["string"] and schema.get("format") in _FORMATS:
        return _FORMATS[schema["format"]]
    return _SCALARS.get(str(kinds[0]))
