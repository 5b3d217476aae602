"""The write modes overwrite, append and upsert, and the order in which a result is checked and written."""

from pilake.errors import ConfigError, DataError
from pilake.lake.commits import Change
from pilake.lake.quoting import listed
from pilake.lake.types import widened
from pilake.writes.checks import check_row_count, check_rows
from pilake.writes.history import write_history
from pilake.writes.result import define_result
from pilake.writes.target import Outcome, Target, differs, same


def prepare(target: Target, sql: str) -> Outcome:
    """Check a result and write its data files. Nothing is committed."""
    spec, report, stored = target.spec, target.report, target.stored()
    if stored and stored.state.history and spec.write != "history":
        raise ConfigError(
            f"{target.table} is a history table, and `write: {spec.write}` would destroy its versions.",
            f"Put `write: history` back, or start the table again with `pilake rebuild {target.table}`.",
        )
    streams = spec.write in ("overwrite", "append") and all(check.row_count for check in spec.checks)
    if spec.write in ("upsert", "history"):
        target.session.run("SET preserve_insertion_order = false")
    define_result(target.session, sql, once=streams)
    if not streams:
        report.read = target.session.count("_result")
    rows, rejects = check_rows(target)
    outcome = {"upsert": _upsert, "history": write_history}.get(spec.write, _add)(target, rows)
    if streams:
        report.read = report.written
    check_row_count(target, outcome.change)
    outcome.sides.update(rejects)
    return outcome


def _add(target: Target, rows: str) -> Outcome:
    overwrite = target.spec.write == "overwrite" or target.fresh
    stored = None if overwrite else target.stored()
    batches = target.session.stream(f"FROM {rows}")
    schema = widened(stored.schema if stored else None, batches.schema)
    files = target.writer.write(target.table, schema, batches)
    target.report.written = sum(file.rows for file in files)
    if stored and not files and schema.equals(stored.schema):
        return Outcome()
    return Outcome(Change(schema=schema, add=files, overwrite=overwrite, blind=True))


def _upsert(target: Target, rows: str) -> Outcome:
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
        return Outcome(Change(schema=schema, add=target.files_of(schema, "FROM _load"), overwrite=target.fresh))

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
    return Outcome(target.replacing(schema, "_changed", key, "FROM _changed"))
