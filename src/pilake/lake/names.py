"""Gives a source's columns their stored names, and remembers what the source called them."""

import pyarrow as pa

from pilake.pipeline.names import plain_name

ORIGINAL = b"original_name"


def original_name(column: pa.Field) -> str:
    return (column.metadata or {}).get(ORIGINAL, column.name.encode()).decode()


def stored_field(schema: pa.Schema, name: str) -> pa.Field | None:
    """The column that somebody names as the source does, or as the lake does."""
    own = [column for column in schema if not column.name.startswith("_")]
    by_source = (column for column in own if original_name(column) == name)
    return next(by_source, None) or next((column for column in own if column.name == plain_name(name)), None)


def column_names(originals: list[str], stored: pa.Schema | None = None) -> list[str]:
    """A distinct stored name for each source column.

    A column keeps the name that it was given in an earlier load. A respelt header (`Preco` for `Preço`) goes to
    the same column, unless the earlier spelling is there too.
    """
    known: dict[str, list[str]] = {}
    for column in stored or []:
        if not column.name.startswith("_"):
            known.setdefault(original_name(column), []).append(column.name)
    names = [known[original].pop(0) if known.get(original) else "" for original in originals]
    taken = set(names)
    existing = set(stored.names if stored else [])
    for position, original in enumerate(originals):
        if names[position]:
            continue
        base = plain_name(original) or f"column_{position + 1}"
        name, number = base, 1
        while name in taken or (number > 1 and name in existing):
            number += 1
            name = f"{base}_{number}"
        names[position] = name
        taken.add(name)
    return names
