"""What the reader asks of a place that holds documents."""

from collections.abc import Generator
from typing import Any, NamedTuple, Protocol

from pilake.sources.nfe.plain import GZIP

KEPT_OF_OVERSIZED = 1 << 16  # bytes, in the reject of something that is not read whole


class Document(NamedTuple):
    origin: str  # a file or a table
    name: str  # within the origin: a member of an archive, or a row's id; empty for a file on its own
    data: bytes  # may be gzipped
    problem: str = ""  # why it could not be fetched

    @property
    def size(self) -> int:
        """Once inflated, as far as the gzip trailer can be believed."""
        return max(len(self.data), int.from_bytes(self.data[-4:], "little") if self.data[:2] == GZIP else 0)


class Entry(NamedTuple):
    document: Document | None  # None only moves the state
    mark: Any  # for `Feed.advance`, once the document's rows are with the runner
    position: float  # for the progress bar
    replaces: str | None = None  # an origin whose earlier rows are superseded from here on


class Feed(Protocol):
    """Entries are fetched ahead of the parsers, so fetching one must not change the state."""

    total: float | None
    unchanged: bool  # in overwrite mode, the last load is still right

    def entries(self) -> Generator[Entry, None, None]: ...

    def advance(self, mark: Any) -> None: ...

    def state(self) -> dict[str, Any]: ...
