"""Loads a source that fills several tables in one pass, such as the streams of an Airbyte sync.

Each part is a bronze table in its own right, with its own lock, state and commits. Where the parts share one position
in the source, as with a database's change log, they are committed one after the other. Each of those commits records
how the others stood before it, so the next run can tell that a crash came in between, and undo them.
"""

import importlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from pilake.errors import PilakeError
from pilake.lake.contents import digest
from pilake.lake.management import at_version
from pilake.lake.parquet import GROUP_BYTES
from pilake.lake.report import Report
from pilake.lake.traits import traits_of
from pilake.lake.writing import TableWriter, writing
from pilake.pipeline.steps import SourceStep
from pilake.runner.context import Run
from pilake.runner.load import Load, start_load
from pilake.sources.base import Checkpoint, Event, Finished, PartEvent, Rows, SharedCheckpoint, Unchanged

BUFFERED_BYTES = 3 * GROUP_BYTES  # The rows that may wait in memory, in all parts together.
_DRAINED = Unchanged()


def load_parts(run: Run, step: SourceStep, first: TableWriter, report: Report) -> None:
    """`first` holds the lock of the first part."""
    with ExitStack() as locks:
        writers = {first.table: first}
        for part in step.parts[1:]:
            (scratch := first.scratch / part.table).mkdir()
            traits = traits_of(run.plan, part.table)  # One stream may be personal, and another not.
            writers[part.table] = locks.enter_context(writing(first.lake, part.table, scratch, traits))
        _undo_interrupted_commits(writers, report)
        parts, wanted = {}, []
        for part in step.as_parts():  # They are made anew, since the step now has this run's values in it.
            own_run = replace(run, rebuild=run.rebuild and (not step.named or part.table in step.named))
            if started := start_load(own_run, part, writers[part.table], report):
                load, spec, context = started
                parts[part.name] = _Part(own_run, part, writers[part.table], load, report)
                wanted.append((spec, context))
        if wanted:
            report.skipped = ""  # It may have been set for a part that an earlier try of this run finished.
            source = importlib.import_module(f"pilake.sources.{step.spec.source}")
            with closing(source.read_parts(step.spec, step.name, wanted)) as events:
                _Sync(parts).follow(events)


class _Part:
    """One table's load, behind the policy."""

    def __init__(self, run: Run, step: SourceStep, writer: TableWriter, load: Load, report: Report) -> None:
        self.writer, self.load, self._report = writer, load, report
        self._inbox: deque[Event] = deque()
        self._admitted = run.policy.filter(self._arriving(), step, writer, report)

    def take(self, event: Event) -> None:
        """The policy pulls its events, so it is handed a mark that it passes on once it has dealt with this one."""
        self._inbox.append(self.load.arrived(event))
        while (admitted := next(self._admitted)) is not _DRAINED:
            self.load.take(admitted)
            if isinstance(admitted, Rows) and admitted.data.num_rows:
                self._report.count(f"rows in {self.writer.table}", admitted.data.num_rows)

    def _arriving(self) -> Iterator[Event]:
        while True:
            yield self._inbox.popleft() if self._inbox else _DRAINED


class _Sync:
    def __init__(self, parts: dict[str, _Part]) -> None:
        self._open = dict(parts)
        self._shared: dict[str, dict[str, Any]] = {}
        self._buffered: dict[str, int] = {}  # At most this much of each part is in memory. The idlest comes first.

    def follow(self, events: Iterator[PartEvent]) -> None:
        for event in events:
            match event:
                case SharedCheckpoint(states):
                    self._shared = states
                    for name, state in states.items():
                        self._open[name].take(Checkpoint(state, shared=True))
                    if any(self._open[name].load.due for name in states):
                        self._commit_shared(last=False)
                case Finished(name):
                    self._buffered.pop(name, None)
                    self._open.pop(name).load.commit(last=True)
                case (name, own):
                    self._open[name].take(own)
                    if isinstance(own, Rows):
                        self._limit_memory(name, own.data.nbytes)
        self._commit_shared(last=True)
        for name, part in self._open.items():
            if name not in self._shared:
                part.load.commit(last=True)

    def _limit_memory(self, name: str, size: int) -> None:
        self._buffered[name] = min(self._buffered.pop(name, 0) + size, GROUP_BYTES)
        while sum(self._buffered.values()) > BUFFERED_BYTES:
            idlest = next(iter(self._buffered))
            del self._buffered[idlest]
            self._open[idlest].load.flush()

    def _commit_shared(self, *, last: bool) -> None:
        """The parts that start from nothing go last: they have no earlier position to be taken back to."""
        parts = {name: self._open[name] for name in self._shared}
        before = {
            part.writer.table: {"version": part.writer.base.version, "position": _position(part.writer)}
            for name, part in parts.items()
            if part.writer.base and part.load.cursor and (part.load.pending or part.load.cursor != self._shared[name])
        }
        for part in sorted(parts.values(), key=lambda part: part.writer.table not in before):
            part.load.commit(last=last, together=before if part.writer.table in before else None)


def _position(writer: TableWriter) -> str:
    """A digest that every load changes, and that a later `restore` does not bring back."""
    state = writer.state
    return digest([writer.base and writer.base.id, state.last_id, state.source])[:16]


def _undo_interrupted_commits(writers: dict[str, TableWriter], report: Report) -> None:
    """Take back each part that was committed together with another, whose own commit then never came."""
    positions = {table: _position(writer) for table, writer in writers.items()}
    for table, writer in writers.items():
        before = writer.state.streams
        waiting = [other for other in before if other != table and positions.get(other) == before[other]["position"]]
        if not waiting or writer.state.reset:
            continue
        try:
            earlier = at_version(writer.lake, table, before[table]["version"])
        except PilakeError as error:
            if error.retryable:
                raise
            continue  # Upkeep has removed that version. The source sees that the parts disagree, and reads anew.
        writer.restore(earlier)
        report.changed = True
        report.warn(f"An earlier run stopped between {table} and {waiting[0]}, so that load is undone and read again.")
