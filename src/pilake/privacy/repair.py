"""Brings the rows that a table has stored in line with the registry, by the rule "prove, or rebuild".

A table is patched if it is proved which rows are whose. Otherwise it is rebuilt, if that loses nothing. A table that
can be neither patched nor rebuilt stops the run, before anything in it is changed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pilake.errors import ConfigError, DataError
from pilake.lake.quoting import identifier
from pilake.lake.report import Report
from pilake.lake.session import Session
from pilake.lake.snapshot import Snapshot
from pilake.lake.writing import TableWriter
from pilake.pipeline.names import plain_name, stored_column
from pilake.pipeline.ownership import Ownership
from pilake.pipeline.problems import suggestion
from pilake.pipeline.steps import DerivedStep
from pilake.privacy.changes import Changes
from pilake.privacy.losses import rebuild_loss
from pilake.privacy.patching import Chooser, people_in, remove_people, remove_unnamed, unnamed
from pilake.privacy.terms import NOBODY, Terms
from pilake.runner.context import Run

SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Repair:
    """What a build must do beyond reading its new rows."""

    rebuild: bool = False
    unless_keys_vanish: DataError | None = None  # The rebuild stops with this if it would drop a stored key.
    restates: bool = False  # Stored rows may differ from what their loads give under today's consents.
    replay: Chooser | None = None  # The people whose earlier loads are read again.


class Repairer:
    def __init__(
        self, run: Run, step: DerivedStep, terms: Terms, writer: TableWriter, report: Report, session: Session
    ) -> None:
        assert writer.base is not None
        self._run, self._step, self._terms, self._writer = run, step, terms, writer
        self._report, self._session = report, session
        self._stored: Snapshot = writer.base
        self._rows = f"({session.scan(self._stored, self._stored.files, self._stored.schema)})"

    def repair(self, changes: Changes, ownership: Ownership, *, declared: bool) -> Repair:
        """`declared` says that the ownership rests on the table's `subject`, and on no proof."""
        if declared and self._stored.rows:
            self._verify_declaration()
        nameless = self._unnamed_rows(ownership, changes)
        named = bool(ownership.subjects) and not nameless
        whole = changes.doubted or (changes.new_rules and bool(self._step.incremental))
        if named and ownership.exact and not whole:
            return self._patch(changes, ownership, declared)
        if not self._loss:
            self._report.count("rebuilt for privacy")
            return Repair(rebuild=True)
        # Where a row is about two people and only one of them decides whether it exists, it may be the other's to keep.
        separable = bool(ownership.subjects) and (ownership.exact or len(ownership.people) == 1)
        if separable and (named or self._run.allow_deletes):
            for table in (self._step.table, *self._writer.state.sides) if nameless else ():
                self._count(table, remove_unnamed(self._session, self._writer, table, ownership))
            return self._patch(changes, ownership, declared)
        if not changes.must_remove:
            self._warn_of_missed_gains(changes)
            return Repair(restates=True)
        stop = self._stop(nameless if separable else 0)
        mode = self._step.spec.write_mode
        if mode.keyed and not mode.versioned:
            return Repair(rebuild=True, unless_keys_vanish=stop)
        raise stop

    @cached_property
    def _loss(self) -> str | None:
        return rebuild_loss(self._session, self._run.plan, self._step, self._stored)

    def _patch(self, changes: Changes, ownership: Ownership, declared: bool) -> Repair:
        step, terms, accumulates = self._step, self._terms, self._step.spec.write_mode.accumulates
        misled = changes.doubted and (declared or self._guess_may_have_missed(ownership))
        leaving = [changes.lost, changes.erased, terms.still_withheld(changes.withdrawn, partly=misled)]
        gained = changes.gained
        if accumulates and len(gained) and not ownership.exact:
            self._warn_of_missed_gains(changes)
            gained = NOBODY
        elif accumulates and len(gained) and not self._loss:  # Their rows are made again, with more values.
            leaving.append(gained)
        removed = np.concatenate(leaving)

        def removes(tokens: np.ndarray) -> np.ndarray:
            chosen = np.isin(tokens, removed)
            return chosen | terms.lack_full_consent(tokens) if changes.new_rules and terms.by_consent else chosen

        self._remove(step.table, ownership, removes)
        # After an outer join, the rows of somebody who has left come back, without that person's values.
        returning = np.concatenate([terms.consenting(removed) if ownership.exact else removed, gained])
        replay = self._replay(ownership, returning, everybody=changes.new_rules or misled)
        for side in self._writer.state.sides:
            self._remove(side, ownership, removes)
            if replay and side.endswith("_rejects"):  # A row that is rejected again would be there twice.
                self._remove(side, ownership, replay)
        if misled and (accumulates or step.spec.write_mode.versioned):
            self._report.warn(
                "An earlier release may have taken the wrong person's rows out of this table. Those that its inputs "
                "no longer show can come back only from a backup."
            )
        return Repair(restates=True, replay=replay)

    def _replay(self, ownership: Ownership, people: np.ndarray, *, everybody: bool) -> Chooser | None:
        if not (self._step.incremental and (everybody or len(people))):
            return None
        present = NOBODY
        if self._step.spec.write_mode.accumulates:  # The rows of somebody who still has some would be there twice.
            present = people_in(self._session, self._writer.base, ownership.subjects, self._terms.registry.key)
        return lambda tokens: (np.isin(tokens, people) | everybody) & ~np.isin(tokens, present)

    def _remove(self, table: str, ownership: Ownership, chooser: Chooser) -> None:
        key = self._terms.registry.key
        self._count(table, remove_people(self._session, self._writer, table, ownership, key, chooser))

    def _count(self, table: str, removed: int) -> None:
        if removed and table == self._step.table:
            self._report.count("stored rows withdrawn", removed)
            self._report.changed = True

    def _unnamed_rows(self, ownership: Ownership, changes: Changes) -> int:
        """How many stored rows have NULL for a subject that may be one of the people whose consent has changed."""
        affected = np.concatenate([changes.lost, changes.gained, changes.erased, changes.withdrawn])
        if not (ownership.subjects and len(affected) and (ownership.nullable or self._terms.hid_subject(affected))):
            return 0
        return self._session.count(f"{self._rows} WHERE {unnamed(ownership)}")

    def _guess_may_have_missed(self, ownership: Ownership) -> bool:
        """Format 1 took a column with the subject's name for the subject, and allowed for one person in a row."""
        names = {plain_name(name) for dataset in self._terms.datasets for name in dataset.personal.subject}
        namesakes = names.intersection(self._stored.schema.names) - set(ownership.subjects)
        return bool(namesakes) or len(ownership.people) > 1 or not ownership.exact

    def _verify_declaration(self) -> None:
        """Values prove no subject, but they can disprove one. A patch by a hash would remove nobody, and look done."""
        name, terms, table = stored_column(str(self._step.spec.subject)), self._terms, self._step.table
        if name not in self._stored.schema.names:
            advice = suggestion(name, self._stored.schema.names, f"Correct it, or run `pilake rebuild {table}`.")
            raise ConfigError(f"`subject` of {table} names `{name}`, which the stored table does not have.", advice)
        sample = f"SELECT DISTINCT {identifier(name)} FROM {self._rows} WHERE {identifier(name)} IS NOT NULL"
        tokens = terms.registry.key.tokens_of(self._session.stream(f"{sample} LIMIT {SAMPLE_ROWS}").read_all()[0])
        if len(tokens) and not any(np.isin(tokens[tokens != 0], known).any() for known in terms.people(self._session)):
            raise ConfigError(
                f"`subject` of {table} names `{name}`, which holds the identifier of nobody in its datasets.",
                "Name the column with the identifier or its pseudonym. A hash or a mask cannot be matched.",
            )

    def _warn_of_missed_gains(self, changes: Changes) -> None:
        if self._step.incremental and (len(changes.gained) or changes.new_rules):
            self._report.warn(
                f"Consents that were given later apply only to new loads, since a rebuild may lose {self._loss}. "
                f"To accept that, run `pilake rebuild {self._step.table}`."
            )

    def _stop(self, nameless: int) -> DataError:
        table = self._step.table
        cause, way = (
            "it cannot be proved which rows those are",
            "If each row is about one person, add `subject: COLUMN`",
        )
        if nameless:
            cause = f"{nameless:,} row(s) have NULL for their subject"
            way = "To remove all of those rows, run the pipeline with --allow-deletes"
        return DataError(
            f"{table} may hold data that a revocation, an erasure or a change of rules no longer allows, and {cause}. "
            f"A rebuild may lose {self._loss}, so the table was left as it is.",
            f"{way}. Or accept the loss with `pilake rebuild {table} --yes`.",
        )
