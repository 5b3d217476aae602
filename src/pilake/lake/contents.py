"""Tells from a table's log, without reading a row, whether it still shows what it showed.

Data files never change, so their names stand for their rows, whoever wrote them. Each file has a number made from its
name, and a set of files has the sum of those. Compaction gives the merged files numbers with the sum of the files
that they replace, so it alone leaves the sum as it was.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pilake.lake.selection import Selection
from pilake.lake.snapshot import DataFile, Snapshot
from pilake.lake.state import State

_MODULUS = 1 << 128
_NOT_RULES = ("snapshot", "files", "main")


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def contents(selection: Selection) -> str:
    """A digest that differs whenever the selected rows or their columns may."""
    snapshot, files = selection.snapshot, selection.files
    # Every rule in force counts. Those that are not are left out, so that a release with a new one changes no digest.
    rules = {name: value for name, value in vars(selection).items() if name not in _NOT_RULES and value}
    columns = [(column.name, str(column.type)) for column in snapshot.schema]
    return digest([columns, files_sum(files, snapshot.state), rules if files else None])


def files_sum(files: Iterable[DataFile], state: State) -> int:
    return sum(int(state.compacted.get(file.path) or digest(file.path), 16) for file in files) % _MODULUS


def compacted_state(snapshot: Snapshot, removed: Sequence[DataFile], added: Sequence[DataFile]) -> State:
    """The state in which the added files have the sum of the removed ones."""
    state, staying = snapshot.state, {file.path for file in snapshot.files} - {file.path for file in removed}
    numbers = {path: number for path, number in state.compacted.items() if path in staying}
    if added:
        numbers[added[0].path] = f"{(files_sum(removed, state) - files_sum(added[1:], state)) % _MODULUS:x}"
    return replace(state, compacted=numbers)
