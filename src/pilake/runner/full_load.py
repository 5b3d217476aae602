"""A load that takes the place of earlier ones: of them all, or of those of its date."""

from collections.abc import Sequence
from dataclasses import replace

from pilake.lake.dated_loads import DatedLoad, dated_loads, with_load
from pilake.lake.report import Report
from pilake.lake.same_load import load_to_compare, repeats_load
from pilake.lake.state import State
from pilake.lake.writing import TableWriter
from pilake.pipeline.context import short_digest
from pilake.pipeline.steps import SourceStep
from pilake.runner.context import Run
from pilake.runner.landing import Landing


class FullLoad:
    def __init__(self, run: Run, step: SourceStep, writer: TableWriter, report: Report) -> None:
        self._step, self._writer, self._report = step, writer, report
        self.dated = _dated_load(run, step, writer) if step.spec.mode == "replace" else None

    @property
    def follows_another_date(self) -> bool:
        """Whether the table's last load is not the one that this load replaces."""
        state, load = self._writer.state, self.dated
        stored = [(one.load, one.values, one.date) for one in dated_loads(state)]
        return load is not None and (state.load_id, load.values, load.date) not in stored

    def is_as_stored(self, tables: Sequence[Landing], key: Sequence[str]) -> bool:
        """Whether it equals the load that it would replace. Undated files tell that by their own digests."""
        load = load_to_compare(self._writer.state, self._step.values, self.dated)
        told = self._step.spec.files() and not self.dated
        if not load or told or any(table.has_new_columns for table in tables):
            return False
        return repeats_load(self._writer, load, {table.table: table.flush() for table in tables}, key)

    def superseding(self, state: State, *, restart: bool) -> State:
        """The state in which the earlier loads have given way to it."""
        earlier, state = self._writer.state, replace(state, loaded_with=self._step.values)
        # The last load of a table that used to overwrite has no date, and must not stay beside the dated ones.
        if restart or not self.dated or (earlier.floor == earlier.load_id and not earlier.dated_loads):
            state = replace(state, floor=self._writer.next_id, replaced={}, places={}, dated_loads=[], superseded=[])
        elif not earlier.dated_loads:
            self._report.warn(
                "Its loads from before `mode: replace` have no `_date`, so no run replaces them. "
                f"To drop them, run `pilake rebuild {self._writer.table}` and backfill."
            )
        return with_load(state, self.dated) if self.dated else state


def _dated_load(run: Run, step: SourceStep, writer: TableWriter) -> DatedLoad:
    context = run.context_of(step)
    tick, params = int(context.logical_date.timestamp()), context.digest_of(step.params)
    return DatedLoad(
        load=writer.next_id,
        date=context.ds,
        tick=tick,
        values=step.values,
        params=params,
        template=short_digest(sorted(one.expression for one in step.placeholders if one.dated)),
        last_tick=int(step.file.pipeline.timetable.interval(context.logical_date)[1].timestamp()),
    )
