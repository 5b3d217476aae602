"""The lake's record of what each export has written. It says which targets are Pilake's, and what they hold."""

import json
from dataclasses import asdict, dataclass, field, replace

from pilake.lake.store import Store
from pilake.stored import from_stored

FOLDER = "_exports"
KEPT_STAMPS = 1000


@dataclass(frozen=True, kw_only=True)
class Copy:
    """The fields' names are stored, so they are part of the lake's format."""

    target: str
    place: str
    path: str = ""  # A file's whole path there.
    stamp: str = ""
    made_from: str = ""  # A digest of all that its content depends on. It is empty until the write has ended.
    rows: int = 0
    tick: int = 0  # The run's logical date, in seconds.
    tables: list[str] = field(default_factory=list)  # All that it draws on, directly or not.
    personal: bool = False
    registry: int = 0  # Every erasure up to this version of the privacy registry had ended before it was read.
    warnings: list[str] = field(default_factory=list)


class Copies:
    """Those of one export. Only the holder of the export's lock may change them."""

    def __init__(self, store: Store, export: str) -> None:
        self.export, self._store, self._key = export, store, f"{FOLDER}/{export}.json"
        stored = json.loads(store.get(self._key) or b"{}")
        self.copies = [from_stored(Copy, copy) for copy in stored.get("copies", [])]
        self._replaced: list[str] = stored.get("replaced", [])  # A backup of the target may bring one of these back.

    def knows(self, stamp: str) -> bool:
        return stamp in self._replaced or any(copy.stamp == stamp for copy in self.copies)

    def begin(self, new: Copy) -> None:
        """Until `finish`, the target may hold this copy or an earlier one."""
        same = (new.target, new.stamp)
        self.copies = [replace(old, made_from="") if (old.target, old.stamp) == same else old for old in self.copies]
        self.copies.append(new)
        self._save()

    def finish(self, new: Copy, found: str | None, *, ours: bool = True) -> None:
        """Take out the copies whose place the new one has taken. Two workers may see one file on a share.

        `ours` is false where another export has written it, as after this one was renamed.
        """
        named = [old for old in self.copies if old.target == new.target]
        gone = [old for old in named if old.place == new.place or old.stamp == found]
        self.copies = [old for old in self.copies if old not in gone] + ([new] if ours else [])
        self._replaced = list(dict.fromkeys([*self._replaced, *(old.stamp for old in gone)]))[-KEPT_STAMPS:]
        self._save()

    def _save(self) -> None:
        record = {"copies": list(map(asdict, self.copies)), "replaced": self._replaced}
        self._store.put(self._key, json.dumps(record).encode())


def all_copies(store: Store) -> list[Copies]:
    """Of every export that has ever run, whether or not a pipeline still declares it."""
    names = sorted(entry.key.removeprefix(f"{FOLDER}/") for entry in store.entries(FOLDER))
    return [Copies(store, name.removesuffix(".json")) for name in names if name.endswith(".json")]
