"""What runs in other processes have left in the lake about themselves."""

import json

from pilake.lake.report import CheckResult, Report
from pilake.lake.store import open_store
from pilake.lake.summaries import summary_key
from pilake.pipeline.steps import ExportStep, Step
from pilake.stored import from_stored
from pilake.workspace import Workspace


class LastRuns:
    def __init__(self, workspace: Workspace) -> None:
        self._store = open_store(workspace)

    def of(self, step: Step | ExportStep) -> tuple[Report, str | None]:
        """The report of a step's last run, and its error if it failed."""
        key = summary_key(f"exports/{step.name}") if isinstance(step, ExportStep) else summary_key(step.outputs[0])
        summary = json.loads(self._store.get(key) or b"{}")
        figures = summary.get("run", {"table": step.table})
        checks = [from_stored(CheckResult, check) for check in figures.get("checks", [])]
        return from_stored(Report, {**figures, "checks": checks}), summary.get("error")
