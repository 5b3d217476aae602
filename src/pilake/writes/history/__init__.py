"""`write: history`: a dimension with type 1 and type 2 columns.

`by_run` and `by_data` each work out the complete history of the keys that a load touches, as the tables `_old`
(what is stored for those keys) and `_versions` (what should be). This module swaps the one for the other.
"""

from pilake.errors import DataError
from pilake.lake.commits import Change
from pilake.lake.quoting import listed
from pilake.writes.clustering import in_key_order
from pilake.writes.history import by_data, by_run
from pilake.writes.history.load import Dimension, read_load
from pilake.writes.target import Outcome, Target

_OVERRIDE = "If that is right, run `pilake run` with --allow-deletes, or set `max_deletes: 100%` on the table."


def write(target: Target, rows: str) -> Outcome:
    dimension = read_load(target, rows)
    stored, session = target.stored(), target.session
    guarded = not target.allow_deletes and target.spec.max_deletes < 1
    if guarded and not target.partial and not target.report.read and session.count(dimension.current):
        raise DataError(f"{target.table}: the load is empty, so nothing was written.", _OVERRIDE)

    outcome = Outcome()
    if dimension.as_of is None and stored is None:
        versions = in_key_order(by_run.first_versions(dimension), dimension.key, dimension.schema)
        files = target.files_of(dimension.schema, versions)
        target.report.written = opened = sum(file.rows for file in files)
        outcome.change = Change(schema=dimension.schema, add=files, overwrite=target.fresh)
    else:
        outcome.sides = (by_data if dimension.as_of else by_run).plan_versions(target, dimension)
        _count_deletes(target, dimension, guarded)
        opened = session.count(f"_versions WHERE _sk > {dimension.last_sk}")
        if target.recoded:
            _warn_of_false_versions(target, dimension)
        outcome.change = _swap(target, dimension)
    if opened:
        target.report.count("versions opened", opened)
    outcome.state = {"last_sk": dimension.last_sk + opened, "history": dimension.memory}
    return outcome


def _count_deletes(target: Target, dimension: Dimension, guarded: bool) -> None:
    session = target.session
    deleted = session.count(
        "(FROM _old WHERE _is_current) o ANTI JOIN (FROM _versions WHERE _is_current) v USING "
        f"({listed(dimension.key)})"
    )
    if not deleted:
        return
    current = session.count(dimension.current)
    if guarded and deleted > target.spec.max_deletes * current:
        raise DataError(
            f"{target.table}: the load would delete {deleted} of {current} current keys, which is over "
            f"{target.spec.max_deletes:.0%}, so nothing was written.",
            _OVERRIDE,
        )
    target.report.count("keys deleted", deleted)


def _warn_of_false_versions(target: Target, dimension: Dimension) -> None:
    session, stored = target.session, target.stored()
    opened = f"(FROM _versions WHERE _sk > {dimension.last_sk})"
    renewed = session.count(f"(FROM _old WHERE _is_current) o SEMI JOIN {opened} v USING ({listed(dimension.key)})")
    if stored and renewed and renewed * 2 > (current := session.count(dimension.current)):
        target.report.warn(
            f"The code has changed, and {renewed:,} of {current:,} current keys get a new version. If only the code "
            "made them differ, those versions are false. To take them back, put the earlier code back and run "
            f"`pilake restore {target.table} --version {stored.version}`."
        )


def _swap(target: Target, dimension: Dimension) -> Change | None:
    session, stored, schema = target.session, target.stored(), dimension.schema
    key, columns = listed(dimension.key), listed(schema.names)
    old, new = f"SELECT {columns} FROM _old", f"SELECT {columns} FROM _versions"
    target.report.written = session.keep("_written", f"SELECT {key} FROM ({new} EXCEPT {old})")
    changed = session.keep("_keys", f"FROM _written UNION SELECT {key} FROM _old ANTI JOIN _versions USING (_sk)")
    if stored and not changed and schema.equals(stored.schema):
        return None
    versions = in_key_order(f"{new} SEMI JOIN _keys USING ({key})", dimension.key, schema)
    return target.replacing(schema, "_keys", dimension.key, versions)
