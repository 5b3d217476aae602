"""What a step leaves in the summaries of its tables: figures, descriptions, and a few rows where they may be shown."""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa

from pilake.errors import PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.commits import describe
from pilake.lake.descriptions import Descriptions
from pilake.lake.layout import commit_key
from pilake.lake.locks import hold_lock
from pilake.lake.report import Report, log
from pilake.lake.selection import selection_of
from pilake.lake.snapshot import Snapshot
from pilake.lake.summaries import (
    read_summary,
    remove_hidden_previews,
    run_facts,
    table_facts,
    update_summary,
    write_facts,
)
from pilake.lake.workers import leave_worker_summary
from pilake.pipeline.details import Details, details_of, without_values
from pilake.pipeline.names import stored_column
from pilake.pipeline.plan import Plan
from pilake.pipeline.problems import suggestion
from pilake.pipeline.steps import DerivedStep, Step, stored_name
from pilake.runner.freshness import check_freshness


def summarise(plan: Plan, step: Step, lake: Lake, report: Report, error: str | None) -> None:
    """A table that is as its summary has it costs no read of a row."""
    table, details = step.outputs[0], details_of(lake.workspace, plan, step)
    earlier = read_summary(lake.store, table)
    before = earlier.get("details") or {}
    hides_more = (details.private and not before.get("private")) or (details.no_rows and not before.get("no_rows"))
    if before and hides_more:
        remove_hidden_previews(lake.store, plan, lake.workspace.settings)  # Those of other pipelines' tables go too.
    described = bool(earlier.get("described")) and before == asdict(details)
    freshness = earlier.get("freshness") if error else check_freshness(step, lake, report)
    main = None if error else lake.stored(table)
    # A run that changed nothing still makes up for one that was killed between its commit and its summary.
    if main and described and not report.changed and main.version == earlier.get("version"):
        main = None
    own: dict[str, Any] = {"details": asdict(details), "described": described}
    if main:
        described = False
        with suppress(PilakeError):  # If this fails, the next run tries again.
            main, described = _with_descriptions(lake, main, step, before), True
        own |= {**_contents(lake, main, main, details), "described": described}
        if report.changed and report.table == step.table:
            own["write"] = write_facts(report, main)
    if not error and (not step.part_of or details.column_descriptions != _inherited(plan, step)):
        _warn_of_unknown_columns(details, own.get("columns") or earlier.get("columns", []), report)
    facts = {
        "step": step.table,
        "pipeline": step.pipeline,
        "inputs": sorted(set(map(stored_name, step.inputs))),
        **run_facts(report, error, earlier),
    }
    if details.private and isinstance(step, DerivedStep):
        # A check with no name goes by its condition, which may single somebody out.
        conditions = [check.label for check in step.spec.checks if check.condition and not check.name]
        facts = _replaced(facts, {condition: without_values(condition) for condition in conditions})
    if main:
        _summarise_sides(lake, step, main, details, facts)
    update_summary(lake.store, table, freshness=freshness, **facts, **own)
    leave_worker_summary(lake.workspace)


def renew_previews(lake: Lake, plan: Plan, tables: list[str]) -> None:
    """For tables that were changed outside a run, as by `restore` or upkeep."""
    for table in tables:
        step = plan.owners.get(table)
        summary = read_summary(lake.store, table) if step else {}
        if step and table == step.outputs[0] and summary and not summary.get("described"):
            with suppress(PilakeError, OSError):
                if main := lake.stored(table):
                    details = details_of(lake.workspace, plan, step)
                    _summarise_sides(lake, step, main, details, {"step": step.table})
                    update_summary(lake.store, table, details=asdict(details), **_contents(lake, main, main, details))


def descriptions_of(step: Step) -> Descriptions:
    """Those of the first table that a step writes."""
    spec = next((part.spec for part in step.parts if part.outputs[0] == step.outputs[0]), step.spec)
    return Descriptions(spec.description, spec.column_descriptions)


def _replaced(value: Any, texts: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {name: _replaced(item, texts) for name, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, texts) for item in value]
    for old, new in texts.items() if isinstance(value, str) else ():
        value = value.replace(old, new)
    return value


def _summarise_sides(lake: Lake, step: Step, main: Snapshot, details: Details, facts: dict[str, Any]) -> None:
    bare = asdict(replace(details, description="", column_descriptions={}, sql=""))
    for table in step.outputs[1:]:
        if side := lake.side(table, main):
            update_summary(lake.store, table, details=bare, **facts, **_contents(lake, side, main, details))


def _contents(lake: Lake, table: Snapshot, main: Snapshot, details: Details) -> dict[str, Any]:
    """A table's figures and its preview. One that cannot be read for a preview still gets its figures."""
    from pilake.lake import previews  # A skipped table does not wait for the import of Parquet's reader.

    facts = {**table_facts(table), "shown": None, "preview": None}
    selection, is_bronze = selection_of(table.name, table, main), table.name.startswith("bronze.")
    # Rows that were made from personal data outlast a change of the code, until they are built again.
    with_rows = not (details.no_rows or main.state.privacy)
    try:
        if is_bronze:
            facts["shown"] = previews.shown_rows(lake, selection)
        if not table.name.endswith("_rejects"):
            preview = previews.first_rows(lake, selection) if with_rows else {}
        elif is_bronze and details.private:  # Elsewhere a reason is the name of a check, and comes from no row.
            preview = {}
        else:
            preview = previews.reasons(lake, selection, with_rows=with_rows)
        if "reasons" in preview and details.private:
            preview["reasons"] = [[without_values(reason) or "…", count] for reason, count in preview["reasons"]]
        # The table's lock has been released, so an erasure may have taken some of these rows out meanwhile.
        if preview and not (with_rows and lake.store.get(commit_key(table.name, table.version + 1))):
            facts["preview"] = {**preview, "lineage": details.lineage}
    except (PilakeError, OSError, pa.ArrowException) as error:
        log.info("%s has no preview this time (%s).", table.name, type(error).__name__)
    return facts


def _with_descriptions(lake: Lake, main: Snapshot, step: Step, before: dict[str, Any]) -> Snapshot:
    """A write carries the descriptions where Delta allows it. Any that are left take commits of their own."""
    wanted = descriptions_of(step)
    earlier = Descriptions(before.get("description", ""), before.get("column_descriptions", {}))
    if not wanted.missing_from(main, earlier):
        return main
    with hold_lock(lake.store, main.name):
        latest = lake.require(main.name)
        return describe(lake, latest, wanted.missing_from(latest, earlier))


def _inherited(plan: Plan, part: Step) -> dict[str, str]:
    """A source's own descriptions are offered to all its streams, and need not fit each."""
    return plan.steps[part.task].spec.column_descriptions


def _warn_of_unknown_columns(details: Details, columns: list[dict[str, str]], report: Report) -> None:
    names, originals = [column["name"] for column in columns], {column.get("original") for column in columns}
    for name in details.column_descriptions if columns else ():
        if stored_column(name) not in names and name not in originals:
            advice = suggestion(name, names, "Remove it, or correct the name.")
            report.warn(f"`column_descriptions` names {name}, which the table does not have. {advice}")
