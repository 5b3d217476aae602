"""The mark on a lake in which a table is being renamed. Until it is gone, the tables that it names are out of use."""

import json
from dataclasses import asdict, dataclass

from pilake.errors import TransientError
from pilake.lake.store import Store
from pilake.stored import from_stored

RENAMING = "_renaming.json"


@dataclass(frozen=True, kw_only=True)
class Rename:
    old: str
    new: str
    moves: dict[str, str]  # The new name of the table and of each of its side tables.
    locked: list[str]  # The main tables under both names, and those that are made from them.

    @property
    def names(self) -> dict[str, str]:
        """A source with several tables may have none under its own name."""
        return {self.old: self.new, **self.moves}

    @property
    def operation(self) -> str:
        return f"rename {self.old} to {self.new}"

    @property
    def refusal(self) -> TransientError:
        return TransientError(
            f"{self.old} is being renamed to {self.new}.",
            f"If that command has stopped, finish it with `pilake rename {self.old} {self.new} --yes`.",
        )

    def begin(self, store: Store) -> None:
        store.put(RENAMING, json.dumps(asdict(self)).encode())


def unfinished_rename(store: Store) -> Rename | None:
    marker = store.get(RENAMING)
    return from_stored(Rename, json.loads(marker)) if marker else None
