"""Gives a second try to rows that a `references` check rejected, once the other table has their value.

A table that computes its whole result each time tries them again by itself. This is for one that reads each row once.
"""

from pilake.lake.quoting import identifier, listed, literal
from pilake.lake.snapshot import Snapshot
from pilake.pipeline.checks import Check
from pilake.writes.checks import missing_reference
from pilake.writes.retraction import Retracted, Retraction
from pilake.writes.target import Target, same


def waiting_rejects(target: Target) -> Snapshot | None:
    """The table's rejects, if some of them may be waiting for another table."""
    if not (_checks(target) and (target.partial or target.spec.write_mode.accumulates)):
        return None
    rejects = target.stored(f"{target.table}_rejects")
    return rejects if rejects and rejects.rows else None


def warn_of_late_rows(target: Target) -> None:
    """For a table whose code gives one date's rows. A later date's run computes none of them, so it tries none."""
    mode, labels = target.spec.write_mode, {check.label for check in _checks(target)}
    count = sum(result.failed for result in target.report.checks if result.name in labels)
    if count and mode.keeps_rows and not mode.accumulates:
        target.report.warn(
            f"`references` has rejected {count:,} row(s), and the runs of other dates do not try them again. "
            "Run this date again once the other table has their values, or make this table incremental."
        )


def _checks(target: Target) -> list[Check]:
    return [check for check in target.spec.checks if check.references and check.on_fail == "reject"]


def with_waiting_rows(target: Target, result: str, rejects: Snapshot) -> Retracted | None:
    """Move the rejects that can now pass into the result, which is a table. Gives the target without them."""
    spec, session, checks = target.spec, target.session, _checks(target)
    given = session.schema(result).names
    names = [name for name in given if name in rejects.schema.names and name != "_reason"]
    key = target.columns([*spec.key, *spec.by, *filter(None, [spec.as_of])], given, "key")
    if not {*key, *target.columns([str(check.column) for check in checks], given, "column")} <= {*names}:
        return None
    waits = " OR ".join(f"contains('; ' || _reason || '; ', {literal(f'; {check.label}; ')})" for check in checks)
    missing = " OR ".join(f"({missing_reference(target, check, names, 't')})" for check in checks)
    # A newer row of its key, rejected or not, takes a waiting row's place.
    outdated = f"EXISTS (FROM {result} r WHERE {same('r', 't', key)})" if key else "false"
    rows = session.scan(rejects, rejects.files, rejects.schema, numbered=True)
    newest = f"QUALIFY _file = max(_file) OVER (PARTITION BY {listed(key)})" if key else ""
    ready = f"SELECT * FROM (SELECT * FROM ({rows}) t WHERE {waits} {newest}) t WHERE NOT ({missing} OR {outdated})"
    count = session.keep("_ready", f"SELECT {listed(names)} FROM ({ready})")
    if count and target.look_up_again:
        target.look_up_again(target, "_ready")
    retracted = Retraction(f"({waits}) AND (NOT ({missing}) OR {outdated})", rejects.schema.names).apply(
        target, only_rejects=True
    )
    if count and (stored := target.stored()) and spec.by:  # They join their group's stored rows, and replace none.
        kept = listed(name for name in given if name in stored.schema.names)
        group = f"SELECT {kept} FROM {target.rows(stored.schema)} t SEMI JOIN _ready USING ({listed(key)})"
        session.run(f"INSERT INTO {identifier(result)} BY NAME {group}")
    if count:
        session.run(f"INSERT INTO {identifier(result)} BY NAME FROM _ready")
        target.report.count("rejects tried again", count)
    return retracted
