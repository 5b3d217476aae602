"""Guards the build of a table that draws on personal data, and brings its stored rows in line with the registry."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import numpy as np

from pilake.errors import ConfigError, PilakeError
from pilake.lake.commits import Change
from pilake.lake.quoting import identifier, listed
from pilake.lake.selection import select
from pilake.lake.session import Session
from pilake.lake.snapshot import Snapshot
from pilake.lake.summary import Report
from pilake.lake.writing import TableWriter
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.purposes import datasets_of, personal_of, purpose_of
from pilake.pipeline.steps import Step, stored_name
from pilake.privacy.calls import job_code
from pilake.privacy.datasets import Dataset
from pilake.privacy.gate import Gated, gate
from pilake.privacy.permits import Permit, RefusedError, Tally, authorise
from pilake.privacy.records import Record
from pilake.privacy.registry import Registry
from pilake.privacy.standing import NOBODY, Standing, Terms
from pilake.privacy.subjects import Chooser, keep_people, remove_people, subject_columns
from pilake.runner.context import Run
from pilake.runner.inputs import Inputs
from pilake.writes.result import define_result
from pilake.writes.target import Target, same

# Code in which one person's row may hold something of another's.
_MIXES = re.compile(
    r"(?i)\bgroup\s*by|\bover\b|\b(pivot|rollup|cube)\b|\b(\w*agg|count|sum|avg|min|max|list|arg_m\w+|collect\w*)\s*\("
)


@dataclass(frozen=True)
class Amends:
    """What a run must do beyond reading its new rows."""

    rebuild: bool = False
    patched: bool = False  # stored rows may differ from what their loads give now
    refeed: np.ndarray = field(default_factory=lambda: NOBODY)  # people whose earlier loads are read again
    subjects: list[str] = field(default_factory=list)


@contextmanager
def guarding(run: Run, step: Step, spec: DerivedSpec, writer: TableWriter, report: Report) -> Iterator["Guard"]:
    """Refuse a purpose that is not authorised, and record the run however it ends."""
    record = Record(step.table, purpose_of(run.plan, step.table), run.id)
    try:
        guard = Guard(run, step, spec, writer, report, record)
        guard.authorise()
        record.save(writer.lake.store, "started")
        yield guard
    except BaseException as error:
        with suppress(PilakeError, OSError):
            record.save(writer.lake.store, "refused" if isinstance(error, RefusedError) else "failed")
        raise
    record.save(writer.lake.store, "done")
    for name, count in (("rows withheld", record.rows_withheld), ("values withheld", record.values_withheld)):
        if count:
            report.count(name, count)
    if count := sum(tally.bad_identifier for tally in record.tallies.values()):
        report.warn(f"{count:,} row(s) were withheld because their identifier is masked, invalid or missing.")


class Guard:
    def __init__(
        self, run: Run, step: Step, spec: DerivedSpec, writer: TableWriter, report: Report, record: Record
    ) -> None:
        self._run, self._step, self._spec = run, step, spec
        self._writer, self._report, self._record = writer, report, record
        self.registry = Registry(writer.lake)
        record.registry_version = self.registry.version
        self.terms = Terms(self.registry, run.plan, step.table, purpose_of(run.plan, step.table) or "")
        self._permits: dict[str, Permit] = {}
        self._old = Standing(**writer.state.privacy)
        self.standing = self._old
        self.gated: dict[str, Gated] = {}

    def authorise(self) -> None:
        for dataset in self.terms.datasets:
            self._permits[dataset.name] = authorise(self.registry, dataset.name, self.terms.purpose)
        self._record.permits = list(self._permits.values())

    def must_rebuild_to_forget(self) -> bool:
        """Take erased people out of the stored rows if that can be done without running the table's code."""
        base, writer = self._writer.base, self._writer
        if base is None or not len(self.terms.erased_since(self._old)):
            return False
        if self._spec.write == "overwrite" or self._amend_stored().rebuild:
            return True
        standing = replace(self._old, erasures=self.terms.now().erasures)
        change = Change(schema=base.schema, note={"operation": "erase"})
        writer.amend(writer.table, change, replace(writer.state, privacy=standing.saved()))
        return False

    def catch_up(self, inputs: Inputs, *, lenient: bool) -> Amends:
        self._admit(inputs, lenient)
        return self._amend_stored()

    def _admit(self, inputs: Inputs, lenient: bool) -> None:
        """Take on the standing of the inputs that have been through a gate already. None may be out of date."""
        now = self.terms.now()
        consents, unidentified = [], 0
        for name, selection in inputs.selections.items():
            self._record.inputs[name] = selection.snapshot.version
            owner = self._run.plan.owners[stored_name(name)]
            if personal_of(owner):
                consents += now.consents if self._permits[owner.name].needs_consent else []
            elif datasets_of(self._run.plan, name):
                state = selection.main.state
                theirs = Standing(**state.privacy)
                terms = Terms(self.registry, self._run.plan, name, self.terms.purpose)
                behind = not (lenient or state.run_id == self._run.id) and len(terms.changes(theirs, terms.now())[0])
                if behind or len(terms.erased_since(theirs)) or (theirs.rules != terms.rules and terms.by_consent):
                    raise RefusedError(
                        f"{name} was built before the latest revocation, erasure or change of rules, so "
                        f"{self._step.table} may not read it.",
                        f"Run `pilake run {owner.pipeline}` first.",
                    )
                consents += theirs.consents
                unidentified += theirs.unidentified if vars(owner.spec)["write"] == "overwrite" else 0
        self.standing = replace(now, consents=sorted(map(list, set(map(tuple, consents)))), unidentified=unidentified)

    def _amend_stored(self) -> Amends:
        """Take out the rows that may no longer be kept, or say that only a rebuild can."""
        base, spec = self._writer.base, self._spec
        if base is None or self._run.rebuild or spec.write == "overwrite":
            return Amends()
        other_rules = self._old.rules != self.standing.rules and bool(self.terms.by_consent or self._old.consents)
        lost, gained = (NOBODY, NOBODY) if other_rules else self.terms.changes(self._old, self.standing)
        erased = self.terms.erased_since(self._old)
        lost = np.concatenate([lost if self._may_have_seen(lost, for_certain=False) else NOBODY, erased])
        refeed = self._to_refeed(np.concatenate([lost, gained]))
        if not (other_rules or len(lost) or len(refeed)):
            return Amends(patched=bool(len(gained)))
        with Session(self._writer.lake, self._writer.scratch / "patch") as session, session.explained(base.name):
            return self._patch(session, base, lost, refeed, other_rules)

    def _patch(
        self, session: Session, base: Snapshot, lost: np.ndarray, refeed: np.ndarray, other_rules: bool
    ) -> Amends:
        spec = self._spec
        rows = f"({session.scan(base, base.files, base.schema)})"
        subjects = self.subjects(session, rows)
        if spec.write != "history" and not self._can_patch(session, rows, subjects, other_rules):
            self._report.count("rebuilt for privacy")
            if base.rows and not self._step.incremental:
                self._report.warn("It does not keep the subject, so it was rebuilt, and rows of earlier runs are gone.")
            return Amends(rebuild=True)
        if base.rows and not subjects:
            raise self._no_subject()

        if self.terms.by_consent and len(lost):  # a row whose subject is NULL may be theirs
            lost = np.append(lost, 0)

        def among(*people: np.ndarray) -> Chooser:
            unruly = self.terms.lack_full_consent if other_rules and self.terms.by_consent else np.zeros_like
            return lambda tokens: np.isin(tokens, np.concatenate(people)) | unruly(tokens).astype(bool)

        for table in (self._writer.table, *self._writer.state.sides):
            piles_up = spec.write == "append" or table.endswith("_rejects")  # rows fed again would be there twice
            chooser = among(lost, refeed) if piles_up else among(lost)
            removed = remove_people(session, self._writer, table, subjects, self.registry.key, chooser)
            if removed and table == self._writer.table:
                self._report.count("stored rows withdrawn", removed)
                self._report.changed = True
        everyone = other_rules and self._step.incremental and self.terms.by_consent
        return Amends(False, True, self.registry.grants(self.terms.purpose).people if everyone else refeed, subjects)

    def open_gates(self, session: Session, inputs: Inputs) -> dict[str, Gated]:
        for name, selection in inputs.selections.items():
            owner = self._run.plan.owners[stored_name(name)]
            if personal_of(owner):
                tally = self._record.tallies[name] = Tally()
                permit = self._permits[owner.name]
                self.gated[name] = gate(session, selection, Dataset(owner), permit, tally, self._writer.scratch)
        bad = sum(tally.bad_identifier for tally in self._record.tallies.values())
        self.standing = replace(self.standing, unidentified=self.standing.unidentified + bad)
        return self.gated

    def sift(self, target: Target, amends: Amends, table: str) -> None:
        """Of what earlier loads give, keep the rows of those who are fed again, unless another has their key now."""
        session, stored = target.session, target.stored()
        subjects = amends.subjects or self.subjects(session, table)
        if not subjects and session.count(table):
            raise self._no_subject()
        if subjects:
            keep_people(session, table, subjects, self.registry.key, lambda tokens: np.isin(tokens, amends.refeed))
        if stored and stored.rows and self._spec.key:
            key = target.columns(self._spec.key, session.schema(table).names, "key")
            others = " OR ".join(f"t.{n}::VARCHAR <> {table}.{n}::VARCHAR" for n in map(identifier, subjects))
            taken = f"FROM {target.rows(stored.schema)} t WHERE {same('t', table, key)} AND ({others})"
            session.run(f"DELETE FROM {table} WHERE EXISTS ({taken})")

    def keyed_result(self, target: Target, sql: str) -> str:
        """For upsert and history: withhold rows whose key lacks consent, and keep withheld keys from being deleted."""
        session, history = target.session, self._spec.write == "history"
        by_attribute = self.terms.by_consent and len(self.registry.grants(self.terms.purpose).attributes) > 1
        if not (history or (self._spec.key and by_attribute)):
            return sql
        define_result(session, sql, once=True)
        count = session.keep("_guarded", "FROM _result")
        session.run("DROP VIEW _result")
        names = session.schema("_guarded").names
        key = target.columns(self._spec.key, names, "key")
        subjects = self.subjects(session, "_guarded") if history else []
        if history and count and not subjects:
            raise self._no_subject()
        if by_attribute:
            tests = [f"{identifier(name)} IS NULL" for name in key]
            tests += [" AND ".join(f"{identifier(name)} IS NULL" for name in subjects)] if subjects else []
            if dropped := session.row(f"DELETE FROM _guarded WHERE {' OR '.join(tests)}")[0]:
                self._record.tallies["result"] = Tally(no_consent=dropped)
                self._report.warn(f"{dropped:,} row(s) were withheld because their key or subject is NULL.")
        if history and not target.partial and self._spec.deletes != "keep":
            self._spare(target, key, subjects)
        return "FROM _guarded"

    def subjects(self, session: Session, relation: str) -> list[str]:
        return subject_columns(session, relation, self.terms, self._writer.scratch)

    def _spare(self, target: Target, key: list[str], subjects: list[str]) -> None:
        session, stored = target.session, target.stored()
        if stored is None or not {*key, "_is_current"} <= set(stored.schema.names):
            return

        def has_key(relation: str) -> str:
            equal = " AND ".join(f"o.{name}::VARCHAR = t.{name}::VARCHAR" for name in map(identifier, key))
            return f"EXISTS (FROM {relation} o WHERE {equal})"

        absent = f"SELECT DISTINCT {listed(key)} FROM {target.rows(stored.schema)} t WHERE NOT {has_key('_guarded')}"
        withheld = [f"({one.withheld})" for one in self.gated.values() if one.withheld]
        by_key = [rows for rows in withheld if set(key) <= set(session.schema(rows).names) - set(subjects)]
        target.spared.extend(f"{absent} AND {has_key(rows)}" for rows in by_key)
        more = self.standing.unidentified - self._old.unidentified
        if not by_key and more > 0 and not target.allow_deletes and session.count(f"({absent} AND _is_current)"):
            target.spared.append(absent)
            self.standing = replace(self.standing, unidentified=self._old.unidentified)
            self._report.warn(
                f"No key was deleted: {more:,} more row(s) have a bad identifier, and may be the missing keys. "
                "Correct them, or run with --allow-deletes."
            )

    def _to_refeed(self, changed: np.ndarray) -> np.ndarray:
        if not (self._step.incremental and self.terms.by_consent):
            return NOBODY
        grants = self.registry.grants(self.terms.purpose)
        people = changed[grants.consents(grants.rows(changed))]
        return people if self._may_have_seen(people, for_certain=True) else NOBODY

    def _may_have_seen(self, people: np.ndarray, *, for_certain: bool) -> bool:
        """Whether any of these people is in a load that the table has read. Bronze may have let old loads go."""
        if not len(people):
            return False
        with Session(self._writer.lake, self._writer.scratch / "people") as session:
            for dataset in self.terms.by_consent:
                source = select(self._writer.lake, dataset.main)
                forgets = source is None or source.main.state.void or vars(dataset.step.spec)["keep"]
                mark = self._writer.state.seen.get(dataset.main)
                if not for_certain and (forgets or (mark and source and mark["table"] != source.main.id)):
                    return True
                batches = dataset.tokens(session, self.registry.key, mark["load"] if mark else None)
                if any(np.isin(tokens, people).any() for tokens in batches):
                    return True
        return False

    def _can_patch(self, session: Session, rows: str, subjects: list[str], other_rules: bool) -> bool:
        """Whether each stored row is about the people in its subject columns, and about nobody else."""
        if len(subjects) < max(len(dataset.personal.subject) for dataset in self.terms.datasets):
            return False
        if not self._step.incremental:  # a rebuild would lose what earlier runs added
            return True
        nameless = " AND ".join(f"{identifier(name)} IS NULL" for name in subjects)
        mixes = self.terms.pairs_people or _MIXES.search(self._step.sql or job_code(session.lake, self._step))
        return not (other_rules or mixes or (self.terms.by_consent and session.count(f"{rows} WHERE {nameless}")))

    def _no_subject(self) -> ConfigError:
        subject = self.terms.datasets[0].personal.subject[0]
        return ConfigError(
            f"{self._step.table} is a history table with a purpose, so it must keep the subject or its pseudonym: "
            "otherwise a person could not be taken out of it. Nothing was written.",
            f"Select {subject} or pseudonym({subject}). If the table exists without it, run `pilake rebuild`.",
        )
