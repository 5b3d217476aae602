"""What has changed in the registry, for one table, since its rows were written."""

from dataclasses import dataclass

import numpy as np

from pilake.lake.selection import select
from pilake.lake.session import Session
from pilake.lake.state import State
from pilake.pipeline.steps import DerivedStep
from pilake.privacy.applied import Applied
from pilake.privacy.terms import NOBODY, Terms


@dataclass(frozen=True)
class Changes:
    """Each array holds the tokens of some people."""

    revoked: np.ndarray  # They no longer allow something that the table may hold.
    gained: np.ndarray  # They allow more, and are in loads that an incremental table has read.
    erased: np.ndarray
    ever_withdrawn: np.ndarray  # They revoked or were erased at any time, and Pilake 0.1 may have left their rows.
    new_rules: bool  # The purpose, a basis or the subject is another, so anybody's rows may be affected.
    may_be_mispatched: bool  # Pilake 0.1 had a reason to patch the table.
    allows_more: bool  # Somebody allows more, whether or not the table has read their loads.
    must_remove: bool  # The table may hold something that is no longer allowed.

    def __bool__(self) -> bool:
        return self.must_remove or self.new_rules or self.may_be_mispatched or bool(len(self.gained))

    @property
    def people(self) -> np.ndarray:
        return np.concatenate([self.revoked, self.gained, self.erased, self.ever_withdrawn])


def changes_since(session: Session, step: DerivedStep, terms: Terms, state: State, new: Applied) -> Changes:
    old = Applied.of(state)
    only_columns_differ = old.scope == new.scope and old.attributes is not None and new.attributes is not None
    new_rules = old.rules != new.rules and not only_columns_differ
    # Pilake 0.1 released the columns that arrived under a new header to people whose consent is partial.
    new_rules |= old.from_format_1 and bool(len(terms.partly_consenting())) and terms.has_unreviewed_columns()
    new_rules &= bool(terms.by_consent or old.consents)
    revoked, gained = (NOBODY, NOBODY) if new_rules else _consents_and_columns(terms, old, new)

    def seen(people: np.ndarray, *, for_certain: bool = False) -> np.ndarray:
        return people if len(people) and _has_read(session, terms, state, people, for_certain) else NOBODY

    revoked, erased, allows_more = seen(revoked), terms.erased_since(old), bool(len(gained))
    gained = seen(gained, for_certain=True) if step.incremental else NOBODY
    ever_withdrawn, may_be_mispatched = NOBODY, False
    if old.from_format_1:
        ever_withdrawn = np.concatenate([seen(terms.ever_revoked()), terms.erased_since(Applied())])
        may_be_mispatched = bool(len(ever_withdrawn) or (step.incremental and terms.consents_have_changed()))
    must_remove = bool(len(revoked) or len(erased) or len(ever_withdrawn) or (new_rules and terms.by_consent))
    return Changes(revoked, gained, erased, ever_withdrawn, new_rules, may_be_mispatched, allows_more, must_remove)


def _consents_and_columns(terms: Terms, old: Applied, new: Applied) -> tuple[np.ndarray, np.ndarray]:
    """Who allows less, and who more: by their own word, or because a column is now declared otherwise."""
    less, more = ([people] for people in terms.changes(old, new))
    if not old.from_format_1:
        before, after = set(old.attributes or ()), set(new.attributes or ())
        less.append(terms.refusing(after - before))
        more.append(terms.refusing(before - after))
        less += [terms.partly_consenting()] if set(old.not_personal) - set(new.not_personal) else []
        # A column that came under a new header is released further once it is declared, either way.
        more += [terms.partly_consenting()] if after - before or set(new.not_personal) - set(old.not_personal) else []
    return np.concatenate(less), np.concatenate(more)


def _has_read(session: Session, terms: Terms, state: State, people: np.ndarray, for_certain: bool) -> bool:
    """Whether any of these people is in a load that the table has read. Bronze may have let old loads go."""
    if not for_certain and terms.by_consent and terms.recreated_since(Applied.of(state)):
        return True
    for dataset in terms.by_consent:
        source = select(session.lake, dataset.main)
        forgets = source is None or source.main.state.void or dataset.step.spec.keep
        watermark = state.seen.get(dataset.main)
        if not for_certain and (forgets or (watermark and source and watermark["table"] != source.main.id)):
            return True
        batches = dataset.tokens(session, terms.registry.key, watermark["load"] if watermark else None)
        if any(np.isin(tokens, people).any() for tokens in batches):
            return True
    return False
