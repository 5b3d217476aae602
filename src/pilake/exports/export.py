"""Runs one export: decides whether its target may and must be written, and streams the rows to it."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from pilake import __version__
from pilake.errors import ConfigError
from pilake.exports.columns import on_the_clock
from pilake.exports.copies import Copies, Copy, all_copies
from pilake.exports.places import file_of, open_target
from pilake.exports.target import Target
from pilake.lake.catalog import Lake
from pilake.lake.contents import contents, digest
from pilake.lake.locks import hold_lock
from pilake.lake.quoting import qualified
from pilake.lake.recovery_marker import require_whole
from pilake.lake.report import Report
from pilake.lake.scratch import scratch_folder
from pilake.lake.selection import Selection, select
from pilake.lake.session import Session
from pilake.lake.traits import is_still_personal
from pilake.lake.views import define_views
from pilake.pipeline.exports import OutputSpec
from pilake.pipeline.placeholders import placeholders
from pilake.pipeline.purposes import datasets_of, lineage
from pilake.pipeline.repeatable import is_repeatable
from pilake.pipeline.served import Served, served
from pilake.pipeline.steps import DerivedStep, ExportStep
from pilake.runner.context import Run
from pilake.runner.repeats import RunLog

NO_CHANGE = "its rows and settings are as at its last export"
EARLIER_DATE = "the file of an earlier date is kept"


def export(run: Run, step: ExportStep, report: Report, registry: int) -> None:
    """`registry` is the version of the privacy registry up to which every erasure has ended."""
    lake, offered = Lake(run.workspace), served(run.plan)
    if step.spec.origin not in (*offered.tables, *offered.views):
        raise ConfigError(
            f"{step.spec.origin} is not served while a file that it depends on has mistakes.", "Run `pilake check`."
        )
    require_whole(lake.store)
    with hold_lock(lake.store, step.table), scratch_folder(run.workspace) as scratch:
        found = {table: select(lake, table) for table in step.upstream}
        if absent := [table for table, selection in found.items() if selection is None]:
            report.skipped = f"{absent[0]} has not been built"
            report.warn(f"Nothing was exported, because the lake has no {absent[0]} yet.")
            return
        selections = {table: selection for table, selection in found.items() if selection}
        if personal := [table for table, one in selections.items() if is_still_personal(run.plan, one.main)]:
            raise ConfigError(
                f"{personal[0]} still holds rows that were made from personal data, so it is not served yet.",
                f"Build it from its new code first, with `pilake run {personal[0]}`.",
            )
        with closing(open_target(run, step, scratch)) as target:
            _Export(run, step, report, lake, offered, selections, target).execute(scratch, registry)


def counted(rows: pa.RecordBatchReader, spec: OutputSpec, report: Report) -> pa.RecordBatchReader:
    """The rows as they go to a target, in the time zone that was asked for."""

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in rows:
            report.read += batch.num_rows
            report.progress(report.read)
            yield batch

    reader = pa.RecordBatchReader.from_batches(rows.schema, batches())
    return on_the_clock(reader, spec.timezone) if spec.timezone else reader


def _last_part(table: str) -> str:
    return table.rpartition(".")[2]


@dataclass
class _Export:
    run: Run
    step: ExportStep
    report: Report
    lake: Lake
    offered: Served
    selections: dict[str, Selection]
    target: Target

    def execute(self, scratch: Path, registry: int) -> None:
        report, copies = self.report, Copies(self.lake.store, self.step.name)
        found, new = self.target.stamp(), self._new_copy(registry)
        former = self._former_owner(found) if found is not None and not copies.knows(found) else None
        held = [copy for copy in copies.copies if (copy.target, copy.stamp) == (new.target, found)]
        if not self.run.force and self._is_repeatable():
            same = next((copy for copy in held if copy.made_from == new.made_from), None)
            if same and self.target.holds(same.rows):
                report.skipped = NO_CHANGE
                for warning in same.warnings:
                    report.warn(warning)
                if same.registry != registry or len(held) > 1:  # No erasure since has touched what it shows.
                    copies.finish(replace(same, registry=registry), found)
                return
        if not self._suits_its_date(copies, new.tick, exists=found is not None):
            report.skipped = EARLIER_DATE
            return
        earlier_warnings = len(report.warnings)

        def announce(stamp: str) -> None:
            nonlocal new  # The warnings that came while the rows were written hold for as long as those rows do.
            new = replace(new, stamp=stamp, rows=report.read, warnings=report.warnings[earlier_warnings:])
            copies.begin(replace(new, made_from=""))

        origin = self.step.spec.origin
        with Session(self.lake, scratch) as session, session.explained(origin, show_values=not report.personal):
            for table, selection in self.selections.items():
                session.define(table, session.selected(selection))
            define_views(session, self.offered, [origin])
            rows = counted(session.stream(f"SELECT * FROM {qualified(origin)}"), self.step.spec, report)
            self.target.replace(rows, found, announce, report)
        report.written, report.changed = report.read, True
        copies.finish(new, found)
        if former:
            former.finish(new, found, ours=False)

    def _views(self) -> dict[str, str]:
        needed = self.offered.needed_by([self.step.spec.origin])
        return {name: view.sql for name, view in self.offered.views.items() if name in needed}

    def _is_repeatable(self) -> bool:
        return all(map(is_repeatable, self._views().values()))

    def _new_copy(self, registry: int) -> Copy:
        plan, spec = self.run.plan, self.step.spec
        rows = {table: contents(selection) for table, selection in self.selections.items()}
        settings = spec.model_dump(exclude={"description", "timeout"})
        return Copy(
            target=self.target.name,
            place=self.target.place,
            path=str(file_of(self.run, self.step)[1]) if spec.path else "",
            made_from=digest([rows, self._views(), settings, __version__]),
            tick=int((self.run.context or self.step.file.pipeline.context()).logical_date.timestamp()),
            tables=sorted({name for table in rows for one in lineage(plan, table) for name in one.outputs}),
            personal=any(datasets_of(plan, table) for table in rows),
            registry=registry,
        )

    def _former_owner(self, stamp: str) -> Copies:
        """The export that wrote the target before this one was given its name or its target."""
        target = self.target
        for other in all_copies(self.lake.store) if stamp else []:
            if other.knows(stamp):
                rival = self.run.plan.exports.get(f"exports.{other.export}")
                # Two connections may lead to one database, which no check of the pipeline files can see.
                if rival and rival.spec.connection and _last_part(rival.target) == _last_part(self.step.target):
                    raise ConfigError(f"{self.step.table} and {rival.table} both write {target.name}.", "Change one.")
                return other
        raise ConfigError(
            f"{self.step.table} does not replace {target.name}: something else made it, or has changed it.",
            target.refusal,
        )

    def _suits_its_date(self, copies: Copies, tick: int, *, exists: bool) -> bool:
        """A dated file tells how things stood then. So an old run that is repeated must not put today's rows in it."""
        if not any(one.dated for one in placeholders(self.step.spec.path or "")) or self._tables_are_of(tick):
            return True
        superseded = any(copy.tick > tick and copy.target != self.target.name for copy in copies.copies)
        if superseded and exists and not self.run.force:
            self.report.warn(
                f"{self.target.name} is kept as it was, since {self.step.spec.origin} now has later rows. To put "
                "those in it, run the export with --force."
            )
            return False
        if superseded or self._rows_are_later_than(tick):
            self.report.warn(f"{self.target.name} has the rows as they are now, and not as they were on its date.")
        return True

    def _rows_are_later_than(self, tick: int) -> bool:
        """Tables that use the date are of the last date that they were built for. Any others are of the present."""
        if any(one.dated for table in self.selections for one in lineage(self.run.plan, table)):
            moment = max(RunLog.of(selection.snapshot).tick for selection in self.selections.values())
        else:
            moment = int(time.time()) if self.run.catching_up else tick
        return moment > tick and not self.step.file.pipeline.timetable.are_of_one_tick(tick, moment)

    def _tables_are_of(self, tick: int) -> bool:
        """Whether each table shows one date only, and has just been built for this one."""
        steps = [self.run.plan.steps[table] for table in self.selections]
        return all(
            isinstance(step, DerivedStep)
            and step.dated
            and step.spec.write == "overwrite"
            and RunLog.of(self.selections[step.table].snapshot).tick == tick
            for step in steps
        )
