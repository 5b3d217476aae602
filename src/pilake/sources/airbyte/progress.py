"""How far each stream has been read. It is kept in the table's own commits, in the form that the connector gave it.

A connector has a state for each stream (STREAM), one position for them all (GLOBAL), or one opaque value (LEGACY).
The last two are saved in every table that they cover, with a number, `round`, that rises whenever they change.
"""

from dataclasses import dataclass, field
from typing import Any

from pilake.sources.airbyte.connector import Message


@dataclass
class Progress:
    """One stream's progress, starting from what its table has saved."""

    identity: list[str | None]  # The namespace and the name.
    incremental: bool
    saved: dict[str, Any]
    state: Message | None = field(init=False)
    restarts: bool = field(init=False)  # The table has rows that the connector is about to send again.

    def __post_init__(self) -> None:
        same = self.saved.get("stream") == self.identity
        self.state = self.saved.get("state") if self.incremental and same else None
        self.restarts = self.incremental and bool(self.saved) and (not same or bool(self.saved.get("whole")))

    @property
    def shared(self) -> bool:
        return self.state is not None and self.state.get("type") != "STREAM"

    def is_for(self, namespace: str | None, name: str | None) -> bool:
        return name == self.identity[1] and (not namespace or self.identity[0] in (None, namespace))

    def to_save(self) -> dict[str, Any]:
        if not self.incremental:
            return {"stream": self.identity, "whole": True}
        return {"stream": self.identity, "state": self.state} if self.state else {}


def resume(streams: list[Progress]) -> list[Message] | Message | None:
    """The state to give the connector. A stream that cannot go on with the others is made to start again."""
    sharing = [stream for stream in streams if stream.shared]
    if not sharing:
        return [stream.state for stream in streams if stream.state] or None
    newest = max(sharing, key=lambda stream: stream.saved.get("round", 0)).state
    assert newest is not None
    behind = [stream for stream in streams if stream.incremental and stream.state != newest]
    if behind and newest.get("type") != "GLOBAL":  # Nobody can take one stream out of an opaque value.
        behind = [stream for stream in streams if stream.incremental]
    for stream in behind:
        stream.restarts, stream.state = stream.restarts or stream.state is not None, None
    resumed = [stream for stream in streams if stream.state]
    if newest.get("type") != "GLOBAL":
        return (newest.get("data") or {}) if resumed else None
    # A connector reads the whole of a stream that the shared state does not list, as after Airbyte clears one.
    listed = [
        entry
        for entry in newest["global"].get("stream_states") or []
        if any(stream.is_for(*described(entry)) for stream in resumed)
    ]
    return [{**newest, "global": {**newest["global"], "stream_states": listed}}]


def shared_states(streams: dict[str, Progress]) -> dict[str, dict[str, Any]]:
    """What to save in the tables that share their state."""
    sharing = {name: stream for name, stream in streams.items() if stream.shared}
    moved = any(stream.state != stream.saved.get("state") for stream in sharing.values())
    number = max((stream.saved.get("round", 0) for stream in sharing.values()), default=0) + moved
    for stream in sharing.values():
        stream.saved = stream.to_save() | {"round": number}
    return {name: stream.saved for name, stream in sharing.items()}


def described(part: Message) -> tuple[str | None, str | None]:
    """The namespace and name in the `stream_descriptor` of a state, a status or an error."""
    descriptor = part.get("stream_descriptor") or {}
    return descriptor.get("namespace"), descriptor.get("name")
