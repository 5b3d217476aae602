"""The Airbyte protocol, from the side of the one who runs a source."""

import json
import logging
import re
import threading
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import IO, Any

from pilake.errors import ConfigError, DataError, PilakeError, TransientError
from pilake.sources.airbyte.config import Config
from pilake.sources.airbyte.launch import Image, Program
from pilake.sources.jsontext import parse_json

log = logging.getLogger("pilake")
Message = dict[str, Any]

MAX_MESSAGE_BYTES = 128 << 20
UNREADABLE = "UNREADABLE"  # the type given to a record that is not valid JSON; `raw` holds its bytes
_NOT_BUILT = "Error starting the sync."  # The CDK's words, with no type of failure, for a manifest that it refuses.
_RECORD = re.compile(rb'"type"\s*:\s*"RECORD"|"record"\s*:\s*\{')


@dataclass
class _Outcome:
    errors: list[Message] = field(default_factory=list)
    running: dict[str, bool] = field(default_factory=dict)  # whether each stream has started and not completed
    last_words: deque[str] = field(default_factory=lambda: deque(maxlen=5))


@dataclass(frozen=True)
class Connector:
    name: str
    launcher: Program | Image
    config: Config
    quiet: bool = False  # its log may quote records, which must not happen to personal data

    def check(self) -> None:
        """A connector that fails its check may still exit with 0, so the status decides."""
        for message in list(self.messages("check")):
            status = message.get("connectionStatus")
            if status and status.get("status") != "SUCCEEDED":
                reason = self.config.redact(str(status.get("message")))[:1000]
                raise TransientError(f"{self.name} cannot reach its source: {reason}", "Check its settings.")

    def discover(self) -> list[Message]:
        catalogs = [message["catalog"] for message in self.messages("discover") if message.get("catalog")]
        if not catalogs:
            raise ConfigError(f"{self.name} answered `discover` with no catalog.", "Is it an Airbyte source?")
        return list(catalogs[-1].get("streams") or [])

    def messages(self, action: str, **inputs: Any) -> Generator[Message, None, None]:
        """What the connector says, with exact numbers in its records. Raises after the last message if it failed."""
        files = {name: json.dumps(value) for name, value in {"config": self.config.values, **inputs}.items()}
        outcome = _Outcome()
        with self.launcher.start(action, files) as process:
            assert process.stdout and process.stderr
            drain = threading.Thread(target=self._drain, args=(process.stderr, outcome), daemon=True)
            drain.start()
            with process.stdout as output:
                while line := output.readline(MAX_MESSAGE_BYTES):
                    if message := self._parse(line, outcome):
                        yield message
            status = process.wait()
        drain.join(10)
        if status or outcome.errors or any(outcome.running.values()):
            raise self._failure(action, status, outcome)

    def _parse(self, line: bytes, outcome: _Outcome) -> Message | None:
        if len(line) == MAX_MESSAGE_BYTES:
            raise DataError(f"{self.name} sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB.")
        try:
            message = parse_json(line)
        except (ValueError, DataError):
            message = None
        kind = message.get("type") if isinstance(message, dict) else None
        if kind == "RECORD":
            record = message.get("record")
            if isinstance(record, dict) and isinstance(record.get("data"), dict):
                return {"type": kind, "record": record, "size": len(line)}
        if kind == "RECORD" or (kind is None and _RECORD.search(line)):
            return {"type": UNREADABLE, "raw": line.rstrip(b"\r\n")}
        if kind is None:
            self._say(line.decode(errors="replace"), outcome)
            return None
        message = json.loads(line)  # state goes back as JSON, which has no Decimal
        self._note(message, outcome)
        return message

    def _note(self, message: Message, outcome: _Outcome) -> None:
        trace = message.get("trace") or {}
        if entry := message.get("log"):
            self._say(str(entry.get("message")), outcome, entry.get("level") in ("WARN", "ERROR", "FATAL"))
        elif trace.get("type") == "ERROR":
            outcome.errors.append(trace.get("error") or {})
        elif trace.get("type") == "STREAM_STATUS":
            status = trace.get("stream_status") or {}
            stream = status.get("stream_descriptor") or {}
            name = ".".join(str(stream[key]) for key in ("namespace", "name") if stream.get(key))
            outcome.running[name] = status.get("status") != "COMPLETE"
        elif replacement := (message.get("control") or {}).get("connectorConfig"):
            self.config.update(replacement["config"])

    def _drain(self, errors: IO[bytes], outcome: _Outcome) -> None:
        with errors:
            while line := errors.readline(1 << 20):
                self._say(line.decode(errors="replace"), outcome)

    def _say(self, text: str, outcome: _Outcome, important: bool = False) -> None:
        if text.strip() and not self.quiet:
            text = self.config.redact(text).strip()[:4000]
            outcome.last_words.append(text[-300:])
            log.log(logging.WARNING if important else logging.INFO, "%s: %s", self.name, text)

    def _failure(self, action: str, status: int, outcome: _Outcome) -> PilakeError:
        error = outcome.errors[0] if outcome.errors else {}
        told = [error.get("message"), None if self.quiet else error.get("internal_message")]
        reason = " ".join(dict.fromkeys(self.config.redact(str(text))[:1000] for text in told if text))
        if not reason:
            ending = f"it exited with status {status}." if status else "the stream is incomplete."
            reason = " ".join([ending, *outcome.last_words])
        unfinished = ", ".join(name for name, running in outcome.running.items() if running and name)
        message = f"{self.name} failed in `{action}`{f' of {unfinished}' if unfinished else ''}: {reason}"
        if reason.startswith(_NOT_BUILT):
            return ConfigError(message, "Correct the manifest or `config`.")
        if error.get("failure_type") == "config_error":
            return ConfigError(message, "Correct `config` or the connection.")
        # Connectors report a dropped connection as a system error, and Airbyte itself retries those.
        return TransientError(message)
