"""The order in which a result is checked and written, which is the same for every write mode."""

import importlib

from pilake.errors import ConfigError
from pilake.writes.checks import check_row_count, check_rows
from pilake.writes.result import define_result
from pilake.writes.target import Outcome, Target


def prepare(target: Target, sql: str) -> Outcome:
    """Check a result and write its data files. Nothing is committed."""
    mode, report, stored = target.spec.write_mode, target.report, target.stored()
    if stored and stored.state.history and not mode.versioned:
        raise ConfigError(
            f"{target.table} is a history table, and `write: {mode.name}` would destroy its versions.",
            f"Put `write: history` back, or start the table again with `pilake rebuild {target.table}`.",
        )
    streams = mode.streams and all(check.row_count for check in target.spec.checks)
    if mode.keyed:
        target.session.run("SET preserve_insertion_order = false")
    result = define_result(target.session, sql, streams=streams)
    if not streams:
        report.read = target.session.count(result)
    accepted, rejects = check_rows(target, result)
    outcome: Outcome = importlib.import_module(f"pilake.writes.{mode.name}").write(target, accepted)
    if streams:
        report.read = report.written
    check_row_count(target, outcome.change)
    outcome.sides.update(rejects)
    return outcome
