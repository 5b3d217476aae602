"""Builds a silver or gold table from its inputs."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from pilake.engines.base import Computation
from pilake.lake.commits import Change
from pilake.lake.report import Report
from pilake.lake.selection import Selection
from pilake.lake.session import Session
from pilake.lake.state import State
from pilake.lake.writing import TableWriter
from pilake.pipeline.purposes import datasets_of
from pilake.pipeline.steps import DerivedStep
from pilake.runner.context import Run
from pilake.runner.fingerprint import dependencies, fingerprint, has_fingerprint, note_unchanged
from pilake.runner.inputs import Inputs, open_inputs, warn_of_new_code, warn_of_other_dates
from pilake.runner.late_rows import look_up_again
from pilake.runner.lost_values import guard_lost_columns, warn_of_rescued
from pilake.runner.partial_rebuild import whole_inputs
from pilake.runner.repeats import Repeats
from pilake.runner.replay import replay
from pilake.runner.withdrawals import Following, follow, without_pinned_rows
from pilake.writes.prepare import prepare
from pilake.writes.target import Outcome, Target
from pilake.writes.waiting import warn_of_late_rows


class Build:
    """One build of a table, under its lock. A policy extends `write`, `stamp`, `prepare` and `commit`."""

    def __init__(self, run: Run, step: DerivedStep, writer: TableWriter, report: Report) -> None:
        self.run, self.step, self.writer, self.report = run, step, writer, report
        self._repeats = Repeats(run, step, writer.base)
        self.rebuild = run.rebuild and not self._repeats.has_rebuilt
        self.setup: Mapping[str, Any] | None = None
        self.provisional = bool(run.where)  # The next run must build the table, even if nothing changes until then.
        self._depends_on = ""
        self.following = Following(Inputs({}, {}, False, {}))
        self._warned_before = len(report.warnings)  # These are about the run, and not about the table's rows.

    def execute(self) -> None:
        state = self._starting_state()
        self.report.skipped = self._repeats.reason_to_add_nothing(self.report)
        if inputs := open_inputs(self.writer.lake, self.run.plan, self.step, state, self.report):
            if self.run.where:
                inputs, state = whole_inputs(self.step, inputs), State()
            self.following = follow(self.run.plan, self.step, inputs, state, self.writer, self.report)
            self.rebuild |= self.following.rebuild
            warn_of_other_dates(self.step, self.following.inputs, self.run.context_of(self.step).ds, self.report)
            self.write(self.following.inputs)

    def write(self, inputs: Inputs) -> None:
        step, state, outcome = self.step, self._starting_state(), Outcome()
        logic = step.code.digest()
        warn_of_new_code(step, state, self.report)
        if has_fingerprint(self.run, step) and not (self.provisional or self.report.skipped):
            self._depends_on = dependencies(self.run, step, inputs, self.stamp(inputs))
        if not self.report.skipped and (inputs.has_work or not (step.incremental and state.seen)):
            with (
                Session(self.writer.lake, self.writer.scratch) as session,
                session.explained(f"The SQL of {step.table}"),
            ):
                for name, selection in inputs.selections.items():
                    session.define(name, session.selected(selection))
                target = Target(
                    session=session,
                    writer=self.writer,
                    spec=step.spec,
                    report=self.report,
                    fresh=self.rebuild,
                    partial=bool(step.incremental) and not self.following.whole,
                    allow_deletes=self.run.allow_deletes,
                    where=self.run.where,
                    recoded=state.logic not in ("", logic),
                    merges_rows=self.following.load_by_load and step.code.merges_rows(),
                    look_up_again=partial(look_up_again, step, inputs, self._is_personal),
                )
                warn_of_rescued(session, step, inputs, self.report)
                outcome = self._following_corrections(target, inputs)
                if self._repeats.dated and not step.incremental:
                    warn_of_late_rows(target)
                if not (self.run.rebuild or self.run.allow_deletes or self.run.context is None):
                    guard_lost_columns(self.run.plan, step, inputs, self.writer.state, target, outcome.change)
            carriers = self.following.carriers_of(state, logic) if step.incremental else None
            state = replace(state, runs=self._repeats.noted(), carriers=carriers, referenced=inputs.referenced)
            logic = state.logic if step.incremental and state.logic else logic
            state = replace(state, run_id=self.run.id, seen=inputs.seen, logic=logic, **outcome.state)
        self.commit(outcome, replace(state, privacy={}))

    def start_over(self, inputs: Inputs) -> Inputs:
        """Have the build read every load of its incremental inputs, and not only the new ones."""
        whole = inputs.from_the_start()
        unread = replace(whole, watermarks=dict.fromkeys(whole.watermarks, 0))
        load_by_load = follow(self.run.plan, self.step, unread, State(), self.writer, self.report).load_by_load
        self.following = replace(self.following, load_by_load=load_by_load)
        return whole

    def stamp(self, inputs: Inputs) -> object:
        return self.run.policy.stamp(self.run, self.step, self.writer.lake, inputs)

    def prepare(self, target: Target, inputs: Inputs) -> Outcome:
        """Run the code on the session's views of the inputs, and write the data files of its result."""
        views = {name: target.session.selected(inputs.selections[name]) for name in self.step.incremental}
        every_load = self.rebuild or self.run.where
        if self.following.load_by_load or (every_load and views and self.step.spec.write_mode.keyed):
            others = {name: one for name, one in inputs.selections.items() if name not in views}
            compute = partial(self.compute, target.session, others)
            sql = replay(
                target, views, None, compute, selections=inputs.selections, load_by_load=self.following.load_by_load
            )
            return prepare(target, sql)
        with self.compute(target.session, inputs.selections) as sql:
            return prepare(target, sql)

    def _following_corrections(self, target: Target, inputs: Inputs) -> Outcome:
        if self.following.retraction and not self.rebuild:
            retracted = self.following.retraction.apply(target)
            return retracted.completed(self.prepare(retracted, inputs))
        outcome = self.prepare(target, inputs)
        step, report = self.step, self.report
        if (
            step.spec.by
            and not (step.incremental or target.where)
            and target.stored()
            and report.read == report.rejected
        ):
            return without_pinned_rows(target, step.code, outcome)
        return outcome

    def compute(self, session: Session, unfiltered: Mapping[str, Selection]) -> AbstractContextManager[str]:
        computation = Computation(
            step=self.step,
            session=session,
            scratch=self.writer.scratch,
            unfiltered=unfiltered,
            personal=self._is_personal,
            facts=self.run.context_of(self.step).as_json(),
            setup=self.setup,
        )
        return self.run.engine(self.step.code.engine).compute(computation)

    def commit(self, outcome: Outcome, state: State) -> None:
        writer = self.writer
        written = bool(outcome.change or outcome.sides)
        self.report.changed |= written
        progressed = state.privacy != writer.state.privacy or (self.step.incremental and state != writer.state)
        progressed = progressed or state.logic != writer.state.logic  # New code counts as changed until it is saved.
        change = outcome.change or Change(schema=writer.base.schema if writer.base else None)
        if writer.base and not (written or progressed):
            note_unchanged(writer.lake.store, writer.table, self._with_fingerprint(writer.state, change))
            return
        operation = "rebuild" if self.rebuild else "rebuild in part" if self.run.where else self.step.spec.write
        change.note = {"operation": operation if outcome.change else "save state", "run": self.run.id}
        writer.commit(change, self._with_fingerprint(state, change), outcome.sides)

    def _with_fingerprint(self, state: State, change: Change) -> State:
        if not self._depends_on:
            return replace(state, built_from="", warnings=[])
        stored = self.writer.base.files if self.writer.base and not change.overwrite else []
        files = {*stored, *change.add} - {*change.remove}
        built_from = fingerprint(self.step, self._depends_on, files, state)
        return replace(state, built_from=built_from, warnings=self.report.warnings[self._warned_before :])

    @property
    def _is_personal(self) -> bool:
        return bool(datasets_of(self.run.plan, self.step.table))

    def _starting_state(self) -> State:
        stored = self.writer.state
        return State(last_id=stored.last_id, sides=stored.sides) if self.rebuild else stored
