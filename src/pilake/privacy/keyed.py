"""What the gate means for a table with a key: a withheld key is neither written as NULL nor taken for a deletion."""

from collections.abc import Iterable

from pilake.lake.quoting import identifier, listed
from pilake.lake.session import Session
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.names import stored_column
from pilake.pipeline.ownership import Ownership
from pilake.privacy.gate import Gated
from pilake.privacy.keys import Key
from pilake.writes.target import Target


def drop_null_keys(target: Target, result: str, ownership: Ownership) -> int:
    """Delete the rows whose key, or in a history table whose subject, is NULL for want of consent."""
    session = target.session
    tests = [f"{identifier(name)} IS NULL" for name in _key(target, result)]
    if target.spec.write_mode.versioned and ownership.subjects and ownership.exact:
        tests.append(" AND ".join(f"{identifier(name)} IS NULL" for name in ownership.subjects))
    return int(session.row(f"DELETE FROM {result} WHERE {' OR '.join(tests)}")[0])


def absent_keys(target: Target, result: str, *columns: str) -> str | None:
    """SQL for the stored keys that the result lacks, if the stored table has the key and these other columns."""
    stored, key = target.writer.base, _key(target, result)
    if stored is None or not {*key, *columns} <= set(stored.schema.names):
        return None
    rows = target.session.scan(stored, stored.files, stored.schema)
    return f"SELECT DISTINCT {listed(key)} FROM ({rows}) t WHERE NOT {_has_key(result, key)}"


def keep_withheld_keys(target: Target, result: str, absent: str, gates: Iterable[Gated], subjects: list[str]) -> bool:
    """Keep the absent keys that are among the withheld rows from being deleted. Gives whether those rows show keys."""
    key, withheld = _key(target, result), [f"({gated.withheld})" for gated in gates if gated.withheld]
    by_key = [rows for rows in withheld if set(key) <= set(target.session.schema(rows).names) - set(subjects)]
    target.not_deleted.extend(f"{absent} AND {_has_key(rows, key)}" for rows in by_key)
    return bool(by_key)


def key_sharers(
    session: Session, spec: DerivedSpec, relations: list[str], subjects: list[str], key: Key
) -> list[list[int]]:
    """The groups of people who have held the same key of a history table, in any of these relations.

    A type 1 or ignored column is the same in all versions of a key, so it holds one person's value in another's row.
    """
    columns = list(map(stored_column, spec.key))
    relations = [one for one in relations if {*columns, *subjects} <= set(session.schema(one).names)]
    if not (relations and spec.write_mode.versioned and (spec.track is not None or spec.ignore)):
        return []
    groups = set()
    for subject in set(subjects) - set(columns):
        texts = ", ".join(f"{name}::VARCHAR AS {name}" for name in map(identifier, [*columns, subject]))
        rows = " UNION ".join(f"SELECT {texts} FROM {one} WHERE {identifier(subject)} IS NOT NULL" for one in relations)
        holders = f"SELECT list(DISTINCT {identifier(subject)}) AS h FROM ({rows}) GROUP BY {listed(columns)}"
        for batch in session.stream(f"FROM ({holders}) WHERE len(h) > 1"):
            groups |= {frozenset(key.tokens_of(spellings.values).tolist()) for spellings in batch[0]}
    return sorted(sorted(group) for group in groups if len(group) > 1)


def _key(target: Target, result: str) -> list[str]:
    return target.columns(target.spec.key, target.session.schema(result).names, "key")


def _has_key(relation: str, key: list[str]) -> str:
    equal = " AND ".join(f"o.{name}::VARCHAR = t.{name}::VARCHAR" for name in map(identifier, key))
    return f"EXISTS (FROM {relation} o WHERE {equal})"
