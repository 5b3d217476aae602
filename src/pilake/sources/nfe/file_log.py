"""Remembers which files have been read. A folder may hold millions of invoices, so most take only 24 bytes."""

import base64
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pilake.sources.locate import Located

MOST_NAMED = 1000  # So many files are kept by name, for people who look at the state. Later ones are packed.
_MOST_UNSORTED = 10_000
_NUMBER = np.dtype("<u8")


class FileLog:
    """An entry is a file's stamp and digest and, for an archive that was left midway, how many members are done."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._named: dict[str, list[Any]] = dict(state.get("files", {}))
        # Three rows: a hash of each name, in rising order; a hash of its stamp; and the start of its digest.
        self._packed = np.frombuffer(base64.b64decode(state.get("packed", "")), _NUMBER).reshape(3, -1)
        self._unsorted: dict[int, tuple[int, int]] = {}

    def __len__(self) -> int:
        self._sort()
        return len(self._named) + self._packed.shape[1]

    def __contains__(self, name: str) -> bool:
        return name in self._named or self._find(name) is not None

    def is_done(self, file: Located) -> bool:
        """Whether the file's stamp shows that all of it has been read."""
        if entry := self._named.get(file.name):
            return bool(file.stamp) and len(entry) == 2 and entry[0] == file.stamp
        return bool(file.stamp and (found := self._find(file.name)) and found[0] == _hash(file.stamp))

    def has_content(self, name: str, digest: str) -> bool:
        if entry := self._named.get(name):
            return bool(entry[1] == digest)
        return bool((found := self._find(name)) and found[1] == int(digest[:16], 16))

    def members_done(self, name: str) -> int | None:
        """None unless the file is an archive that was left midway."""
        entry = self._named.get(name, [])
        return entry[2] if len(entry) > 2 else None

    def add(self, name: str, entry: list[Any]) -> None:
        if len(entry) > 2 and name not in self._named and self._find(name):
            self._sort()
            self._forget(np.array([_hash(name)], _NUMBER))
        if len(entry) > 2 or name in self._named or len(self._named) < MOST_NAMED:
            self._named[name] = entry
            return
        self._unsorted[_hash(name)] = _hash(entry[0]), int(entry[1][:16], 16)
        if len(self._unsorted) >= _MOST_UNSORTED:
            self._sort()

    def state(self) -> dict[str, Any]:
        self._sort()
        packed = {"packed": base64.b64encode(self._packed.data).decode()} if self._packed.size else {}
        return {"files": self._named, **packed}

    def _find(self, name: str) -> tuple[int, int] | None:
        key, keys = _hash(name), self._packed[0]
        if key in self._unsorted:
            return self._unsorted[key]
        place = keys.searchsorted(np.uint64(key))
        if place == len(keys) or int(keys[place]) != key:
            return None
        return int(self._packed[1, place]), int(self._packed[2, place])

    def _sort(self) -> None:
        if self._unsorted:
            new = np.array(sorted((key, *entry) for key, entry in self._unsorted.items()), _NUMBER).T
            self._forget(new[0])
            merged = np.insert(self._packed, self._packed[0].searchsorted(new[0]), new, axis=1)
            self._packed, self._unsorted = np.ascontiguousarray(merged), {}

    def _forget(self, keys: NDArray[np.uint64]) -> None:
        """Remove these names' entries. It copies the log only if it holds one of them."""
        starts, ends = self._packed[0].searchsorted(keys), self._packed[0].searchsorted(keys, side="right")
        if (ends > starts).any():
            self._packed = np.ascontiguousarray(np.delete(self._packed, starts[ends > starts], axis=1))


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())
