"""`pilake rebuild --where`: which tables allow it, and the order of its builds."""

from dataclasses import replace

from sqlglot import exp

from pilake.errors import ConfigError, ConflictError
from pilake.lake.report import Report
from pilake.lake.snapshot import Snapshot
from pilake.lake.traits import is_still_personal
from pilake.lake.writing import TableWriter
from pilake.pipeline.plan import Plan
from pilake.pipeline.references import BadSqlError, parse_query
from pilake.pipeline.steps import DerivedStep, Step
from pilake.runner.context import Run
from pilake.runner.inputs import Inputs
from pilake.runner.repeats import shaping_steps

_NOT_OF_ONE_ROW = (exp.Query, exp.Table, exp.Rand, exp.Uuid, exp.Window, exp.AggFunc, exp.Star, exp.Columns)


def require_partial_rebuild(plan: Plan, step: Step, stored: Snapshot | None, condition: str) -> DerivedStep:
    whole = f"`pilake rebuild {step.table}` builds all of it again."
    if not isinstance(step, DerivedStep):
        raise ConfigError(
            f"{step.table} holds what its source gave, and a source cannot be asked for the rows that match.",
            f"Use --where on a table that is made from it. {whole}",
        )
    if step.spec.write_mode.versioned or (stored and stored.state.history):
        raise ConfigError(f"{step.table} is a history table, whose versions cannot be built again in part.", whole)
    if any(one.dated for one in shaping_steps(plan, step)):
        raise ConfigError(
            f"{step.table} depends on the run's date, so one build does not give the rows of the other dates.",
            f"Run those dates again with `pilake run {step.pipeline} --from DATE --to DATE`.",
        )
    if stored is None:
        raise ConfigError(f"{step.table} has not been built yet.", f"Run `pilake run {step.table}`.")
    if is_still_personal(plan, stored):
        raise ConfigError(
            f"The stored rows of {step.table} were made from personal data, and its code no longer is.", whole
        )
    _require_condition(condition)
    return step


def rebuild_matching(run: Run, step: Step, writer: TableWriter, report: Report) -> None:
    """An incremental table first reads its new loads as a run would, so the rebuild covers only what it has read."""
    step = require_partial_rebuild(run.plan, step, writer.base, run.where or "")
    if step.incremental:
        first = Report(step.table, personal=report.personal)
        run.policy.build(replace(run, where=None, id=f"{run.id}_new_loads"), step, writer, first)
        report.changed, report.warnings = first.changed, list(dict.fromkeys([*report.warnings, *first.warnings]))
        if first.read:
            report.count("rows of new loads", first.read)
    run.policy.build(run, step, writer, report)


def whole_inputs(step: DerivedStep, inputs: Inputs) -> Inputs:
    if inputs.has_work:
        raise ConflictError(f"A new load came in while {step.table} was being rebuilt.", "Try again.")
    return replace(inputs.from_the_start(), watermarks=dict.fromkeys(inputs.watermarks, 0))


def _require_condition(condition: str) -> None:
    """It is applied to the stored rows and to the result, and must say the same of a row each time."""
    advice = "Write one SQL expression over the table's own columns, such as \"day >= '2026-11-01'\"."
    try:
        query = parse_query(f"SELECT ({condition}\n)")
    except BadSqlError as error:
        raise ConfigError(f"--where: {error}.", advice) from None
    (whole, *others) = query.selects if isinstance(query, exp.Select) else [None]
    if others or not isinstance(whole, exp.Paren) or whole.find(*_NOT_OF_ONE_ROW) or query.find(exp.From, exp.Where):
        raise ConfigError("--where cannot read other rows or tables, or use chance.", advice)
