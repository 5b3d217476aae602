"""The folder in which a server lands one stream's files, and the proof that its table holds all that came before."""

import secrets
from collections.abc import Iterator
from functools import partial
from typing import Any

from pilake.lake.store import BucketStore, Entry, open_store
from pilake.sources.airbyte.landed import SUFFIXES
from pilake.sources.base import Checkpoint, SourceContext
from pilake.workspace import Workspace

LANDING = "_airbyte"  # in the lake: files that a server has written and bronze does not hold yet


class Tally:
    """How many files have been taken from a stream since the server last read it from its start.

    That start has a random name, the epoch. Both are kept in the table's state and again here, beside the table.
    `drop`, `rebuild` and `restore` rewind only the first, which is how we learn that the server's cursor is ahead.
    """

    def __init__(self, workspace: Workspace, table: str, connection_id: str) -> None:
        self._lake = open_store(workspace)
        self._key = f"{LANDING}/{table}/{connection_id}.count"

    def read(self) -> tuple[int, str] | None:
        if not (content := self._lake.get(self._key)):
            return None
        count, _, epoch = content.decode().partition(" ")
        return int(count), epoch

    def write(self, count: int, epoch: str) -> None:
        self._lake.put(self._key, f"{count} {epoch}".strip().encode())

    def begin(self) -> str:
        """Record that the server has no cursor for the stream. Gives the new epoch."""
        self.write(0, epoch := secrets.token_hex(4))
        return epoch

    def distrust(self) -> None:
        """The stream is about to join a connection. If it was there before, its cursor must be cleared first."""
        self.write(0 if self.read() is None else 1, secrets.token_hex(4))


class Landing:
    def __init__(self, folder: str, connection_id: str, context: SourceContext) -> None:
        self.store = BucketStore(folder, context.workspace.s3())
        self._tally = Tally(context.workspace, context.name, connection_id)
        self._connection_id = connection_id
        state = context.state if context.state.get("connection") == connection_id else {}
        self._count: int = state.get("count", 0)
        self._epoch: str = state.get("epoch", "")
        self._held: dict[str, str] = state.get("files", {})
        self.restarts = False  # The files that wait here begin at the stream's start.
        self.rewound = not self._count  # The server's cursor may be past rows that the table lacks.
        if tally := self._tally.read():
            count, epoch = tally
            self.restarts = epoch != self._epoch and not count
            self.rewound = count > (self._count if epoch == self._epoch else 0)
            if self.restarts:
                self._count, self._epoch, self._held = 0, epoch, {}
        if not self.rewound and (left := self._already_loaded()):
            self._committed(self._count, left)

    def files(self) -> list[Entry]:
        return sorted(self._listing(), key=lambda entry: (entry.modified, len(entry.key), entry.key))

    def restart(self) -> None:
        """The server has no cursor for the stream, so whatever waits here will come again."""
        self.store.delete([entry.key for entry in self.files()])
        self._count, self._epoch, self._held, self.restarts = 0, self._tally.begin(), {}, True

    def accept_gap(self) -> None:
        """Go on from where the table is, although the server is further."""
        self._committed(self._count, self._already_loaded())

    def checkpoint(self, files: list[Entry]) -> Checkpoint:
        count = self._count + len(files)
        held = {entry.key: entry.etag for entry in files} or self._held
        state: dict[str, Any] = {"connection": self._connection_id, "count": count, "files": held}
        state |= {"epoch": self._epoch} if self._epoch else {}
        return Checkpoint(state, partial(self._committed, count, files))

    def _committed(self, count: int, files: list[Entry]) -> None:
        self._tally.write(count, self._epoch)
        self.store.delete([entry.key for entry in files])

    def _already_loaded(self) -> list[Entry]:
        """The files that the table holds, and that an earlier run did not get to remove."""
        return [entry for entry in self._listing() if self._held.get(entry.key) == entry.etag]

    def _listing(self) -> Iterator[Entry]:
        return (entry for entry in self.store.entries() if entry.key.endswith(SUFFIXES))
