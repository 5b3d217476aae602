"""`write: upsert`: each row of the result replaces the stored row with its key, or is added."""

from pilake.errors import DataError
from pilake.lake.commits import Change
from pilake.lake.quoting import listed
from pilake.writes.clustering import in_key_order
from pilake.writes.target import Outcome, Target, differs, same


def write(target: Target, rows: str) -> Outcome:
    session, stored = target.session, target.stored()
    session.define("_load", target.as_stored(rows))
    incoming = session.schema("_load")
    key = target.columns(target.spec.key, incoming.names, "key")
    target.refuse_nulls("_load", key, "key")
    if repeated := target.repeated("_load", key):
        raise DataError(
            f"{target.table}: {repeated} value(s) of the key ({', '.join(key)}) are duplicated, so nothing "
            "was written.",
            "Keep one row of each, with `key` on the bronze table or with QUALIFY row_number() in the SQL.",
        )
    schema = target.schema_with(incoming)
    if stored is None:
        target.report.written = session.count("_load")
        files = target.files_of(schema, in_key_order("FROM _load", key, schema))
        return Outcome(Change(schema=schema, add=files, overwrite=target.fresh))

    present = session.scan(stored, target.candidates("_load", key), schema)
    unmentioned = [name for name in schema.names if name not in incoming.names]  # these keep their stored values
    target.report.written = session.keep(
        "_changed",
        f"SELECT s.*, {listed(unmentioned, 't')} FROM _load s LEFT JOIN ({present}) t ON {same('s', 't', key)} "
        f"WHERE {differs('s', 't', incoming.names)}",
    )
    if repeated := target.repeated("_changed", key):
        raise DataError(
            f"{target.table} already holds several rows for {repeated} value(s) of the key ({', '.join(key)}), so "
            "nothing was written.",
            f"If `key` or `write` has changed, put it back or run `pilake rebuild {target.table}`.",
        )
    if not target.report.written and schema.equals(stored.schema):
        return Outcome()
    return Outcome(target.replacing(schema, "_changed", key, in_key_order("FROM _changed", key, schema)))
