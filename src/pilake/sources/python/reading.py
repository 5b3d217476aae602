"""Turns what a Python source sends into rows and checkpoints.

Only the job knows when its state covers exactly the rows that it has yielded. So a state counts when the job calls
`run.checkpoint()` and when it ends, and at no moment in between.
"""

import pickle
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from typing import Any

import pyarrow as pa

from pilake.errors import DataError, PilakeError
from pilake.jobs.frames import unpacked
from pilake.jobs.process import Job, messages
from pilake.pipeline.sources.python import PythonSource
from pilake.sources.base import Checkpoint, Event, Restart, Rows, SourceContext
from pilake.sources.fitting import declared_types
from pilake.sources.records import Records

BATCH_BYTES = 4 << 20
BATCH_MESSAGES = 20_000
BATCH_SECONDS = 10


def events(spec: PythonSource, context: SourceContext) -> Iterator[Event]:
    incremental = spec.mode == "incremental"
    first = context.state.get("python", {}) if incremental else None
    replaces = context.restarting
    if incremental and context.schema and not (replaces or "python" in context.state):
        if replaces := bool(context.state.get("whole")):  # The job starts with no state, and so yields it all again.
            yield Restart()
        else:
            context.report.warn("The job starts with an empty state, so it may add rows that the table has already.")
    batches, state = _Batches(spec, context), first
    with closing(messages(_job(spec, context), "pilake.sources.python.extract", {"state": first})) as sent:
        try:
            for kind, content in sent:
                if kind == "state":
                    state = content
                    yield from batches.reach(state)
                else:
                    yield from batches.add(kind, content)
        except PilakeError:
            if not (replaces or batches.failed):  # A part of the rows must not take the place of a whole table.
                yield from batches.covered(now=True)
            raise
    if incremental and batches.rows and state == first and not spec.key:
        raise DataError(
            f"python_jobs/{spec.job} gave rows and left `run.state` as it was, so its next run would double them. "
            "Nothing was loaded.",
            "Note in `run.state` how far it has got, or give the table a `key`, or use another mode.",
        )
    yield from batches.rest()
    yield Checkpoint({"python": state} if incremental else {"whole": spec.mode == "overwrite"})


def _job(spec: PythonSource, context: SourceContext) -> Job:
    return Job(
        table=f"bronze.{context.name}",
        path=context.workspace.python_jobs_dir / spec.job,
        workspace=context.workspace,
        scratch=context.scratch,
        personal=spec.personal is not None,
        facts=context.facts,
        timeout=context.timeout,
        memory=spec.memory,
    )


class _Batches:
    """Gathers records across checkpoints, so that a checkpoint after every record costs little."""

    def __init__(self, spec: PythonSource, context: SourceContext) -> None:
        self._records = Records(context.stored_types(), declared_types(spec.columns), declared=True)
        self._origin = f"python_jobs/{spec.job}"
        self._most = min(BATCH_MESSAGES, context.workspace.settings.commit_rows)
        self._waiting: list[tuple[str, Any]] = []
        self._bytes, self._since = 0, time.monotonic()
        self._checkpoint: tuple[dict[str, Any], int] | None = None  # The last, and how many waiting messages it covers.
        self._ahead = False  # Rows that follow the last checkpoint have been handed on, so it can no longer be used.
        self._state = context.state.get("python", {})
        self.rows = 0
        self.failed = False  # Some rows could not be converted, so no checkpoint covers what was handed on.

    def add(self, kind: str, content: Any) -> Iterator[Event]:
        size = len(content)
        if kind == "frame":
            content = unpacked(content)
        self.rows += content.num_rows if kind == "frame" else 1
        if self._is_full:
            yield from self.covered()
        if self._is_full:
            self._checkpoint, self._ahead = None, True
            yield from self._rows(len(self._waiting))
        self._waiting.append((kind, content))
        self._bytes += size

    def reach(self, state: dict[str, Any]) -> Iterator[Event]:
        if state == self._state:  # It would cover the new rows no more than the last one does.
            return
        self._state, self._checkpoint = state, (state, len(self._waiting))
        if self._ahead or self._is_full or time.monotonic() - self._since > BATCH_SECONDS:
            yield from self.covered()

    def covered(self, *, now: bool = False) -> Iterator[Event]:
        """The waiting rows up to the last checkpoint, and that checkpoint."""
        if self._checkpoint:
            state, count = self._checkpoint
            yield from self._rows(count)
            self._checkpoint, self._ahead = (state, 0), False
            yield Checkpoint({"python": state}, now=now)

    def rest(self) -> Iterator[Event]:
        yield from self._rows(len(self._waiting))
        yield from self._records.finish()

    @property
    def _is_full(self) -> bool:
        return self._bytes >= BATCH_BYTES or len(self._waiting) >= self._most

    def _rows(self, count: int) -> Iterator[Rows]:
        taken, self._waiting = self._waiting[:count], self._waiting[count:]
        self._bytes = sum(content.nbytes if kind == "frame" else len(content) for kind, content in self._waiting)
        self._since, self.failed = time.monotonic(), True
        for kind, run in groupby(taken, key=lambda message: message[0]):
            if kind == "record":
                yield self._records.rows([pickle.loads(content) for _, content in run], self._origin)
            else:
                yield from (self._framed(frame) for _, frame in run if frame.num_columns)
        self.failed = False

    def _framed(self, frame: pa.Table) -> Rows:
        """A column that has only None goes as a list, which leaves its type open for a later frame to decide."""
        columns = {
            name: column.to_pylist() if column.type == pa.null() else column.combine_chunks()
            for name, column in zip(frame.column_names, frame.columns, strict=True)
        }
        return self._records.columns(columns, self._origin)
