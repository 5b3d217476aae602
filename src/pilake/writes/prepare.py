"""The order in which a result is checked and written, which is the same for every write mode."""

import importlib
from dataclasses import replace

from pilake.errors import ConfigError
from pilake.lake.staged import StagedResult
from pilake.writes.checks import check_row_count, check_rows
from pilake.writes.matching import prepare_matching
from pilake.writes.result import define_result
from pilake.writes.target import Outcome, Target
from pilake.writes.waiting import waiting_rejects, with_waiting_rows
from pilake.writes.widening import widened_for


def prepare(target: Target, sql: str) -> Outcome:
    """Check a result and write its data files. Nothing is committed."""
    if target.where:
        return prepare_matching(target, sql, prepare)
    mode, report, stored = target.spec.write_mode, target.report, target.stored()
    if stored and stored.state.history and not mode.versioned:
        raise ConfigError(
            f"{target.table} is a history table, and `write: {mode.name}` would destroy its versions.",
            f"Put `write: history` back, or start the table again with `pilake rebuild {target.table}`.",
        )
    if mode.keyed:
        target.session.run("SET preserve_insertion_order = false")
    stored_rejects = waiting_rejects(target)
    # A job's files can be read as often as the checks need, so their rows are not held.
    staged = sql.files if isinstance(sql, StagedResult) and mode.streams and not stored_rejects else ()
    streams = mode.streams and (bool(staged) or all(check.row_count for check in target.spec.checks))
    result = define_result(target.session, sql, streams=streams)
    waiting = with_waiting_rows(target, result, stored_rejects) if stored_rejects else None
    widened = widened_for(waiting or target, result)
    target = widened or waiting or target
    if not streams:
        report.read = target.session.count(result)
    accepted, rejects = check_rows(target, result, in_files=bool(staged))
    if not report.rejected:
        target = replace(target, staged=staged)
    outcome: Outcome = importlib.import_module(f"pilake.writes.{mode.name}").write(target, accepted)
    if streams:
        report.read = report.written + report.rejected
    check_row_count(target, outcome.change)
    outcome.sides.update(rejects)
    for view in filter(None, (widened, waiting)):
        outcome = view.completed(outcome)
    return outcome
