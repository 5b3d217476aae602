"""What runs in other processes have left in the lake about themselves."""

from pilake.exports.summaries import export_summary
from pilake.lake.report import CheckResult, Report
from pilake.lake.store import open_store
from pilake.lake.summaries import read_summary
from pilake.pipeline.steps import ExportStep, Step
from pilake.stored import from_stored
from pilake.workspace import Workspace


class LastRuns:
    def __init__(self, workspace: Workspace) -> None:
        self._store = open_store(workspace)

    def of(self, step: Step | ExportStep) -> tuple[Report, str | None]:
        """The report of a step's last run, and its error if it failed."""
        store = self._store
        summary = read_summary(store, step.outputs[0]) if isinstance(step, Step) else export_summary(store, step.name)
        figures = summary.get("run", {"table": step.table})
        checks = [from_stored(CheckResult, check) for check in figures.get("checks", [])]
        return from_stored(Report, {**figures, "checks": checks}), summary.get("error")
