"""The decision itself, which tables and scripts share: may this dataset be used, and which rows and values of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pilake.errors import PilakeError
from pilake.privacy.identifiers import MISSING, Identities, identify
from pilake.privacy.registry import LEGAL_OBLIGATION, Registry


class RefusedError(PilakeError):
    """The registry does not allow the processing."""


@dataclass
class Tally:
    """What the gate did with one input. It holds counts and column names only."""

    rows: int = 0
    no_consent: int = 0
    bad_identifier: int = 0
    erased: int = 0
    values: dict[str, int] = field(default_factory=dict)  # set to NULL, by column

    @property
    def withheld(self) -> int:
        return self.no_consent + self.bad_identifier + self.erased

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.no_consent += other.no_consent
        self.bad_identifier += other.bad_identifier
        self.erased += other.erased
        for column, count in other.values.items():
            self.blank(column, count)

    def blank(self, column: str, count: int) -> None:
        if count:
            self.values[column] = self.values.get(column, 0) + int(count)


@dataclass(frozen=True)
class Verdict:
    released: np.ndarray  # for each row
    denied: dict[str, np.ndarray]  # for each column that some released row must lose, those rows


@dataclass(frozen=True)
class Permit:
    registry: Registry
    dataset: str
    purpose: str
    bases: list[str]
    contract: str | None

    @property
    def needs_consent(self) -> bool:
        return "consent" in self.bases

    @property
    def filters(self) -> bool:
        """Whether any row may be withheld."""
        return self.needs_consent or bool(len(self.registry.erased) and LEGAL_OBLIGATION not in self.bases)

    def judge(
        self, subjects: Sequence[Any], columns: Sequence[str], tally: Tally, renamed: Mapping[str, str] | None = None
    ) -> Verdict:
        """Every person whom a row names must consent, and it must name one. `subjects` are Arrow columns.

        `renamed` has other names for some of `columns`. A revocation under such a name reaches the column too.
        """
        count = len(subjects[0])
        named, unidentified, refusing, erased = (np.zeros(count, bool) for _ in range(4))
        denied: dict[str, np.ndarray] = {}
        for people in map(identify, subjects):
            tokens, present = self.registry.key.tokens(people), people.kinds != MISSING
            erased |= np.isin(tokens, self.registry.erased)
            if self.needs_consent:
                grants = self.registry.grants(self.purpose)
                rows = grants.rows(tokens)
                named |= present
                refusing |= present & ~grants.consents(rows)
                unidentified |= _doubtful(people, present & (rows == len(grants.people)))
                for name in columns if len(grants.attributes) > 1 else ():
                    denied[name] = denied.get(name, False) | (present & ~grants.may_use(name, rows))
                for other, name in (renamed or {}).items():
                    if name in denied and other in grants.attributes:
                        denied[name] |= np.isin(tokens, self._revoking(other)) & ~grants.may_use(other, rows)
        if self.needs_consent:
            unidentified |= ~named
        released = ~(erased | refusing | unidentified)
        tally.rows += count
        tally.erased += int(erased.sum())
        tally.bad_identifier += int((unidentified & ~erased).sum())
        tally.no_consent += int((refusing & ~unidentified & ~erased).sum())
        denied = {name: rows & released for name, rows in denied.items()}
        return Verdict(released, {name: rows for name, rows in denied.items() if rows.any()})

    def _revoking(self, attribute: str) -> np.ndarray:
        """The people who have ever revoked an attribute by its name."""
        rows = self.registry.rows
        revocations = rows.filter(rows["revoked_at"].is_valid()).select(["subject", "purpose", "attributes"])
        own = (row for row in revocations.to_pylist() if row["purpose"] == self.purpose)
        return np.array([row["subject"] for row in own if attribute in row["attributes"].split("|")], np.int64)

    def facts(self) -> dict[str, Any]:
        return {"dataset": self.dataset, "basis": self.bases, "contract": self.contract}


def _doubtful(people: Identities, unknown: np.ndarray) -> np.ndarray:
    """Among those whom the registry does not know, the identifiers that could not be anybody's."""
    rows = np.flatnonzero(unknown)
    strangers = people.take(rows)
    unknown[rows] = ~strangers.usable | strangers.is_bad_cpf()
    return unknown


def authorise(registry: Registry, dataset: str, purpose: str) -> Permit:
    bases = registry.bases(dataset, purpose)
    if not bases:
        raise RefusedError(
            f"The purpose '{purpose}' is not authorised for the dataset {dataset}, so nothing was written.",
            "Register it, with its legal basis, by `pilake privacy import purposes FILE`.",
        )
    _ = registry.key  # a wrong key is an error, not a day on which nobody consents
    in_force = [
        entry["contract"]
        for entry in registry.current("contracts")
        if (entry["dataset"], entry["purpose"]) == (dataset, purpose)
        and entry["valid_from"] <= registry.now < (entry["valid_to"] or registry.now + 1)
    ]
    if "contract" in bases and not in_force:
        raise RefusedError(
            f"No contract is in force for the dataset {dataset} and the purpose '{purpose}', so nothing was written.",
            "Add or renew one with `pilake privacy import contracts FILE`.",
        )
    return Permit(registry, dataset, purpose, bases, in_force[0] if "contract" in bases else None)
