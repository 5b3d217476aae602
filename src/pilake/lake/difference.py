"""How two versions of a table differ, in rows and columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from pilake.lake.quoting import identifier, listed, not_distinct
from pilake.lake.session import Session
from pilake.lake.snapshot import Snapshot
from pilake.lake.types import describe

SAMPLE_ROWS = 5


@dataclass(kw_only=True)
class Difference:
    rows: int  # How many the later version has.
    added: int = 0
    changed: int = 0  # Without a key, a row that changes counts as one removed and one added.
    removed: int = 0
    new_columns: dict[str, str] = field(default_factory=dict)  # Each with its type.
    lost_columns: list[str] = field(default_factory=list)
    new_types: dict[str, tuple[str, str]] = field(default_factory=dict)
    changed_values: dict[str, int] = field(default_factory=dict)  # For each column, the rows in which it changes.
    samples: dict[str, pa.Table] = field(default_factory=dict)  # A few rows that are `added`, `before`, `after`...

    def __bool__(self) -> bool:
        return any((self.added, self.changed, self.removed, self.new_columns, self.lost_columns, self.new_types))


def difference(
    session: Session, before: Snapshot | None, after: Snapshot, keys: Sequence[Sequence[str]], *, samples: bool
) -> Difference:
    """Rows are compared in the columns that both versions have, and matched by the first of `keys` that is unique."""
    old = {column.name: describe(column.type) for column in (before.schema if before else ())}
    new = {column.name: describe(column.type) for column in after.schema}
    found = Difference(
        rows=after.rows,
        new_columns={name: kind for name, kind in new.items() if name not in old},
        lost_columns=[name for name in old if name not in new],
        new_types={name: (old[name], kind) for name, kind in new.items() if old.get(name, kind) != kind},
    )
    shared = [name for name in new if name in old]
    queries = {"added": "FROM _after", "removed": "FROM _before"}
    # A file that both versions have holds the same rows in each, so it is not read.
    kept = set(before.files) & set(after.files) if before else set()
    for name, version in (("_before", before or after), ("_after", after)):
        files = [file for file in version.files if file not in kept] if before or name == "_after" else []
        as_text = ", ".join(f"{column}::VARCHAR AS {column}" for column in map(identifier, found.new_types))
        rows = session.scan(version, files, version.schema)
        session.define(name, f"SELECT * {f'REPLACE ({as_text})' if as_text else ''} FROM ({rows})")
    if key := next((key for key in keys if key and set(key) <= set(shared) and _is_unique(session, key)), None):
        queries = _by_key(session, key, [name for name in shared if name not in key], found)
    elif shared:
        sides = [f"SELECT {listed(shared)} FROM {name}" for name in ("_after", "_before")]
        queries = {"added": " EXCEPT ALL ".join(sides), "removed": " EXCEPT ALL ".join(reversed(sides))}
    found.added, found.removed = (session.count(f"({queries[name]})") for name in ("added", "removed"))
    counts = {"added": found.added, "before": found.changed, "after": found.changed, "removed": found.removed}
    for name in filter(counts.get, counts) if samples else ():
        order = listed(key) if key else "ALL"
        found.samples[name] = session.stream(f"FROM ({queries[name]}) ORDER BY {order} LIMIT {SAMPLE_ROWS}").read_all()
    return found


def _is_unique(session: Session, key: Sequence[str]) -> bool:
    repeats = (f"(SELECT 1 FROM {name} GROUP BY {listed(key)} HAVING count(*) > 1)" for name in ("_before", "_after"))
    return not any(map(session.count, repeats))


def _by_key(session: Session, key: Sequence[str], values: list[str], found: Difference) -> dict[str, str]:
    match = not_distinct("a", "b", key)
    tests = [f"a.{name} IS DISTINCT FROM b.{name}" for name in map(identifier, values)]
    changed = f"_after a JOIN _before b ON {match} WHERE {' OR '.join(tests) or 'false'}"
    counters = "".join(f", count(*) FILTER ({test})" for test in tests)
    found.changed, *counts = session.row(f"SELECT count(*){counters} FROM {changed}")
    found.changed_values = {name: count for name, count in zip(values, counts, strict=True) if count}
    shown = [*key, *found.changed_values]
    return {
        "added": f"SELECT a.* FROM _after a ANTI JOIN _before b ON {match}",
        "removed": f"SELECT b.* FROM _before b ANTI JOIN _after a ON {match}",
        "before": f"SELECT {listed(shown, 'b')} FROM {changed}",
        "after": f"SELECT {listed(shown, 'a')} FROM {changed}",
    }
