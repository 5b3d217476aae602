"""Whose data the rows of a table hold, as far as that is proved."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Ownership:
    """`people` has an entry for each person whom one row draws on: the columns that hold that person's identifier.

    An entry with no columns is a person who cannot be told from the row, as in a total.
    """

    people: tuple[frozenset[str], ...] = ()
    exact: bool = True  # Taking a person out of the inputs takes out their rows, and changes no other row.
    nullable: bool = False  # The code itself may turn an identifier into NULL.
    discards: bool = False  # The code provably keeps nothing from which an identifier could be told.

    @classmethod
    def of(cls, subjects: Iterable[str], *, nullable: bool = False) -> "Ownership":
        """The ownership of rows that are about the people in these columns, and about nobody else."""
        return cls(tuple(frozenset([name]) for name in subjects), nullable=nullable)

    @classmethod
    def load(cls, saved: dict[str, Any]) -> "Ownership":
        return cls(tuple(map(frozenset, saved["people"])), saved["exact"], saved["nullable"])

    def saved(self) -> dict[str, Any]:
        return {"people": sorted(map(sorted, self.people)), "exact": self.exact, "nullable": self.nullable}

    @property
    def subjects(self) -> list[str]:
        """The columns that name everybody whose data a row holds. It is empty unless that is proved."""
        return sorted(set().union(*self.people)) if all(self.people) else []

    @property
    def personal(self) -> bool:
        return bool(self.people)

    def limited_to(self, columns: Iterable[str]) -> "Ownership":
        """The same proof for a table that has only these columns."""
        present = set(columns)
        return replace(self, people=tuple(names & present for names in self.people))

    def merged_with(self, other: "Ownership") -> "Ownership":
        """What holds for a table in which some rows have this ownership and some the other."""
        if not (self.personal or other.personal):
            return self
        shared = tuple(mine & theirs for mine in self.people for theirs in other.people if mine & theirs)
        if not len(shared) == len(self.people) == len(other.people):
            return UNPROVED
        return Ownership(shared, self.exact and other.exact, self.nullable or other.nullable)


NOT_PERSONAL = Ownership()
UNPROVED = Ownership((frozenset(),), exact=False)


def subject_not_kept(table: str, subject: str) -> tuple[str, str]:
    """The message and the advice for a history table whose code discards the subject."""
    return (
        f"{table} is a history table with a purpose, so it must keep the subject or its pseudonym: otherwise a person "
        "could not be taken out of it.",
        f"Select {subject} or pseudonym({subject}), or name the column that holds it with `subject`.",
    )
