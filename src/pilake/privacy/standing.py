"""Which version of the registry a table's rows obey, and whose rows no longer do."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import datasets_of, pairs_people
from pilake.privacy.datasets import Dataset
from pilake.privacy.registry import LEGAL_OBLIGATION, Registry

NOBODY = np.empty(0, np.int64)


@dataclass(frozen=True)
class Standing:
    """Saved in the table's state."""

    rules: str = ""  # a digest of the purpose, the declarations and the bases
    consents: list[list[int]] = field(default_factory=list)  # registry version and moment; inputs may differ
    erasures: int = 0  # the registry version up to which erasures have been applied
    unidentified: int = 0  # input rows that were withheld for a bad identifier

    def saved(self) -> dict[str, Any]:
        return asdict(self)


class Terms:
    """What the registry now says of one table."""

    def __init__(self, registry: Registry, plan: Plan, table: str, purpose: str) -> None:
        self.registry, self.purpose = registry, purpose
        self.datasets = [Dataset(step) for step in datasets_of(plan, table)]
        self.pairs_people = pairs_people(plan, table)
        self._bases = {dataset.name: registry.bases(dataset.name, purpose) for dataset in self.datasets}
        self.by_consent = [dataset for dataset in self.datasets if "consent" in self._bases[dataset.name]]
        self.attributes = None  # any column, unless every dataset lists its own
        if all(dataset.personal.columns for dataset in self.by_consent):
            self.attributes = [name for dataset in self.by_consent for name in dataset.attributes]
        declared = sorted((dataset.name, dataset.personal.model_dump_json()) for dataset in self.by_consent)
        self.rules = hashlib.sha256(json.dumps([purpose, registry.id, declared]).encode()).hexdigest()[:16]

    @property
    def is_duty(self) -> bool:
        """Whether the law requires the table, so that erasure leaves it alone."""
        return not self.by_consent and all(LEGAL_OBLIGATION in bases for bases in self._bases.values())

    def now(self) -> Standing:
        consents = [[self.registry.version, self.registry.grants(self.purpose).moment]] if self.by_consent else []
        erasures = max((entry["since"] for entry in self.registry.book["erasures"]), default=0)
        return Standing(self.rules, consents, erasures)

    def changes(self, old: Standing, new: Standing) -> tuple[np.ndarray, np.ndarray]:
        """The people who have withdrawn something between two standings, and those who have allowed more."""
        lost, gained = [NOBODY], [NOBODY]
        for before in old.consents:
            for after in (stamp for stamp in new.consents if stamp not in old.consents):
                earlier, later = (self.registry.grants(self.purpose, *stamp) for stamp in (before, after))
                lost.append(earlier.beyond(later, self.attributes))
                gained.append(later.beyond(earlier, self.attributes))
        return np.concatenate(lost), np.concatenate(gained)

    def erased_since(self, old: Standing) -> np.ndarray:
        """The people erased from this table's datasets whom it has not yet let go."""
        names = {dataset.step.table for dataset in self.datasets}
        entries = [] if self.is_duty else self.registry.book["erasures"]
        return np.array([e["subject"] for e in entries if e["since"] > old.erasures and names & set(e["in"])], np.int64)

    def lack_full_consent(self, tokens: np.ndarray) -> np.ndarray:
        grants = self.registry.grants(self.purpose)
        rows = grants.rows(tokens)
        return ~np.logical_and.reduce([grants.may_use(name, rows) for name in self.attributes or grants.attributes])
