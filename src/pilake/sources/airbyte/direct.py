"""Streams read straight from a connector, in one run of it."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from pilake.errors import PilakeError
from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.sources.airbyte import catalog
from pilake.sources.airbyte.connector import UNREADABLE, Message
from pilake.sources.airbyte.opening import open_connector
from pilake.sources.airbyte.parts import Part
from pilake.sources.airbyte.progress import Progress, described, resume, shared_states
from pilake.sources.base import (
    Checkpoint,
    Finished,
    PartEvent,
    Reject,
    Restart,
    Rows,
    SharedCheckpoint,
    SourceContext,
)
from pilake.sources.records import Records

BATCH_BYTES = 4 << 20
BATCH_SECONDS = 30  # a slow connector's progress still reaches the runner


def read(spec: AirbyteSource, parts: list[Part]) -> Iterator[PartEvent]:
    first = parts[0][1]
    connector = open_connector(spec, first.workspace, first.scratch)
    offered = connector.discover()
    streams = [_Stream(part, context, catalog.choose(offered, part, connector.name)) for part, context in parts]
    inputs: dict[str, Any] = {"catalog": {"streams": [stream.configured for stream in streams]}}
    if (state := resume([stream.progress for stream in streams])) is not None:
        inputs["state"] = state
    for stream in (stream for stream in streams if stream.progress.restarts):
        first.report.warn(f"bronze.{stream.name} cannot go on from its saved state, so it is read from its start.")
        yield stream.name, Restart()

    reader = _Reader(streams, first)
    try:
        with closing(connector.messages("read", **inputs)) as messages:
            for message in messages:
                yield from reader.take(message)
    except PilakeError:
        if whole := reader.whole_despite_failure():
            for stream in whole:
                yield from stream.finish()
                yield Finished(stream.name)
            first.report.warn(f"These finished and were loaded: {', '.join(f'bronze.{one.name}' for one in whole)}.")
        raise
    if not reader.count:
        # Some connectors answer a refused login with an empty stream, which must not pass for an empty table.
        connector.check()
    for stream in streams:
        yield from stream.finish()
    yield from reader.shared_checkpoint()


class _Stream:
    """The records of one stream, on their way to its table."""

    def __init__(self, spec: AirbyteSource, context: SourceContext, offered: Message) -> None:
        self.name, self.personal = context.name, spec.personal is not None
        self.configured = catalog.configured(offered, spec)
        self.progress = Progress([offered.get("namespace"), offered["name"]], spec.mode == "incremental", context.state)
        self.origin = f"airbyte:{spec.stream}"
        self.complete = self.failed = False
        self.batch: list[dict[str, Any]] = []
        self.bytes = 0
        self.due = time.monotonic() + BATCH_SECONDS
        self._declared = catalog.properties(offered.get("json_schema"))
        hints = {name: kind for name, schema in self._declared.items() if (kind := catalog.arrow_type(schema))}
        self._records = Records(context.stored_types(), hints)

    def flush(self) -> Iterator[PartEvent]:
        if self.batch:
            batch, self.batch, self.bytes = self.batch, [], 0
            yield self.name, self._records.rows(batch, self.origin)

    def finish(self) -> Iterator[PartEvent]:
        yield from self.flush()
        # Declared fields that no record had are columns too, so that SQL on an empty stream still binds.
        rows = self._records.rows([dict.fromkeys(self._declared)])
        yield self.name, Rows(rows.data.slice(0, 0))
        yield from ((self.name, event) for event in self._records.finish())
        if not self.progress.shared:
            yield self.name, Checkpoint(self.progress.to_save())


class _Reader:
    """Batches records. A state is passed on only behind every record that came before it, and ahead of the others."""

    def __init__(self, streams: list[_Stream], context: SourceContext) -> None:
        self.count = 0
        self._streams, self._report = streams, context.report
        self._found: dict[tuple[str | None, str | None], _Stream | None] = {}
        self._expected: dict[str, int] = {}
        self._bytes = 0  # No more than this waits in the batches.

    def take(self, message: Message) -> Iterator[PartEvent]:
        if message["type"] == "RECORD":
            record = message["record"]
            if stream := self._stream(record.get("namespace"), record.get("stream")):
                self._note_changes(record)
                stream.batch.append(record["data"])
                stream.bytes += message["size"]
                self._bytes += message["size"]
                self.count += 1
                if self._bytes >= 2 * BATCH_BYTES:
                    yield from self._make_room()
        elif message["type"] == UNREADABLE:
            self.count += 1
            stream, reason = self._owner_of(message["raw"]), "the connector sent a record that is not a JSON object"
            yield stream.name, Reject(stream.origin, self.count, reason, message["raw"])
        elif message["type"] == "STATE":
            yield from self._take_state(message.get("state") or {})
        elif trace := message.get("trace"):
            self._take_trace(trace)

    def shared_checkpoint(self) -> Iterator[PartEvent]:
        if states := shared_states({stream.name: stream.progress for stream in self._streams}):
            yield SharedCheckpoint(states)

    def whole_despite_failure(self) -> list[_Stream]:
        """The streams that the connector completed. A failure that spares no stream may be anybody's."""
        whole = [stream for stream in self._streams if stream.complete and not stream.failed]
        if not self.count or len(whole) == len(self._streams):
            return []
        return [stream for stream in whole if not stream.progress.shared and self._stands_alone(stream)]

    def _stands_alone(self, stream: _Stream) -> bool:
        """An incremental stream that has no state yet may turn out to share one."""
        return not stream.progress.incremental or stream.progress.state is not None

    def _stream(self, namespace: str | None, name: str | None) -> _Stream | None:
        key = str(namespace or ""), str(name)
        if key not in self._found:
            self._found[key] = next((one for one in self._streams if one.progress.is_for(namespace, name)), None)
        return self._found[key]

    def _owner_of(self, raw: bytes) -> _Stream:
        """A record that cannot be read, and names no one stream, is kept where personal data is guarded."""
        names = set()
        for text in re.findall(rb'"stream"\s*:\s*("(?:[^"\\]|\\.){0,1000}")', raw):
            with suppress(ValueError):
                names.add(json.loads(text))
        named = [stream for stream in self._streams if stream.progress.identity[1] in names]
        return max(named or self._streams, key=lambda stream: stream.personal)

    def _make_room(self) -> Iterator[PartEvent]:
        for stream in self._streams:
            if stream.batch:
                stream.due = 0  # the next state is passed on, however few records precede it
        yield from self._flush(self._streams)

    def _flush(self, streams: list[_Stream]) -> Iterator[PartEvent]:
        for stream in streams:
            self._bytes -= stream.bytes
            yield from stream.flush()
        self._report.progress(self.count, sum(self._expected.values()) or None)

    def _take_state(self, message: Message) -> Iterator[PartEvent]:
        state = {key: message[key] for key in ("type", "stream", "global", "data") if message.get(key) is not None}
        own = (state.get("stream") or {}).get("stream_descriptor")
        covered = [self._stream(*described(state["stream"]))] if own else list(self._streams)
        streams = [stream for stream in covered if stream and stream.progress.incremental]
        for stream in streams:
            stream.progress.state = state
        now = time.monotonic()
        if sum(stream.bytes for stream in streams) >= BATCH_BYTES or any(now >= stream.due for stream in streams):
            yield from self._flush(streams)
            for stream in streams:
                stream.due = time.monotonic() + BATCH_SECONDS
            if streams[0].progress.shared:
                yield from self.shared_checkpoint()
            else:
                yield streams[0].name, Checkpoint(streams[0].progress.to_save())

    def _take_trace(self, trace: Message) -> None:
        if (status := trace.get("stream_status")) and (stream := self._stream(*described(status))):
            stream.complete = status.get("status") == "COMPLETE"
        elif (error := trace.get("error")) and (stream := self._stream(*described(error))):
            stream.failed = True
        elif estimate := trace.get("estimate"):
            self._expected[str(estimate.get("name"))] = estimate.get("row_estimate") or 0

    def _note_changes(self, record: Message) -> None:
        if changes := (record.get("meta") or {}).get("changes"):
            self._report.count("values that Airbyte dropped or cut", len(changes))
            self._report.warn("The connector dropped or cut values that it could not send.")
