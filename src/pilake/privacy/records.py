"""The record of processing: one small file for each run or request. It holds no personal value."""

import json
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from pilake.lake.layout import LAYER_FOLDERS
from pilake.lake.store import Store

if TYPE_CHECKING:
    from pilake.privacy.permits import Permit, Tally

FOLDER = f"{LAYER_FOLDERS['registry']}/_runs"


@dataclass
class Record:
    activity: str  # a table, a script or a request
    purpose: str | None = None
    run: str | None = None
    registry_version: int | None = None
    permits: "list[Permit]" = field(default_factory=list)
    inputs: dict[str, int | None] = field(default_factory=dict)  # with their versions
    tallies: "dict[str, Tally]" = field(default_factory=dict)
    name: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}")

    @property
    def rows_withheld(self) -> int:
        return sum(tally.withheld for tally in self.tallies.values())

    @property
    def values_withheld(self) -> int:
        return sum(sum(tally.values.values()) for tally in self.tallies.values())

    def save(self, store: Store, outcome: str) -> None:
        """Saving again replaces the record, so one that is saved as `started` survives a killed run."""
        content = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "activity": self.activity,
            "run": self.run,
            "outcome": outcome,
            "purpose": self.purpose,
            "datasets": [permit.facts() for permit in self.permits],
            "registry_version": self.registry_version,
            "inputs": self.inputs,
            "rows_read": sum(tally.rows for tally in self.tallies.values()),
            "rows_withheld": self.rows_withheld,
            "values_withheld": self.values_withheld,
            "gate": {name: asdict(tally) for name, tally in self.tallies.items()},
        }
        store.put(f"{FOLDER}/{self.name}.json", json.dumps(content, ensure_ascii=False).encode())


def read_records(store: Store, last: int | None = None) -> Iterator[dict[str, Any]]:
    """Oldest first."""
    keys = sorted(entry.key for entry in store.entries(FOLDER) if entry.key.endswith(".json"))
    for key in keys[-last:] if last else keys:
        yield json.loads(store.get(key) or b"{}")
