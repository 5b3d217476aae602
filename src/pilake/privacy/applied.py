"""What a table's state says of the privacy rules that its rows obey."""

from dataclasses import asdict, dataclass, field
from typing import Any

from pilake.lake.contents import digest
from pilake.lake.state import State
from pilake.stored import from_stored


@dataclass(frozen=True)
class Applied:
    rules: str = ""  # A digest of the purpose, the declarations and the bases.
    scope: str = ""  # The same without the lists of columns, which follow.
    attributes: list[str] | None = None  # The personal columns. None means all.
    consents: list[list[int]] = field(default_factory=list)  # Registry versions and moments. Inputs may differ.
    erasures: int = 0  # The registry version up to which erasures have been applied.
    unidentified: int = 0  # How many input rows were withheld for a bad identifier.
    not_personal: list[str] = field(default_factory=list)  # The columns that the datasets declared to be so.

    proof: dict[str, Any] = field(default_factory=dict)  # The ownership that holds for every stored row.
    recoded: bool = False  # The stored rows were written by more than one version of the code.
    baseline: dict[str, dict[str, Any]] = field(default_factory=dict)  # The sources, as of the last whole build.
    stale_keys: bool = False  # An upsert holds keys that were not in its last result.
    datasets: dict[str, str] = field(default_factory=dict)  # The Delta id of each, when the oldest rows were written.
    key_sharers: list[list[int]] = field(default_factory=list)  # Groups of people who have held one key of a history.

    @classmethod
    def of(cls, state: State) -> "Applied":
        return from_stored(cls, state.privacy)

    def saved(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def from_format_1(self) -> bool:
        """Whether Pilake 0.1 last wrote the table. It guessed the subject from names and values, and may have erred."""
        return bool(self.rules and not self.proof)


def stored_digest(value: object) -> str:
    """Tables keep these digests in their states, so another way to make them would look like a change of rules."""
    return digest(value)[:16]
