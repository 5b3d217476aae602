"""Incremental loads in which every row arrives exactly once.

A load reads again from the floor, which is the highest cursor less the lookback. The rows between the two are saved
as digests, so the next load can drop those that it has seen and keep the late ones. Rows with no cursor are read
every time and are told apart in the same way. If the rows are too many to save, the floor rises past the oldest.
"""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pilake.errors import ConfigError, DataError
from pilake.pipeline.sources.cursor import CursorSpec
from pilake.sources.base import Checkpoint, Reject, Replaces, Rows, SourceContext
from pilake.sources.digests import Seen, digest_bytes, digest_rows, pack
from pilake.sources.positions import behind, decode, encode, family, horizon

MAX_REMEMBERED = 2_000_000
_DAY_FIRST = re.compile(r"\d\d?[/.-]\d\d?[/.-]\d{4}\b")


@dataclass(frozen=True)
class _Part:
    """Rows at or past the floor, in order. Most fall behind it with the next batch, so digests are made late."""

    positions: pa.Array
    content: "Rows | array[int]"

    def digests(self) -> "array[int]":
        return digest_rows(self.content) if isinstance(self.content, Rows) else self.content

    def since(self, floor: Any, strictly: bool) -> "_Part":
        start = 0
        if floor is not None and len(self.positions) and self.positions[0].as_py() <= floor:
            start = (bisect_right if strictly else bisect_left)(self.positions, floor, key=_value)
        if not start:
            return self
        content = _sliced(self.content, start) if isinstance(self.content, Rows) else self.content[start:]
        return _Part(self.positions[start:], content)


class Cursor:
    """Takes everything from `start` on, and gives back what is new. With `ordered`, a load can stop and resume."""

    def __init__(self, spec: CursorSpec, context: SourceContext, *, ordered: bool = True) -> None:
        self._spec, self._context, self._ordered = spec, context, ordered
        self._saved = saved = context.state
        self._reset = f"Load everything again with `pilake state bronze.{context.name} --reset --yes`."
        if "cursor" in saved and spec.name_now(saved["cursor"]) != spec.name_now(spec.cursor or ""):
            raise ConfigError(f"The cursor was '{saved['cursor']}' and is now '{spec.cursor}'.", self._reset)
        self.start: Any = decode(saved.get("from"))
        self.after_start: bool = saved.get("after", False)  # rows at `start` itself are not wanted
        self.notes: dict[str, Any] = dict(saved.get("notes", {}))  # the source's own, saved with the rest
        self._saved_top: Any = decode(saved.get("value"))
        self._floor, self._top = self.start, self._saved_top
        self._last: Any = None
        self._strictly = self.after_start  # the rows at the floor are not remembered
        self._seen, self._seen_blank = Seen(saved.get("seen")), Seen(saved.get("seen_without_cursor"))
        self._seen_rejects = Seen(saved.get("seen_rejects"))
        self._rejects = self._seen_rejects.digests[:]
        self._parts: list[_Part] = []
        self._blank: list[array[int]] = []
        self._names: set[str] = set()
        self._new = 0

    @property
    def top(self) -> Any:
        """The highest position that earlier loads reached."""
        return self._saved_top

    def begin(self, origin: str) -> Iterator[Replaces]:
        """A first load reads everything, so it takes the place of what another mode has loaded."""
        if "cursor" not in self._saved and self._context.schema is not None:
            yield Replaces(origin)

    def add(self, rows: Rows, positions: pa.Array) -> Iterator[Rows | Checkpoint]:
        """A batch in the order of `positions`, of which none is NULL."""
        self._names.update(rows.data.schema.names)
        if len(positions):
            self._check(positions)
        part = _Part(positions, rows).since(self.start, self.after_start)
        assert isinstance(part.content, Rows)
        rows, positions = part.content, part.positions
        if self._seen.left and len(positions) and positions[0].as_py() <= self._saved_top:
            part = _Part(positions, part.digests())
            rows = _kept(rows, self._seen.new(rows, part.digests()))
        self._new += rows.data.num_rows
        yield rows
        self._context.report.progress(self._new)
        if len(positions):
            self._remember(part)
            # Until the scan is past the saved rows, a state would forget those still ahead.
            past = not self._seen.left or self._last > self._saved_top
            if self._ordered and self._new and past and self._resumable():
                yield self._checkpoint(final=False)

    def add_blank(self, rows: Rows) -> Rows:
        """A batch of rows that have no cursor. No checkpoint follows but the last, so they are best read last."""
        self._names.update(rows.data.schema.names)
        self._blank.append(digest_rows(rows))
        if sum(map(len, self._blank)) > MAX_REMEMBERED:
            raise DataError(
                f"More than {MAX_REMEMBERED:,} rows have no '{self._spec.cursor}'.",
                "Choose a cursor that rows have, such as COALESCE(updated_at, created_at) in a query.",
            )
        if self._seen_blank.left:
            rows = _kept(rows, self._seen_blank.new(rows, self._blank[-1]))
        self._new += rows.data.num_rows
        return rows

    def add_reject(self, reject: Reject) -> Iterator[Reject]:
        """A line that cannot be read has no cursor either, so it is known by its bytes."""
        digests = digest_bytes([reject.raw])
        if self._seen_rejects.unseen(digests)[0]:
            if len(self._rejects) < MAX_REMEMBERED:
                self._rejects += digests
            self._new += 1
            yield reject

    def finish(self) -> Checkpoint:
        if self._strictly and self._new:
            self._context.report.warn(
                f"More than {MAX_REMEMBERED:,} rows share the newest '{self._spec.cursor}' or lie within `lookback`. "
                "All are loaded, but a row that commits late among the oldest of them will be missed."
            )
        if blank := sum(map(len, self._blank)):
            self._context.report.count("rows without a cursor", blank)
            if self._top is None:
                self._context.report.warn(f"No row has a '{self._spec.cursor}', so each load reads them all.")
        # A remembered row that has been deleted is forgotten, or it would be dropped as known if it came back.
        forgets = self._spec.deletes and (self._seen.left or self._seen_blank.left)
        if not (self._new or forgets) and self._saved.get("cursor"):
            return Checkpoint(self._saved)
        return self._checkpoint(final=True)

    def _check(self, positions: pa.Array) -> None:
        first, name = positions[0].as_py(), self._spec.cursor
        if family(first) == "another kind of value":
            raise ConfigError(f"The cursor '{name}' is not a time, a number or text.", "Choose another.")
        if self._top is not None and family(first) != family(self._top):
            raise DataError(f"The cursor '{name}' was {family(self._top)} and is now {family(first)}.", self._reset)
        if isinstance(first, str) and _DAY_FIRST.match(first):
            raise ConfigError(
                f"The cursor '{name}' holds dates as text such as 31/01/2024, which does not sort by time.",
                "Convert it to a date, or choose another cursor.",
            )
        falls = pc.any(pc.less(positions[1:], positions[:-1])).as_py()
        if self._ordered and (falls or (self._last is not None and first < self._last)):
            raise DataError(
                f"Rows did not arrive in the order of '{name}'.",
                "Remove `ascending`." if getattr(self._spec, "ascending", False) else "Choose another cursor.",
            )

    def _remember(self, part: _Part) -> None:
        self._last = part.positions[-1].as_py()
        self._top = self._last if self._top is None else max(self._top, self._last)
        self._raise_floor(part.positions)
        # Positions are copied, because a slice keeps its whole batch in memory.
        earlier = [
            _Part(pa.concat_arrays([held.positions]), held.digests()) for held in self._trimmed(self._parts[-1:])
        ]
        self._parts = self._trimmed([*self._parts[:-1], *earlier, part])
        while sum(len(held.positions) for held in self._parts) > MAX_REMEMBERED:
            self._floor, self._strictly = min(held.positions[-1].as_py() for held in self._parts), True
            self._parts = self._trimmed(self._parts)
            if (limit := horizon(self._floor)) is not None and self._floor > limit:
                raise DataError(
                    f"More than {MAX_REMEMBERED:,} rows have a '{self._spec.cursor}' in the future.",
                    "Choose a cursor that says when a row was written.",
                )

    def _trimmed(self, parts: list[_Part]) -> list[_Part]:
        trimmed = (part.since(self._floor, self._strictly) for part in parts)
        return [part for part in trimmed if len(part.positions)]

    def _raise_floor(self, positions: pa.Array) -> None:
        """One row dated years ahead must not hide every row written until then."""
        limit = horizon(self._last)
        end = len(positions) if limit is None else bisect_right(positions, limit, key=_value)
        if end < len(positions):
            self._context.report.warn(
                f"Some '{self._spec.cursor}' values are in the future. They do not move the cursor."
            )
        if end:
            floor = behind(positions[end - 1].as_py(), self._spec.lookback)
            if self._floor is None or floor > self._floor:
                self._floor, self._strictly = floor, False

    def _resumable(self) -> bool:
        """Not among rows that are no longer remembered, since a later load could not tell which it has."""
        return not self._blank and not (self._strictly and self._last <= self._floor)

    def _checkpoint(self, *, final: bool) -> Checkpoint:
        parts, names, blank = list(self._parts), set(self._names), list(self._blank)
        state: dict[str, Any] = {"cursor": self._spec.cursor, "value": encode(self._top), "from": encode(self._floor)}
        if self._strictly:
            state["after"] = True
        notes = {"notes": dict(self.notes)} if self.notes else {}
        rejects = self._rejects[:]

        def whole() -> dict[str, Any]:
            without = pack(blank, names) if final else self._saved.get("seen_without_cursor")
            seen = pack([part.digests() for part in parts], names)
            rejected = {"seen_rejects": pack([rejects], [])} if rejects else {}
            return {**state, **notes, **rejected, "seen": seen, "seen_without_cursor": without}

        return Checkpoint(whole)


def reordered(rows: Rows, order: list[int]) -> Rows:
    indices = pa.array(order, pa.int64())
    if not rows.data.num_columns:
        return replace(rows, data=pa.table({"": indices}).select([]), rescued=None)
    return replace(
        rows, data=rows.data.take(indices), rescued=None if rows.rescued is None else rows.rescued.take(indices)
    )


def _kept(rows: Rows, keep: list[bool]) -> Rows:
    return rows if all(keep) else reordered(rows, [row for row, kept in enumerate(keep) if kept])


def _sliced(rows: Rows, start: int) -> Rows:
    return replace(rows, data=rows.data.slice(start), rescued=None if rows.rescued is None else rows.rescued[start:])


def _value(scalar: pa.Scalar) -> Any:
    return scalar.as_py()
