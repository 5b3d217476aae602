"""The streams that a connector offers: finding one, asking for it, and the types that its schema declares."""

import difflib
from typing import Any

import pyarrow as pa

from pilake.errors import ConfigError
from pilake.lake.types import TIMESTAMP
from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.sources.airbyte.connector import Message

_SCALARS = {"string": pa.string(), "integer": pa.int64(), "boolean": pa.bool_()}
_FORMATS = {"date-time": TIMESTAMP, "date": pa.date32()}


def choose(streams: list[Message], spec: AirbyteSource, connector: str) -> Message:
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


def configured(stream: Message, spec: AirbyteSource) -> Message:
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


def properties(schema: Any) -> dict[str, Any]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}


def arrow_type(schema: Any) -> pa.DataType | None:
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
