"""The build of a table that draws on personal data: its inputs pass the gate, and its stored rows obey the registry."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from pilake.errors import ConfigError, PilakeError
from pilake.lake.commits import Change
from pilake.lake.report import Report
from pilake.lake.selection import Selection
from pilake.lake.session import Session
from pilake.lake.state import State
from pilake.lake.writing import TableWriter
from pilake.pipeline.ownership import UNPROVED, Ownership, subject_not_kept
from pilake.pipeline.purposes import datasets_of, personal_of
from pilake.pipeline.steps import DerivedStep, SourceStep, stored_name
from pilake.privacy.applied import Applied
from pilake.privacy.changes import changes_since
from pilake.privacy.confined_build import ConfinedBuild
from pilake.privacy.datasets import Dataset
from pilake.privacy.gate import Gated, gate
from pilake.privacy.keyed import absent_keys, drop_null_keys, keep_withheld_keys, key_sharers
from pilake.privacy.losses import baseline_of, never_rebuilt
from pilake.privacy.permits import Permit, RefusedError, Tally, authorise
from pilake.privacy.proofs import Prover, with_declaration
from pilake.privacy.records import Record
from pilake.privacy.registry import Registry
from pilake.privacy.repair import Repair, Repairer
from pilake.privacy.replay import keep_replayed
from pilake.privacy.stamps import gate_stamp
from pilake.privacy.terms import Terms
from pilake.runner.context import Run
from pilake.runner.inputs import Inputs
from pilake.runner.replay import replay
from pilake.writes.prepare import prepare
from pilake.writes.result import define_result
from pilake.writes.target import Outcome, Target


class GatedBuild(ConfinedBuild):
    """`erasing` lets an erasure build a table from inputs that have not yet caught up with other revocations."""

    def __init__(
        self, run: Run, step: DerivedStep, writer: TableWriter, report: Report, *, erasing: bool = False
    ) -> None:
        super().__init__(run, step, writer, report)
        self._erasing = erasing
        self.provisional |= erasing
        self._terms = Terms(Registry(writer.lake), run.plan, step.table)
        self._prover = Prover(writer.lake, run.plan)
        self._record = Record(step.table, self._terms.purpose, run.id, self._terms.registry.version)
        self._permits: dict[str, Permit] = {}
        self._old = self._new = Applied.of(writer.state)
        self._repair, self._admitted = Repair(), False
        self._proved = self._prover.of_stored(step, writer.base) if writer.base else UNPROVED

    def execute(self) -> None:
        """Refuse a purpose that is not authorised, and record the run however it ends."""
        record, store, terms = self._record, self.writer.lake.store, self._terms
        try:
            self._permits = {one.name: authorise(terms.registry, one.name, terms.purpose) for one in terms.datasets}
            record.permits = list(self._permits.values())
            record.save(store, "started")
            super().execute()
            self._require_not_left_behind()
        except BaseException as error:
            with suppress(PilakeError, OSError):
                record.save(store, "refused" if isinstance(error, RefusedError) else "failed")
            raise
        record.save(store, "done")
        for name, count in (("rows withheld", record.rows_withheld), ("values withheld", record.values_withheld)):
            if count:
                self.report.count(name, count)

    def patch_for_erasure(self) -> bool:
        """Take erased people out of the stored rows. Gives whether that is all, or the table must be built too."""
        base, terms = self.writer.base, self._terms
        if base is None or not len(terms.erased_since(Applied() if self._old.from_format_1 else self._old)):
            return True
        self._new = replace(self._old, erasures=terms.now().erasures)
        repair = self._repair_stored() if self.step.spec.write_mode.keeps_rows else Repair(rebuild=True)
        if repair.rebuild or repair.replay:
            return False
        change = Change(schema=base.schema, note={"operation": "erase"})
        self.writer.amend(self.writer.table, change, self._with_privacy(self.writer.state))
        return True

    def write(self, inputs: Inputs) -> None:
        self._admit(inputs)
        self._admitted = True
        if self.writer.base and (self.step.spec.write_mode.keeps_rows or self.run.where) and not self.rebuild:
            self._repair = self._repair_stored()
        self.rebuild |= self._repair.rebuild
        if self.step.incremental and (self.rebuild or self._repair.replay):
            inputs = self.start_over(inputs)
        super().write(inputs)

    def stamp(self, inputs: Inputs) -> object:
        """It is taken from the registry as this build has read it, since an import may have come in between."""
        return gate_stamp(self._terms.registry, self.run.plan, self.step, inputs)

    def prepare(self, target: Target, inputs: Inputs) -> Outcome:
        step, session, mode = self.step, target.session, self.step.spec.write_mode
        proved = self._prover.of_result(step, inputs.selections)
        ownership = with_declaration(step, proved)
        if mode.versioned and ownership.discards:
            raise ConfigError(*subject_not_kept(step.table, self._terms.datasets[0].personal.subject[0]))
        if self._repair.restates:  # More consent gives an old observation new values, which is no conflict.
            target = replace(target, spec=step.spec.model_copy(update={"restate": True}))
        gates = self._open_gates(session, inputs)
        self.confine(target, inputs)
        unfiltered = {name: one for name, one in inputs.selections.items() if name not in gates}
        if step.incremental and (self.rebuild or self._repair.replay or self.following.load_by_load or target.where):
            views = {
                n: gates[n].shown if n in gates else session.selected(inputs.selections[n]) for n in step.incremental
            }
            sql = self._replayed(target, inputs, views, unfiltered, ownership)
            outcome = prepare(target, self._judged(target, sql, ownership, gates))
        else:
            with self.compute(session, unfiltered) as sql:
                outcome = prepare(target, self._judged(target, sql, ownership, gates))
        self._note_rows(target, outcome, proved)
        return outcome

    def commit(self, outcome: Outcome, state: State) -> None:
        if count := sum(tally.bad_identifier for tally in self._record.tallies.values()):
            self.report.warn(f"{count:,} row(s) were withheld because their identifier is masked, invalid or missing.")
        if (loss := never_rebuilt(self.step)) and not with_declaration(self.step, self._proved).subjects:
            self.report.warn(
                f"It cannot be proved whose its rows are, and a rebuild would lose {loss}, so a revocation or an "
                "erasure will stop this table. If each row is about one person, name the column with `subject`."
            )
        self._warn_if_nobody_consents()
        super().commit(outcome, self._with_privacy(state))

    def _warn_if_nobody_consents(self) -> None:
        """One load of people who have not consented is no news for an incremental table that holds others' rows."""
        if self.step.incremental and self.writer.base and self.writer.base.rows and not self.rebuild:
            return
        for name, tally in self._record.tallies.items():
            if tally.no_consent and tally.withheld == tally.rows:
                self.report.warn(
                    f"All {tally.rows:,} row(s) of {name} were withheld, because nobody in it has a consent in force "
                    f"for the purpose '{self._terms.purpose}'. Add consents with `pilake privacy import consents FILE`."
                )

    def _require_not_left_behind(self) -> None:
        """A table is not built while one of its inputs has never had data, and that must not pass for a withdrawal."""
        terms, table = self._terms, self.step.table
        if self._admitted or not self.writer.base:
            return
        if len(terms.erased_since(self._old)) or len(terms.changes(self._old, terms.now())[0]):
            raise RefusedError(
                f"{table} is behind a revocation or an erasure, and cannot be built while an input has never had data.",
                "Load that input, or take it out of the table's code.",
            )

    def _with_privacy(self, state: State) -> State:
        return replace(state, privacy=replace(self._new, proof=self._prover.saved(self.step, self._proved)).saved())

    def _admit(self, inputs: Inputs) -> None:
        """Take on the consents of the inputs that have been through a gate already. None may be out of date."""
        now = self._terms.now()
        consents, unidentified = [], 0
        for name, selection in inputs.selections.items():
            self._record.inputs[name] = selection.snapshot.version
            owner = self.run.plan.owners[stored_name(name)]
            if personal_of(owner):
                consents += now.consents if self._permits[owner.name].needs_consent else []
            elif isinstance(owner, DerivedStep) and datasets_of(self.run.plan, name):
                theirs = Applied.of(selection.main.state)
                self._require_up_to_date(name, owner, selection.main.state)
                consents += theirs.consents
                unidentified += 0 if owner.spec.write_mode.keeps_rows else theirs.unidentified
        self._new = replace(
            self._old,
            rules=now.rules,
            scope=now.scope,
            attributes=now.attributes,
            erasures=now.erasures,
            not_personal=now.not_personal,
            consents=sorted(map(list, set(map(tuple, consents)))),
            unidentified=unidentified,
        )

    def _require_up_to_date(self, name: str, owner: DerivedStep, state: State) -> None:
        theirs, terms = Applied.of(state), Terms(self._terms.registry, self.run.plan, name)
        behind = len(terms.erased_since(theirs)) or (theirs.rules != terms.rules and terms.by_consent)
        if not (behind or self._erasing) and len(terms.changes(theirs, terms.now())[0]):
            self.provisional = True  # A revocation that arrives during a run takes effect in the next one.
            behind = state.run_id != self.run.id
        if not (behind or self._erasing) and theirs.from_format_1:
            behind = len(terms.ever_revoked()) or len(terms.erased_since(Applied()))
        if behind:
            raise RefusedError(
                f"{name} was built before the latest revocation, erasure, change of rules or upgrade, so "
                f"{self.step.table} may not read it.",
                f"Run `pilake run {owner.pipeline}` first.",
            )

    def _repair_stored(self) -> Repair:
        writer, step = self.writer, self.step
        with Session(writer.lake, writer.scratch / "repair") as session, session.explained(step.table):
            changes = changes_since(session, step, self._terms, writer.state, self._new)
            if not changes:
                return Repair(restates=changes.allows_more)
            if self.run.where:
                raise RefusedError(
                    f"{step.table} was built before the latest revocation, erasure or change of rules, so it cannot be "
                    "rebuilt in part.",
                    f"Run `pilake run {step.table}` first.",
                )
            ownership = with_declaration(step, self._proved)
            assert writer.base is not None
            repairer = Repairer(self.run, step, self._terms, writer, self.report, session)
            return repairer.repair(
                changes, ownership.limited_to(writer.base.schema.names), declared=ownership != self._proved
            )

    def _open_gates(self, session: Session, inputs: Inputs) -> dict[str, Gated]:
        """Both engines read the session's views, so a gate on a view is a gate on either. Gives those that withhold."""
        gates = {}
        for name, selection in inputs.selections.items():
            owner = self.run.plan.owners[stored_name(name)]
            if isinstance(owner, SourceStep) and owner.spec.personal:
                tally = self._record.tallies[name] = Tally()
                gated = gate(session, selection, Dataset(owner), self._permits[owner.name], tally, self.writer.scratch)
                if gated.warning:
                    self.report.warn(gated.warning)
                if gated.withheld:
                    gates[name] = gated
                    session.define(name, gated.shown)
        bad = sum(tally.bad_identifier for tally in self._record.tallies.values())
        self._new = replace(self._new, unidentified=self._new.unidentified + bad)
        return gates

    def _replayed(
        self,
        target: Target,
        inputs: Inputs,
        views: dict[str, str],
        unfiltered: dict[str, Selection],
        ownership: Ownership,
    ) -> str:
        compute = partial(self.compute, target.session, {n: one for n, one in unfiltered.items() if n not in views})
        # In these cases, some people's rows alone would take the place of everybody's.
        everybody = self.step.spec.by or (self.following.retraction and self.step.spec.key) or self.following.whole
        if self.rebuild or everybody or not (chooser := self._repair.replay):
            return replay(
                target, views, None, compute, selections=inputs.selections, load_by_load=self.following.load_by_load
            )
        keep = partial(keep_replayed, target, ownership, self._terms.registry.key, chooser)
        return replay(target, views, inputs.watermarks, compute, keep, selections=inputs.selections)

    def _judged(self, target: Target, sql: str, ownership: Ownership, gates: dict[str, Gated]) -> str:
        """SQL for the rows of a result that may be written under their key."""
        spec, session, terms = self.step.spec, target.session, self._terms
        by_attribute = terms.by_consent and len(terms.registry.grants(terms.purpose).attributes) > 1
        stop = self._repair.unless_keys_vanish
        if not (spec.write_mode.versioned or (spec.write_mode.keyed and by_attribute) or stop):
            return sql
        result = define_result(session, sql)
        ownership = ownership.limited_to(session.schema(result).names)
        if by_attribute and (dropped := drop_null_keys(target, result, ownership)):
            self._record.tallies["result"] = Tally(no_consent=dropped)
            self.report.warn(f"{dropped:,} row(s) were withheld because their key or subject is NULL.")
        if stop and (not (absent := absent_keys(target, result)) or session.count(f"({absent})")):
            raise stop
        stored = target.stored()
        held = [result, *([target.rows(stored.schema)] if stored else [])]
        sharers = key_sharers(session, spec, held, ownership.subjects, terms.registry.key)
        known = self._new.key_sharers if stored else []
        self._new = replace(self._new, key_sharers=[*known, *(group for group in sharers if group not in known)])
        deletes = spec.write_mode.versioned and not (target.partial or target.fresh) and spec.deletes != "keep"
        absent = absent_keys(target, result, "_is_current") if deletes else None
        if absent and not keep_withheld_keys(target, result, absent, gates.values(), ownership.subjects):
            self._keep_keys_of_unidentified(target, absent)
        return f"FROM {result}"

    def _keep_keys_of_unidentified(self, target: Target, absent: str) -> None:
        """Where the key is the identifier itself, a newly masked one looks like a deletion."""
        more = self._new.unidentified - self._old.unidentified
        if more > 0 and not target.allow_deletes and target.session.count(f"({absent} AND _is_current)"):
            target.not_deleted.append(absent)
            self._new = replace(self._new, unidentified=self._old.unidentified)
            self.report.warn(
                f"No key was deleted: {more:,} more row(s) have a bad identifier, and may be the missing keys. "
                "Correct them, or run with --allow-deletes."
            )

    def _note_rows(self, target: Target, outcome: Outcome, proved: Ownership) -> None:
        """Keep track of what is proved of the rows that the table will hold, and of whether a rebuild gives them."""
        step, mode, report, stored = self.step, self.step.spec.write_mode, self.report, target.stored()
        if step.spec.subject and (schema := outcome.change.schema if outcome.change else stored and stored.schema):
            target.columns([step.spec.subject], schema.names, "subject")
        kept = bool((mode.keeps_rows or target.where) and stored and stored.rows)
        self._proved = self._proved.merged_with(proved) if kept else proved
        recoded = kept and (self._old.recoded or self.writer.state.logic != step.code.digest())
        baseline, stale_keys = self._old.baseline, False
        if mode.keeps_rows and not never_rebuilt(step):
            stale_keys = not step.incremental and target.rows_after(outcome.change) > report.read - report.rejected
            if not (stale_keys or (stored and step.incremental)):
                baseline = baseline_of(self.writer.lake, self.run.plan, step)
        datasets = {**self._terms.dataset_ids(), **(self._old.datasets if kept else {})}
        self._new = replace(self._new, recoded=recoded, datasets=datasets, baseline=baseline, stale_keys=stale_keys)
