"""A connector's settings, put together from the pipeline file and a connection, and kept out of logs."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

from pilake.connections import Connection
from pilake.pipeline.base import with_fields
from pilake.private_files import write_private

SECRET_KEY = re.compile(r"secret|passw|token|key|credential|auth", re.IGNORECASE)
_LONG_ENOUGH = 6  # hiding `true` or `5432` everywhere would garble messages and protect nothing


class Config:
    """The settings, and the strings among them that no message may show."""

    def __init__(self, values: dict[str, Any], connection: Connection | None = None) -> None:
        self._secrets: set[str] = set()
        if connection:
            values = _merged(_filled(values, connection), connection.extra)
            self.hide(connection.password)
            self.hide(*(text for _, text in _strings(connection.extra) if len(text) >= _LONG_ENOUGH))
            self.hide(base64.b64encode(f"{connection.login}:{connection.password}".encode()).decode())
        self.values = json.loads(json.dumps(values, default=_iso))
        self._hide_named_secrets()
        self._saved: Path | None = None

    def hide(self, *secrets: str) -> None:
        for secret in filter(None, secrets):
            escaped = json.dumps(secret)[1:-1]
            self._secrets |= {secret, quote(secret, safe=""), quote_plus(secret), escaped, json.dumps(escaped)[1:-1]}
            self._secrets |= {repr(secret)[1:-1], *(line for line in secret.splitlines() if len(line) >= 16)}

    def redact(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def keep_updates_in(self, folder: Path, connector: str, *, formerly: str) -> None:
        """Take up the settings that the connector last asked for, unless the user has changed theirs since.

        Connectors rotate single-use tokens this way. They stay on this machine, because the lake holds no secret.
        `formerly` is the name under which an earlier release kept them.
        """
        texts = (json.dumps([name, self.values], sort_keys=True) for name in (connector, formerly))
        self._saved, earlier = (folder / f"{hashlib.sha256(text.encode()).hexdigest()}.json" for text in texts)
        if earlier.exists() and not self._saved.exists():
            earlier.replace(self._saved)
        if self._saved.exists():
            self.values = json.loads(self._saved.read_bytes())
            self._hide_named_secrets()

    def update(self, values: dict[str, Any]) -> None:
        # The CDK hands back the manifest that it was given, among the settings.
        self.values = {key: value for key, value in values.items() if not key.startswith("__injected_")}
        self._hide_named_secrets()
        if self._saved:
            self._saved.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(self._saved, json.dumps(self.values))

    def _hide_named_secrets(self) -> None:
        self.hide(*(text for key, text in _strings(self.values) if SECRET_KEY.search(key) and len(text) > 3))


def _iso(value: Any) -> str:
    """YAML reads an unquoted `start_date` as a date, and connectors want it as it was written."""
    return value.isoformat().replace("+00:00", "Z") if hasattr(value, "isoformat") else str(value)


def _filled(value: Any, connection: Connection) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, connection) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, connection) for item in value]
    if value == "${port}":
        return connection.port
    return with_fields(value, connection) if isinstance(value, str) else value


def _merged(base: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in extra.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if nested else value
    return merged


def _strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every string inside a value, with the key that it lies under."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _strings(item, str(name))
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, key)
