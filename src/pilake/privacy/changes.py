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

    lost: np.ndarray  # They have withdrawn some consent.
    gained: np.ndarray  # They allow more, and are in loads that an incremental table has read.
    erased: np.ndarray
    withdrawn: np.ndarray  # They withdrew or were erased at any time, and format 1 may have left their rows.
    new_rules: bool  # The purpose, a basis or a declaration is another, so anybody's rows may be affected.
    doubted: bool  # Format 1 may have patched the table wrongly.
    allows_more: bool  # Somebody allows more, whether or not the table has read their loads.
    must_remove: bool  # The table may hold something that is no longer allowed.

    def __bool__(self) -> bool:
        return self.must_remove or self.new_rules or self.doubted or bool(len(self.gained))


def changes_since(session: Session, step: DerivedStep, terms: Terms, state: State, new: Applied) -> Changes:
    old = Applied.of(state)
    new_rules = old.rules != new.rules or not set(old.not_personal) <= set(new.not_personal)
    # Format 1 released the columns that arrived under a new header to people whose consent is partial.
    new_rules |= old.guessed and bool(len(terms.partly_consenting())) and terms.has_unreviewed_columns()
    new_rules &= bool(terms.by_consent or old.consents)
    lost, gained = (NOBODY, NOBODY) if new_rules else terms.changes(old, new)
    if not (new_rules or old.guessed) and old.not_personal != new.not_personal:
        gained = np.concatenate([gained, terms.partly_consenting()])

    def seen(people: np.ndarray, *, for_certain: bool = False) -> np.ndarray:
        return people if len(people) and _has_read(session, terms, state, people, for_certain) else NOBODY

    lost, erased, allows_more = seen(lost), terms.erased_since(old), bool(len(gained))
    gained = seen(gained, for_certain=True) if step.incremental else NOBODY
    withdrawn = np.concatenate([seen(terms.ever_revoked()), terms.erased_since(Applied())]) if old.guessed else NOBODY
    doubted = bool(len(withdrawn) or (old.guessed and step.incremental and terms.consents_have_changed()))
    must_remove = bool(len(lost) or len(erased) or len(withdrawn) or (new_rules and terms.by_consent))
    return Changes(lost, gained, erased, withdrawn, new_rules, doubted, allows_more, must_remove)


def _has_read(session: Session, terms: Terms, state: State, people: np.ndarray, for_certain: bool) -> bool:
    """Whether any of these people is in a load that the table has read. Bronze may have let old loads go."""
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
