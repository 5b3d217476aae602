"""How to look for some people in the rows of one table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pilake.privacy.search import Finder, Traces


@dataclass(frozen=True)
class Tombstones:
    """A tombstone has no subject, and its key may be a personal value, such as an e-mail address."""

    marker: str  # The column that makes a row one.
    key: list[str]
    keys: set[tuple[Any, ...]]

    def among(self, rows: Any) -> np.ndarray:
        """The rows that are tombstones of these keys."""
        found = np.array(rows[self.marker].is_valid().to_numpy(False))
        found[found] = [key in self.keys for key in self.keys_of(rows.filter(found))]
        return found

    def keys_of(self, rows: Any) -> list[tuple[Any, ...]]:
        return list(zip(*(rows[name].to_pylist() for name in self.key), strict=True))


@dataclass(frozen=True)
class Place:
    finder: Finder
    subjects: list[str]
    loose: bool = False  # Short identifiers are looked for in raw text too.
    by_subject_only: bool = False  # A row that merely mentions one of the people is never taken for theirs.
    several: bool = False  # Each row draws on several people, so a NULL subject may be somebody else, withheld.
    link: str | None = None  # The column that ties a side table's row to the main table's, which names the people.
    linked: pa.Array | None = None  # The values of that column in the people's own rows.
    tombstones: Tombstones | None = None

    def traces(self, rows: Any) -> Traces:
        traces = self.finder.traces(rows, self.subjects, loose=self.loose, by_subject_only=self.by_subject_only)
        np.logical_or(traces.own, self._is_linked(rows), out=traces.own)
        if self.tombstones:
            np.logical_or(traces.own, self.tombstones.among(rows), out=traces.own)
        return traces

    def only_theirs(self, rows: pa.RecordBatch) -> np.ndarray:
        """The rows whose subject is one of the people, and that have no other subject."""
        theirs, shared = self._is_linked(rows), np.zeros(rows.num_rows, bool)
        for name in self.subjects:
            named = self.finder.are(rows[name])
            theirs |= named
            shared |= ~named & (rows[name].is_valid().to_numpy(False) | self.several)
        return theirs & ~shared

    def naming(self, rows: pa.RecordBatch, traces: Traces) -> dict[str, np.ndarray]:
        """For each column, the rows in which it holds one of the people."""
        found = dict(traces.mentions)
        for name in rows.schema.names if traces.own.any() else ():
            flags = self.finder.mentions(rows[name], loose=self.loose and name == "_raw")
            flags |= name in self.subjects and self.finder.are(rows[name])
            found[name] = found.get(name, False) | (flags & traces.own)
        return found

    def _is_linked(self, rows: Any) -> np.ndarray:
        if self.linked is None or not len(self.linked) or self.link not in rows.schema.names:
            return np.zeros(rows.num_rows, bool)
        return np.array(pc.is_in(rows[self.link], self.linked).to_numpy(False))
