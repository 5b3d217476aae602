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
from pilake.pipeline.names import stored_column
from pilake.pipeline.ownership import Ownership
from pilake.pipeline.problems import suggestion
from pilake.pipeline.steps import DerivedStep
from pilake.privacy.applied import Applied
from pilake.privacy.changes import Changes
from pilake.privacy.keyed import key_sharers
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
        mode, terms = self._step.spec.write_mode, self._terms
        obstacle = self._obstacle(ownership, changes)
        # Replaying one person's earlier loads cannot mend these, so a rebuild is preferred.
        needs_all_loads = changes.may_be_mispatched or (
            self._step.incremental and (changes.new_rules or len(terms.refusing(terms.subjects, changes.people)))
        )
        # The four cases below are the lines of the table in docs/privacy.md.
        if ownership.subjects and ownership.exact and not (obstacle or needs_all_loads):
            return self._patch(changes, ownership, declared)
        if not self._rebuild_loss:
            self._report.count("rebuilt for privacy")
            return Repair(rebuild=True)
        # Where a row is about two people and only one of them decides whether it exists, it may be the other's to keep.
        patchable = bool(ownership.subjects) and (ownership.exact or len(ownership.people) == 1)
        if patchable and (not obstacle or (changes.must_remove and self._run.allow_deletes)):
            return self._patch(changes, ownership, declared)
        if not changes.must_remove:
            self._warn_of_earlier_loads()
            return Repair(restates=True)
        stop = self._stop(obstacle if patchable else None)
        if mode.keyed and not mode.versioned:
            return Repair(rebuild=True, unless_keys_vanish=stop)
        raise stop

    @cached_property
    def _rebuild_loss(self) -> str | None:
        return rebuild_loss(self._session, self._run.plan, self._step, self._stored)

    def _obstacle(self, ownership: Ownership, changes: Changes) -> str | None:
        """Why a patch could not take out all that these people left without taking out others' rows too."""
        if not ownership.subjects:
            return None
        if count := sum(self._unnamed_rows(ownership, changes).values()):
            return f"{count:,} row(s) have NULL for their subject"
        if len(self._key_sharers(ownership, changes)):
            return "one of its keys has passed between people, so their versions hold each other's values"
        return None

    def _patch(self, changes: Changes, ownership: Ownership, declared: bool) -> Repair:
        step, terms, mode = self._step, self._terms, self._step.spec.write_mode
        guess_was_unsafe = changes.may_be_mispatched and (declared or self._guess_may_have_missed(ownership))
        leaving = [changes.revoked, changes.erased, self._key_sharers(ownership, changes)]
        leaving.append(terms.still_withheld(changes.ever_withdrawn, partly=guess_was_unsafe))
        gained = NOBODY if mode.accumulates and not ownership.exact else changes.gained
        if mode.accumulates and len(gained) and not self._rebuild_loss:  # Their rows are made again, with more values.
            leaving.append(gained)
        removed = np.concatenate(leaving)

        def removes(tokens: np.ndarray) -> np.ndarray:
            chosen = np.isin(tokens, removed)
            return chosen | terms.lack_full_consent(tokens) if changes.new_rules and terms.by_consent else chosen

        for table in self._unnamed_rows(ownership, changes):
            self._count(table, remove_unnamed(self._session, self._writer, table, ownership))
        rows = self._remove(step.table, ownership, removes)
        # After an outer join, the rows of somebody who has left come back, without that person's values.
        returning = np.concatenate([terms.consenting(removed) if ownership.exact else removed, gained])
        replay = self._replay(ownership, returning, everybody=changes.new_rules or guess_was_unsafe)
        for side in self._writer.state.sides:
            self._remove(side, ownership, removes)
            if replay and side.endswith("_rejects"):  # A row that is rejected again would be there twice.
                self._remove(side, ownership, replay)

        restarted = rows and (changes.new_rules or len(terms.consenting(removed)))
        if restarted and self._rebuild_loss:
            self._report.warn(
                "People who still consent in part have lost their stored rows, and start again with what the inputs "
                "show now."
            )
        elif mode.accumulates and len(changes.gained) and self._rebuild_loss:
            self._warn_of_earlier_loads()
        if guess_was_unsafe and (mode.accumulates or mode.versioned):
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

    def _remove(self, table: str, ownership: Ownership, chooser: Chooser) -> int:
        key = self._terms.registry.key
        return self._count(table, remove_people(self._session, self._writer, table, ownership, key, chooser))

    def _count(self, table: str, removed: int) -> int:
        if removed and table == self._step.table:
            self._report.count("stored rows withdrawn", removed)
            self._report.changed = True
        return removed

    def _unnamed_rows(self, ownership: Ownership, changes: Changes) -> dict[str, int]:
        """For the table and its rejects, the rows whose NULL subject may be somebody whose consent has changed."""
        counts = {}
        if len(changes.people) and (ownership.nullable or self._terms.hid_subject(changes.people)):
            rejects = (side for side in self._writer.state.sides if side.endswith("_rejects"))
            for table in filter(None, map(self._writer.snapshot, (self._step.table, *rejects))):
                if ownership.limited_to(table.schema.names) == ownership:
                    rows = self._session.scan(table, table.files, table.schema)
                    counts[table.name] = self._session.count(f"({rows}) WHERE {unnamed(ownership)}")
        return {table: count for table, count in counts.items() if count}

    def _key_sharers(self, ownership: Ownership, changes: Changes) -> np.ndarray:
        """The people who have held a key of a history table with somebody who must be taken out of it."""
        stored = key_sharers(self._session, self._step.spec, [self._rows], ownership.subjects, self._terms.registry.key)
        leaving = np.concatenate([changes.revoked, changes.erased, changes.ever_withdrawn])
        groups = (*Applied.of(self._stored.state).key_sharers, *stored)
        return np.array([token for group in groups if np.isin(group, leaving).any() for token in group], np.int64)

    def _guess_may_have_missed(self, ownership: Ownership) -> bool:
        """Pilake 0.1 took a column with the subject's name for the subject, and allowed for one person in a row."""
        namesakes = self._terms.subjects.intersection(self._stored.schema.names) - set(ownership.subjects)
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

    def _warn_of_earlier_loads(self) -> None:
        if self._step.incremental:
            self._report.warn(
                f"Consents that were given later may not reach its earlier loads, since a rebuild may lose "
                f"{self._rebuild_loss}. To accept that, run `pilake rebuild {self._step.table}`."
            )

    def _stop(self, obstacle: str | None) -> DataError:
        table = self._step.table
        way = "If each row is about one person, add `subject: COLUMN`"
        if obstacle:
            way = "To remove all of those, other people's too, run the pipeline with --allow-deletes"
        return DataError(
            f"{table} may hold data that a revocation, an erasure or a change of rules no longer allows, and "
            f"{obstacle or 'it cannot be proved which rows those are'}. A rebuild may lose {self._rebuild_loss}, so "
            "the table was left as it is.",
            f"{way}. Or accept the loss with `pilake rebuild {table} --yes`.",
        )
