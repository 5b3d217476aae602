"""`write: replace`: the stored rows that have the result's values of `by` give way to the result."""

from pilake.lake.commits import Change
from pilake.lake.quoting import listed
from pilake.writes.target import Outcome, Target


def write(target: Target, rows: str) -> Outcome:
    session, stored = target.session, target.stored()
    session.define("_load", target.as_stored(rows))
    incoming = session.schema("_load")
    by = target.columns(target.spec.by, incoming.names, "by")
    target.refuse_nulls("_load", by, "`by`")
    schema, groups = target.schema_with(incoming), listed(by)
    # Rows are stored in the order of `by`, so that one value lies in one or two files.
    if stored is None:
        target.report.written = session.count("_load")
        files = target.files_of(schema, f"FROM _load ORDER BY {groups}")
        return Outcome(Change(schema=schema, add=files, overwrite=target.fresh))

    present = session.scan(stored, target.candidates("_load", by), schema)
    old = f"SELECT * FROM ({present}) t SEMI JOIN _load USING ({groups})"
    new = f"SELECT {listed(schema.names)} FROM (({session.scan(None, [], schema)}) UNION ALL BY NAME FROM _load)"
    different = f"(({old}) EXCEPT ALL ({new})) UNION ALL (({new}) EXCEPT ALL ({old}))"
    changed = session.keep(
        "_groups", f"SELECT DISTINCT {groups} FROM ({different if session.count(f'({old})') else new})"
    )
    if not changed and schema.equals(stored.schema):
        return Outcome()
    target.report.written = session.count(f"_load SEMI JOIN _groups USING ({groups})")
    replacement = f"SELECT * FROM _load SEMI JOIN _groups USING ({groups}) ORDER BY {groups}"
    return Outcome(target.replacing(schema, "_groups", by, replacement))
