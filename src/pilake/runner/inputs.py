"""What a silver or gold step reads, and how far an incremental one has got."""

from dataclasses import dataclass, replace
from typing import Any

from pilake.errors import PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.contents import contents, digest
from pilake.lake.dated_loads import dated_loads
from pilake.lake.report import Report
from pilake.lake.selection import Selection, select, selection_of
from pilake.lake.snapshot import Snapshot
from pilake.lake.state import State
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import DerivedStep, stored_name
from pilake.runner.earlier_rows import keeps_each_date


@dataclass(frozen=True)
class Inputs:
    selections: dict[str, Selection]  # By the name in SQL, including the tables that only checks read.
    seen: dict[str, dict[str, Any]]  # The progress to save with the result.
    has_work: bool  # Whether an incremental input has a load to read.
    watermarks: dict[str, int]  # For each incremental input, the last load that earlier runs have read.
    referenced: str = ""  # A digest of the tables that its `references` checks read, if they reject rows.

    def columns(self, step: DerivedStep) -> dict[str, list[str]]:
        """The column names of each table that the step's code reads."""
        return {name: self.selections[name].snapshot.schema.names for name in step.inputs}

    def from_the_start(self) -> "Inputs":
        """The same versions, including the loads that earlier runs have read."""
        whole = {
            name: replace(
                selection_of(name, one.snapshot, one.main), deleted_at=one.deleted_at, each_date=one.each_date
            )
            for name, one in self.selections.items()
        }
        return replace(self, selections=whole, has_work=True)


def open_inputs(lake: Lake, plan: Plan, step: DerivedStep, state: State, report: Report) -> Inputs | None:
    """Pin each input at its current version. None means that a source has had nothing to load yet."""
    selections, seen, watermarks = {}, {}, {}
    mains: dict[str, Snapshot] = {}
    has_work = False
    for name in (*step.inputs, *step.lookups):
        whole = select(lake, name)
        if _awaits_data(lake, plan, name, whole):
            report.warn(f"Nothing has been loaded into {name} yet, so this table was not built.")
            return None
        if whole is None:
            owner = plan.owners.get(stored_name(name))  # It has none while its pipeline's file has a mistake.
            advice = f"Run `pilake run {owner.pipeline}` first." if owner else "Run `pilake check`."
            raise PilakeError(f"{step.table} reads {name}, which is not in the lake.", advice)
        main = mains.setdefault(whole.main.name, whole.main)  # one source's tables are read as of one commit
        snapshot = whole.snapshot
        if main.version != whole.main.version:
            snapshot = main if snapshot.name == main.name else lake.side(snapshot.name, main) or snapshot
        after = 0
        if snapshot.name.startswith("bronze."):
            seen[snapshot.name] = {"table": main.id, "load": main.state.load_id, "void": main.state.void}
            # The first load that the table has read tells whether a rebuild would still find them all.
            if (floor := state.seen.get(snapshot.name, {"floor": main.state.floor}).get("floor", 1)) > 1:
                seen[snapshot.name]["floor"] = floor
        if name in step.incremental:
            after = watermarks[name] = _last_seen(step, main, state.seen.get(snapshot.name), report)
            has_work = has_work or main.state.load_id > after
        selections[name] = selection_of(name, snapshot, main, after)
        if _handles_tombstones(step, selections[name]):
            selections[name] = replace(selections[name], deleted_at=None)
    referenced = _referenced(step, selections)
    if referenced != state.referenced and (rejects := lake.stored(f"{step.table}_rejects")):
        has_work = has_work or bool(rejects.rows)  # Some of them may pass now.
    inputs = Inputs(selections, seen, has_work, watermarks, referenced)
    for name in step.incremental:
        if selections[name].key and keeps_each_date(step, inputs.columns(step)):
            selections[name] = replace(selections[name], each_date=True)
    return inputs


def _handles_tombstones(step: DerivedStep, selection: Selection) -> bool:
    """A history table whose `deleted_when` goes by the source's own mark of a deletion is shown the marked rows."""
    if not (step.spec.deleted_when and selection.deleted_at):
        return False
    return selection.deleted_at in "\n".join([step.code.whole_text(), step.spec.deleted_when]).lower()


def _referenced(step: DerivedStep, selections: dict[str, Selection]) -> str:
    tables = {check.referenced_table for check in step.spec.checks if check.on_fail == "reject"}
    found = [contents(one) for name, one in selections.items() if name in tables and name not in step.incremental]
    return digest(found) if found and step.incremental else ""


def warn_of_new_code(step: DerivedStep, state: State, report: Report) -> None:
    if step.incremental and state.logic not in ("", step.code.digest()):
        report.warn(
            f"The code has changed, and applies only to new loads. To redo the rest, run `pilake rebuild {step.table}`."
        )


def warn_of_other_dates(step: DerivedStep, inputs: Inputs, ds: str, report: Report) -> None:
    """An incremental table reads every load that is new to it, and its code is filled for this run's date alone."""
    for name in step.incremental if step.dated else ():
        selection = inputs.selections[name]
        read = selection.after or selection.first_load - 1
        if others := sorted({one.date for one in dated_loads(selection.main.state) if one.load > read} - {ds}):
            report.warn(
                f"Its code uses the date {ds}, and it has also read {len(others):,} other date(s) of {name}, from "
                f"{others[0]} on. Use `_date` in place of the run's date, and run `pilake rebuild {step.table}`."
            )


def _last_seen(step: DerivedStep, source: Snapshot, watermark: dict[str, Any] | None, report: Report) -> int:
    if watermark is None:
        return 0
    recreated = watermark["table"] != source.id
    undone = any(loads[0] <= watermark["load"] for loads in source.state.void if loads not in watermark["void"])
    if recreated or undone:
        message = f"{step.table} holds loads of {source.name} that have since been undone or started over."
        advice = f"Run `pilake rebuild {step.table}`, or restore it to a version before them."
        if step.spec.write_mode.accumulates:
            raise PilakeError(f"{message} Appending would double rows.", advice)
        report.warn(f"{message} {advice}")
    return 0 if recreated else int(watermark["load"])


def _awaits_data(lake: Lake, plan: Plan, name: str, selection: Selection | None) -> bool:
    """Whether a table is, or comes from, a source that has run and has not yet shown any column."""
    if selection:
        return all(column.startswith("_") for column in selection.main.schema.names) and name.startswith("bronze")
    owner = plan.owners.get(stored_name(name))
    return any(_awaits_data(lake, plan, other, select(lake, other)) for other in (owner.inputs if owner else ()))
