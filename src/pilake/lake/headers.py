"""Which columns of a bronze table arrived together."""

from itertools import takewhile

from pilake.lake.snapshot import Snapshot
from pilake.lake.state import State


def headers_of(table: Snapshot, state: State) -> list[list[str]]:
    """Each header that brought the table a new column, oldest first. `state` is that of its main table.

    Format 1 recorded none. There the columns of the first load stand before Pilake's own, and later ones after them.
    """
    if table.name in state.headers:
        return state.headers[table.name]
    first = list(takewhile(lambda name: not name.startswith("_"), table.schema.names))
    every = [name for name in table.schema.names if not name.startswith("_")]
    return [header for header in (first, every if every != first else []) if header]
