"""Loads a source into bronze. Rows and the state that covers them go in one commit."""

import importlib
import json
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from datetime import date
from typing import Any

import pyarrow as pa

from pilake.errors import ConfigError
from pilake.lake.dated_loads import dated_loads
from pilake.lake.layout import BLOBS, table_folder
from pilake.lake.names import stored_field
from pilake.lake.places import places_of
from pilake.lake.report import Report
from pilake.lake.state import State
from pilake.lake.writing import TableWriter
from pilake.pipeline.base import BronzeSpec
from pilake.pipeline.names import plain_name
from pilake.pipeline.problems import suggestion
from pilake.pipeline.steps import SourceStep
from pilake.runner.context import Run
from pilake.runner.deletions import PresentKeys, guard_deletions
from pilake.runner.drift import Drift
from pilake.runner.full_load import FullLoad
from pilake.runner.landing import ADDED, LINEAGE, REJECTED, WITH_TOMBSTONES, Landing
from pilake.runner.load_guard import LoadGuard
from pilake.runner.renaming import Renaming
from pilake.runner.repeats import Repeats, cursor_params
from pilake.sources.base import (
    Blob,
    Checkpoint,
    Event,
    Lacking,
    Present,
    Reject,
    Replaces,
    Restart,
    Rows,
    SourceContext,
    Unchanged,
)

COMMIT_SECONDS = 120
REJECT_BYTES = 4 << 20


def load_source(run: Run, step: SourceStep, writer: TableWriter, report: Report) -> None:
    if started := start_load(run, step, writer, report):
        load, spec, context = started
        with closing(importlib.import_module(f"pilake.sources.{spec.source}").read(spec, context)) as events:
            for event in run.policy.filter(map(load.arrived, events), step, writer, report):
                load.take(event)
        load.commit(last=True)


def start_load(
    run: Run, step: SourceStep, writer: TableWriter, report: Report
) -> "tuple[Load, BronzeSpec, SourceContext] | None":
    """A table's load, and what its source is to be given. None means that the run has nothing more to load."""
    spec, repeats = step.spec, Repeats(run, step, writer.base)
    run = replace(run, rebuild=run.rebuild and not repeats.has_rebuilt)
    if reason := repeats.reason_to_add_nothing(report):
        report.skipped = reason
        return None
    repeated = (repeats.is_repeat or writer.state.run_id == run.id) and not run.rebuild
    if not run.rebuild:
        Renaming(spec.renamed, writer.base).merge_stored(writer, report)
    load = Load(run, step, writer, report, repeats)
    if spec.mode == "replace":  # A source reads the whole of one date, as it would to overwrite.
        spec = spec.model_copy(update={"mode": "overwrite"})
    context = SourceContext(
        workspace=run.workspace,
        name=step.name,
        run_id=run.id,
        scratch=writer.scratch / "source",
        report=report,
        state=_as_stored(load.cursor),
        schema=load.renaming.schema(writer.base.schema) if writer.base and not run.rebuild else None,
        repeated=repeated,
        restarting=run.rebuild or writer.state.reset,
        facts=run.context_of(step).as_json(),
        timeout=spec.timeout or step.file.pipeline.timeout,
    )
    context.scratch.mkdir()
    return load, spec, context


def _as_stored(cursor: dict[str, Any]) -> dict[str, Any]:
    """A copy of a cursor, as JSON gives it back. Its texts are shared, since a log of files may be a very long one."""
    texts = {name: value for name, value in cursor.items() if type(name) is type(value) is str}
    return {**json.loads(json.dumps(cursor | dict.fromkeys(texts))), **texts}


class Load:
    def __init__(self, run: Run, step: SourceStep, writer: TableWriter, report: Report, repeats: Repeats) -> None:
        spec, self._repeats, self._full = step.spec, repeats, FullLoad(run, step, writer, report)
        self._dated = self._full.dated
        day = date.fromisoformat(self._dated.date) if self._dated else None
        self._run, self._spec, self._writer, self._report = run, spec, writer, report
        self._restart = run.rebuild or writer.state.reset
        self.cursor: dict[str, Any] = {} if self._restart else writer.state.source
        added = WITH_TOMBSTONES if spec.deletes else ADDED
        self._tables = {
            suffix: Landing(writer, step.table + suffix, fresh=run.rebuild, added=added, day=day)
            for suffix in spec.suffixes()
        }
        self._main = self._tables[spec.suffixes()[0]]
        self._rejects = Landing(
            writer, f"{step.table}_rejects", fresh=run.rebuild, added=pa.schema([*REJECTED, *LINEAGE]), day=day
        )
        self._main.declared = [plain_name(name) for name in getattr(spec, "columns", ())]
        self._main.chosen = self._main.declared if spec.mode == "overwrite" else ()
        self.renaming = Renaming(spec.renamed, None if run.rebuild else writer.base)
        self._drift = Drift(spec, writer, self._main, report)
        self._present = PresentKeys(writer, self._main, report)
        self.guard = LoadGuard(run, spec, writer, report)
        self._waiting: list[Reject] = []
        self._waiting_bytes = 0
        self._replaces: set[str] = set()
        self._checkpoint: Checkpoint | None = None
        self._callbacks: list[Callable[[], None]] = []
        self._supersedes = spec.mode in ("overwrite", "replace") or self._restart
        if self._full.follows_another_date:
            # A source of files says "unchanged" of its last load, which is not the one that this load replaces.
            self.cursor = {key: value for key, value in self.cursor.items() if key != "mode"}
        self._params = cursor_params(run, step, writer.state if self.cursor else State())
        self._commit_rows = run.workspace.settings.commit_rows
        self._since = time.monotonic()

    @property
    def pending(self) -> bool:
        """Whether a commit would add anything."""
        return bool(self._waiting or self._rejects.rows) or any(table.pending for table in self._tables.values())

    @property
    def due(self) -> bool:
        """Whether enough rows or time have gone by for a commit before the source's end."""
        rows = sum(table.rows for table in self._tables.values())
        return rows >= self._commit_rows or (rows > 0 and time.monotonic() - self._since > COMMIT_SECONDS)

    def flush(self) -> None:
        for table in self._tables.values():
            table.flush()

    def arrived(self, event: Event) -> Event:
        """The event under the names that the table knows. It comes before the policy, which goes by those names."""
        event = self.guard.watched(event)
        return self.renaming.rows(event) if isinstance(event, Rows) else event

    def take(self, event: Event) -> None:
        match event:
            case Rows():
                self._add_rows(event)
            case Reject():
                self._add_reject(event)
            case Replaces():
                self._replaces.add(event.origin)
            case Present():
                self._present.add(event.keys, [self._column(name, required=False) for name in event.keys.schema.names])
            case Lacking() if not self._supersedes:
                # Rows that upkeep or an erasure took out of bronze are not to be fetched again.
                event.answer(*self._present.compare(unloaded=not (self._spec.keep or self._spec.personal)))
            case Blob():
                with event.open() as content:
                    self._writer.lake.store.put(f"{table_folder(self._main.table)}/{BLOBS}/{event.name}", content)
            case Unchanged():
                self._supersedes = False
            case Restart():
                self._restart, self._supersedes, self.cursor = True, True, {}
            case Checkpoint():
                self._reach(event)

    def commit(self, *, last: bool, together: dict[str, dict[str, Any]] | None = None) -> None:
        """`together` is how the tables that are committed with this one stood before."""
        self._flush_rejects()
        self._drift.drop_repeats()
        self._apply_deletions(last)
        if last:
            self.guard.check(supersedes=self._supersedes, replaces=self._replaces, dated=self._dated)
        if self._supersedes and not self._restart:
            self._discard_if_same()
        earlier = self._writer.state
        if self._checkpoint:
            self.cursor = _as_stored(self._checkpoint.resolved_state())
        state = replace(self._next_state(earlier, last), streams=together or {})
        state = self._drift.noted(state, whole=self._reads_all, last=last)
        sides = [
            table for table in (*self._tables.values(), self._rejects) if table is not self._main and table.pending
        ]
        if self._main.pending or sides or self._replaces or self._supersedes:
            change = self._main.change()
            change.note = {"operation": self._spec.mode, "load_id": self._writer.next_id, "run": self._run.id}
            self._writer.commit(change, state, {table.table: table.change() for table in sides})
            self._report.changed = True
        elif replace(state, run_id=earlier.run_id, runs=earlier.runs, streams=earlier.streams) != earlier:
            change = self._main.change()
            change.note = {"operation": "save state"}
            self._writer.amend(self._main.table, change, state)
        self._replaces, self._supersedes, self._restart, self._since = set(), False, False, time.monotonic()
        while self._callbacks:
            self._callbacks.pop(0)()

    def _discard_if_same(self) -> None:
        """Store nothing for a full load that equals the last."""
        tables = [*self._tables.values(), self._rejects]
        key = [self._column(name, required=False) for name in self._spec.key]
        if not self._replaces and self._full.is_as_stored(tables, key):
            self._report.written -= self._main.rows
            self._report.count("unchanged rows", self._main.rows)
            for table in tables:
                table.discard()
            self._supersedes = False

    def _apply_deletions(self, last: bool) -> None:
        if self._main.tombstones and not self._spec.key:
            self._report.warn("The source reports deleted rows, and they still count. Give the table its `key`.")
        if self._supersedes:  # The load takes the place of all that came before.
            return
        if last:
            self._present.compare()
        share = 1 if self._run.allow_deletes else self._spec.max_deletes
        guard_deletions(self._writer, self._main, share, self._report)

    def _add_rows(self, rows: Rows) -> None:
        landing = self._main if rows.table is None else self._tables[rows.table]
        landing.add(rows)
        count = rows.data.num_rows
        if landing is self._main:
            self._drift.see(rows, self.renaming.given, whole=self._reads_all, correction=self._is_correction(rows))
            self._report.read += count
            self._report.written += count
        else:
            self._report.count(f"rows in {landing.table}", count)
        if rows.rescued is not None:
            self._report.rescued += count - rows.rescued.null_count

    @property
    def _reads_all(self) -> bool:
        return self._spec.mode in ("overwrite", "append")

    def _is_correction(self, rows: Rows) -> bool:
        """Whether the rows are of a file that was loaded before, or of a date that later ones have followed."""
        later = self._dated and any(one.date > self._dated.date for one in dated_loads(self._writer.state))
        return bool(later or (self._spec.files() and isinstance(rows.origin, str) and rows.origin in self._replaces))

    def _add_reject(self, reject: Reject) -> None:
        self._report.read += 1
        self._report.rejected += 1
        self._waiting.append(reject)
        self._waiting_bytes += len(reject.raw) + 200
        if self._waiting_bytes > REJECT_BYTES:
            self._flush_rejects()

    def _flush_rejects(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if waiting:
            self._rejects.add_rejects(waiting)

    def _reach(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        if checkpoint.committed:
            self._callbacks.append(checkpoint.committed)
        if self._spec.mode == "incremental" and not checkpoint.shared and (checkpoint.now or self.due):
            self.commit(last=False)

    def _next_state(self, earlier: State, last: bool) -> State:
        changes = any(table.pending for table in self._tables.values())
        load_id = self._writer.next_id
        newest_by = self._spec.order_within_load()
        state = replace(
            earlier,
            source=self.cursor,
            cursor_params=self._params,
            run_id=self._run.id if last else earlier.run_id,
            runs=self._repeats.noted() if last else earlier.runs,
            key=[self._column(name, required=bool(self._main.rows)) for name in self._spec.key],
            newest_by=self._column(newest_by, required=False) if newest_by else None,
            decided_by=self._spec.newest_by and self._column(self._spec.newest_by, required=bool(self._main.rows)),
            places=places_of(self._writer, [*earlier.replaced, *self._replaces]) if changes else earlier.places,
            replaced={**earlier.replaced, **dict.fromkeys(self._replaces, load_id)},
            reset=False,
            headers={table.table: table.headers for table in self._tables.values()} if changes else earlier.headers,
        )
        if self._restart and earlier.last_id:
            state = replace(state, void=[*earlier.void, [1, earlier.last_id]])
        return self._full.superseding(state, restart=self._restart) if self._supersedes else state

    def _column(self, name: str, *, required: bool) -> str:
        """The stored name of a column that the pipeline file names as the source does, or as the lake does."""
        schema = self._main.schema
        column = stored_field(schema, self.renaming.name(name))
        found = column.name if column else plain_name(name)
        if required and found not in schema.names:
            advice = suggestion(name, schema.names, f"It has {', '.join(schema.names)}.")
            raise ConfigError(
                f"`key` or `newest_by` of {self._main.table} names `{name}`, which the source does not have.", advice
            )
        return found
