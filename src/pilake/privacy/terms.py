"""What the registry and the declarations say of one table."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pilake.lake.session import Session
from pilake.pipeline.names import plain_name
from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import datasets_of, purpose_of
from pilake.privacy.applied import Applied, stored_digest
from pilake.privacy.consents import EVERY
from pilake.privacy.datasets import Dataset
from pilake.privacy.registry import LEGAL_OBLIGATION, Registry

NOBODY = np.empty(0, np.int64)


class Terms:
    def __init__(self, registry: Registry, plan: Plan, table: str) -> None:
        self.registry, self.purpose = registry, purpose_of(plan, table) or ""
        self.datasets = [Dataset(step) for step in datasets_of(plan, table)]
        self._bases = {dataset.name: registry.bases(dataset.name, self.purpose) for dataset in self.datasets}
        self.by_consent = [dataset for dataset in self.datasets if "consent" in self._bases[dataset.name]]
        self.subjects = {plain_name(name) for dataset in self.datasets for name in dataset.personal.subject}
        self.attributes = None  # Any column may be personal, unless every dataset lists its own.
        if all(dataset.personal.columns for dataset in self.by_consent):
            self.attributes = [name for dataset in self.by_consent for name in dataset.attributes]
        subjects = sorted((dataset.name, dataset.personal.subject) for dataset in self.by_consent)
        self._scope = stored_digest([self.purpose, registry.id, subjects])
        declared = sorted((d.name, d.personal.model_dump_json(include={"subject", "columns"})) for d in self.by_consent)
        self.rules = stored_digest([self.purpose, registry.id, declared])

    @property
    def is_duty(self) -> bool:
        """Whether the law requires the table, so that erasure leaves it alone."""
        return not self.by_consent and all(LEGAL_OBLIGATION in bases for bases in self._bases.values())

    def now(self) -> Applied:
        consents = [[self.registry.version, self.registry.grants(self.purpose).moment]] if self.by_consent else []
        erasures = max((entry["since"] for entry in self.registry.book["erasures"]), default=0)
        cleared = sorted(f"{d.name}.{plain_name(name)}" for d in self.by_consent for name in d.personal.not_personal)
        return Applied(self.rules, self._scope, self.attributes, consents, erasures, not_personal=cleared)

    def changes(self, old: Applied, new: Applied) -> tuple[np.ndarray, np.ndarray]:
        """The people who have withdrawn something from one state to the other, and those who have allowed more."""
        lost, gained = [NOBODY], [NOBODY]
        for before in old.consents:
            for after in (stamp for stamp in new.consents if stamp not in old.consents):
                earlier, later = (self.registry.grants(self.purpose, *stamp) for stamp in (before, after))
                lost.append(earlier.beyond(later, self.attributes))
                gained.append(later.beyond(earlier, self.attributes))
        return np.concatenate(lost), np.concatenate(gained)

    def erased_since(self, old: Applied) -> np.ndarray:
        """The people erased from this table's datasets whom it has not yet let go."""
        names = {dataset.step.table for dataset in self.datasets}
        entries = [] if self.is_duty else self.registry.book["erasures"]
        return np.array([e["subject"] for e in entries if e["since"] > old.erasures and names & set(e["in"])], np.int64)

    def lack_full_consent(self, tokens: np.ndarray) -> np.ndarray:
        grants = self.registry.grants(self.purpose)
        rows = grants.rows(tokens)
        return ~np.logical_and.reduce([grants.may_use(name, rows) for name in self.attributes or grants.attributes])

    def consenting(self, people: np.ndarray) -> np.ndarray:
        """Those of the people who consent to something now."""
        if not self.by_consent:
            return NOBODY
        grants = self.registry.grants(self.purpose)
        return people[grants.consents(grants.rows(people))]

    def partly_consenting(self) -> np.ndarray:
        people = self.consenting(self.registry.grants(self.purpose).people) if self.by_consent else NOBODY
        return people[self.lack_full_consent(people)] if len(people) else NOBODY

    def refusing(self, attributes: Iterable[str], people: np.ndarray | None = None) -> np.ndarray:
        """Those of the people, or of everybody, who consent to something and not to all of these attributes."""
        if not self.by_consent:
            return NOBODY
        grants = self.registry.grants(self.purpose)
        people = self.consenting(grants.people if people is None else people)
        allowed = [grants.may_use(name, grants.rows(people)) for name in attributes]
        return people[~np.logical_and.reduce(allowed)] if allowed else NOBODY

    def still_withheld(self, people: np.ndarray, *, partly: bool) -> np.ndarray:
        """Those of the people whose rows are withheld now or, with `partly`, any of whose values are."""
        withheld = np.isin(people, self.registry.erased)
        if self.by_consent and len(people):
            withheld |= self.lack_full_consent(people) if partly else ~np.isin(people, self.consenting(people))
        return people[withheld]

    def ever_revoked(self) -> np.ndarray:
        """The people with a revocation or a corrected consent on record."""
        rows = self._statements()
        return rows["subject"].filter(pc.or_(rows["revoked_at"].is_valid(), rows["until"].is_valid())).to_numpy()

    def consents_have_changed(self) -> bool:
        """Whether the consents came in more than one import."""
        return len(pc.unique(self._statements()["since"])) > 1

    def hid_subject(self, people: np.ndarray) -> bool:
        """Whether one of the people may ever have allowed some of their values, and not their identifier."""
        subjects, rows = self.subjects, self._statements()
        for row in rows.filter(np.isin(rows["subject"].to_numpy(), people)).to_pylist():
            named = set(row["attributes"].split("|"))
            if EVERY not in named and (
                (row["granted_at"] and subjects - named) or (row["revoked_at"] and subjects & named)
            ):
                return True
        return False

    def dataset_ids(self) -> dict[str, str]:
        """A dataset that is dropped and loaded again gets another id, and no longer shows whom it has held."""
        mains = {dataset.step.table: self.registry.lake.stored(dataset.main) for dataset in self.datasets}
        return {table: str(main.id) if main else "" for table, main in mains.items()}

    def recreated_since(self, old: Applied) -> list[str]:
        """The datasets that may not show whom the table holds. If its code has left one behind, none of them does."""
        ids = self.dataset_ids()
        left = any(was and was not in ids.values() for table, was in old.datasets.items() if table not in ids)
        if left and all(ids.values()):  # A dataset with no table may be waiting for `pilake rename`.
            return list(ids)
        return [table for table, now in ids.items() if old.datasets.get(table, now) != now]

    def has_unreviewed_columns(self) -> bool:
        lake = self.registry.lake
        for dataset in self.by_consent:
            tables = list(filter(None, map(lake.stored, dataset.step.outputs)))
            if any(dataset.unreviewed(table, tables[0]) for table in tables):
                return True
        return False

    def people(self, session: Session) -> Iterator[np.ndarray]:
        """The tokens of everybody who is in the registry or in one of the datasets, a batch at a time."""
        yield np.concatenate([self.registry.erased, self.registry.rows["subject"].to_numpy()])
        for dataset in self.datasets:
            yield from dataset.tokens(session, self.registry.key)

    def _statements(self) -> pa.Table:
        """Every grant and revocation for the purpose, if the table rests on consent."""
        rows = self.registry.rows
        return rows.filter(pc.equal(rows["purpose"].cast(pa.string()), self.purpose)) if self.by_consent else rows[:0]
