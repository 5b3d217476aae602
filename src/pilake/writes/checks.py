"""Data checks. They run before the commit, so a table never holds a row that failed."""

from pilake.errors import DataError
from pilake.lake.commits import Change
from pilake.lake.quoting import identifier, listed, literal, qualified
from pilake.lake.report import CheckResult
from pilake.lake.types import widened
from pilake.pipeline.checks import Check
from pilake.pipeline.names import stored_column
from pilake.writes.target import Target, same


def check_rows(target: Target, result: str, *, in_files: bool = False) -> tuple[str, dict[str, Change]]:
    """Check a result. Gives the relation of the rows to write, and the change to the rejects table.

    A result that is a view of files is held only if it has rows to reject. Until then, only the columns that the
    checks name are read.
    """
    checks = [check for check in target.spec.checks if not check.row_count]
    if not checks:
        return result, {}
    session = target.session
    names = session.schema(result).names
    flags = [f"_failed_{number}" for number in range(len(checks))]
    tests = [f"{_failure(target, check, result, names)} AS {flag}" for check, flag in zip(checks, flags, strict=True)]
    flagged = f"SELECT *, {', '.join(tests)} FROM {result} checked"
    counting = f"SELECT {', '.join(f'count(*) FILTER ({flag})' for flag in flags)} FROM"
    rejecting = {flag: check for flag, check in zip(flags, checks, strict=True) if check.on_fail == "reject"}
    with session.explained(f"A check of {target.table}"):
        counts = session.row(f"{counting} ({flagged})") if in_files else ()
        held = not in_files or any(count for flag, count in zip(flags, counts, strict=True) if flag in rejecting)
        if held:
            session.keep("_checked", flagged)
            session.run(f"DROP {'VIEW' if in_files else 'TABLE'} {result}")
            counts = session.row(f"{counting} _checked")
    _judge(target, list(zip(checks, counts, strict=True)))

    kept = listed(name for name in names if name != "_reason")
    if held:
        rejected = " OR ".join(rejecting) or "false"
        reasons = ", ".join(f"CASE WHEN {flag} THEN {literal(check.label)} END" for flag, check in rejecting.items())
        session.define("_accepted", f"SELECT {listed(names)} FROM _checked WHERE NOT ({rejected})")
        rejects = f"SELECT {kept}, concat_ws('; ', {reasons}) AS _reason FROM _checked WHERE {rejected}"
    else:
        session.define("_accepted", f"FROM {result}")
        rejects = f"SELECT {kept}, '' AS _reason FROM {result} LIMIT 0"
    if not rejecting:
        return "_accepted", {}
    session.define("_rejected", rejects)
    target.not_deleted.append("SELECT * FROM _rejected")
    return "_accepted", _rejects_change(target)


def check_row_count(target: Target, change: Change | None) -> None:
    rows = target.rows_after(change)
    results = []
    for check in target.spec.checks:
        if bounds := check.row_count:
            results.append((check, int(rows < bounds.min or (bounds.max is not None and rows > bounds.max))))
    _judge(target, results, f"the table would have {rows} row(s)")


def _judge(target: Target, results: list[tuple[Check, int]], detail: str = "") -> None:
    failures = []
    for check, count in results:
        target.report.checks.append(CheckResult(check.label, check.on_fail, count))
        message = f"check {check.label} failed: {detail or f'{count} row(s)'}"
        if count and check.on_fail == "warn":
            target.report.warn(message)
        elif count and check.on_fail == "fail":
            failures.append(message)
    if failures:
        raise DataError(
            f"{target.table}: {'; '.join(failures)}. Nothing was written.",
            "Correct the data, or set the check's on_fail to reject or warn.",
        )


def _failure(target: Target, check: Check, result: str, names: list[str]) -> str:
    """SQL that is true, and never NULL, for a row of the result that fails. The row's alias is `checked`."""
    if check.condition:
        return f"NOT coalesce(({check.condition}\n), false)"
    if check.not_null:
        return " OR ".join(f"{identifier(name)} IS NULL" for name in target.columns(check.not_null, names, "not_null"))
    if check.unique:
        return _repeats(target, result, target.columns(check.unique, names, "unique"), names)
    return missing_reference(target, check, names, "checked")


def missing_reference(target: Target, check: Check, names: list[str], row: str) -> str:
    """SQL that is true if the other table lacks the value of the row with that alias."""
    column = f"{row}.{identifier(target.columns([str(check.column)], names, 'column')[0])}"
    theirs = identifier(stored_column(str(check.references).rpartition(".")[2]))
    found = f"EXISTS (FROM {qualified(str(check.referenced_table))} other WHERE other.{theirs} = {column})"
    return f"{column} IS NOT NULL AND NOT {found}"


def _repeats(target: Target, result: str, columns: list[str], names: list[str]) -> str:
    test = f"count(*) OVER (PARTITION BY {listed(columns)}) > 1"
    stored = target.stored()
    mode = target.spec.write_mode
    if stored and mode.keeps_rows and not mode.versioned and set(columns) <= set(stored.schema.names):
        others = target.rows(stored.schema)
        if key := target.columns(target.spec.key or target.spec.by, names, "key"):
            # The rows that this load replaces do not count.
            others = f"(FROM {others} t ANTI JOIN {result} r ON {same('t', 'r', key)})"
        test += f" OR EXISTS (FROM {others} other WHERE {same('other', 'checked', columns)})"
    return f"({test}) AND " + " AND ".join(f"{identifier(name)} IS NOT NULL" for name in columns)


def _rejects_change(target: Target) -> dict[str, Change]:
    """Rejects are added where each run sees only new rows. Otherwise the table holds those of the newest run."""
    session, table = target.session, f"{target.table}_rejects"
    count = target.report.rejected = session.count("_rejected")
    stored, incoming = target.stored(table), session.schema("_rejected")
    if stored and (target.partial or target.spec.write_mode.accumulates):
        schema = target.schema_with(incoming, table)
        return (
            {table: Change(schema=schema, add=target.files_of(schema, "FROM _rejected", table=table))} if count else {}
        )
    schema = widened(None, incoming)
    alike = stored and stored.rows == count and stored.schema.equals(schema)
    if alike and not session.count(f"(FROM _rejected EXCEPT ALL FROM {target.rows(schema, table)})"):
        return {}
    return {table: Change(schema=schema, add=target.files_of(schema, "FROM _rejected", table=table), overwrite=True)}
