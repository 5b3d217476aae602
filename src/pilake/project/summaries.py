"""What runs in other processes have left in the lake about themselves."""

import json

from pilake.lake.report import CheckResult, Report
from pilake.lake.store import open_store
from pilake.lake.summaries import summary_key
from pilake.pipeline.steps import Step
from pilake.stored import from_stored
from pilake.workspace import Workspace


class LastRuns:
    def __init__(self, workspace: Workspace) -> None:
        self._store = open_store(workspace)

    def of(self, step: Step) -> tuple[Report, str | None]:
        """The report of a step's last run, and its error if it failed."""
        summary = json.loads(self._store.get(summary_key(step.outputs[0])) or b"{}")
        figures = summary.get("run", {"table": step.table})
        checks = [from_stored(CheckResult, check) for check in figures.get("checks", [])]
        return from_stored(Report, {**figures, "checks": checks}), summary.get("error")
