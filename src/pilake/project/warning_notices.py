"""Tells people of a table's warnings when they first appear. Its summary remembers what each channel was told."""

import re
from typing import Any

from pilake.errors import PilakeError
from pilake.exports.summaries import export_summary, update_export_summary
from pilake.lake.report import MAX_WARNINGS, Report, log
from pilake.lake.store import open_store
from pilake.lake.summaries import read_summary, update_summary
from pilake.pipeline.context import short_digest
from pilake.pipeline.steps import ExportStep, Step
from pilake.project.channels import channels_of, send
from pilake.runner.context import Run
from pilake.runner.skipping import AT_LAST_BUILD

_NAME = r"(?<!\w)'[^']*'(?!\w)|`[^`]*`|\b(?:bronze|silver|gold)\.\w+|^check .* failed"
_UNIT = r"s|seconds?|min|minutes?|h|hours?|d|days?|weeks?|[KMGT]i?B|B"
_FIGURE = rf"(?<![^\W_])\d(?:[\d.,:T]*\d)?(?: ?(?:{_UNIT})\b)?"


def identity(warning: str) -> str:
    """It is the same for two warnings that differ only in counts, sizes, ages or dates. A name's digits do count."""
    text = re.sub(f"({_NAME})|{_FIGURE}", lambda found: found[1] or "#", warning.removeprefix(AT_LAST_BUILD))
    return short_digest([re.sub(r"(# [a-z]+?)s\b", r"\1", text)])


def notify_of_warnings(run: Run, step: Step | ExportStep, report: Report, *, finished: bool) -> None:
    """A run that failed or was skipped has not seen all that there is to warn of, so it ends no warning."""
    notify = run.plan.pipeline(step.pipeline).notify
    if not channels_of(notify):
        return
    try:
        store = open_store(run.workspace)
        summary = read_summary(store, step.outputs[0]) if isinstance(step, Step) else export_summary(store, step.name)
        earlier = summary.get("notices", {})
        ends_others = finished and not report.skipped
        notices = {
            name: _tell(run, step, name, earlier.get(name, {}), report, ends_others) for name in channels_of(notify)
        }
        if notices != earlier and isinstance(step, Step):
            update_summary(store, step.outputs[0], notices=notices)
        elif notices != earlier:
            update_export_summary(store, step.name, {"notices": notices})
    except (PilakeError, OSError) as error:  # A notice is never worth a failed run.
        log.error("The warnings that were reported could not be recorded. %s", error)


def _tell(
    run: Run, step: Step | ExportStep, channel: str, earlier: dict[str, Any], report: Report, ends_others: bool
) -> dict[str, list[str]]:
    """Gives the identities of the warnings that now stand, and the text of any that could not be sent."""
    known = set(earlier.get("known", []))
    owed = {identity(warning) for warning in earlier.get("unsent", [])}
    current = {identity(warning) for warning in report.warnings}
    # An unsent warning goes in its newest wording, and goes even if it no longer stands.
    unsent = [warning for warning in earlier.get("unsent", []) if identity(warning) not in current]
    unsent += [warning for warning in report.warnings if identity(warning) not in known - owed]
    if unsent:
        run_id = run.id.removeprefix(f"{step.pipeline}/")
        subject = f"Pilake: {step.table} of {step.pipeline} has {'a warning' if len(unsent) == 1 else 'warnings'}"
        fields = {"pipeline": step.pipeline, "task": step.table, "run": run_id, "warnings": unsent}
        notify = run.plan.pipeline(step.pipeline).notify
        try:
            send(run.workspace, notify, channel, subject, "\n".join([f"Run: {run_id}", *unsent]), **fields)
            unsent = []
        except PilakeError as error:
            log.error("The warnings could not be reported, and the next run tries again. %s", error)
    return {"known": sorted(current if ends_others else current | known), "unsent": unsent[-MAX_WARNINGS:]}
