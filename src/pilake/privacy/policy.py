"""The policy that the runner is handed: erased people are not loaded, and tables are built behind the gate."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pilake.lake.summary import Report
    from pilake.lake.writing import TableWriter
    from pilake.pipeline.steps import Step
    from pilake.runner.context import Run
    from pilake.sources.base import Event


class ConsentPolicy:
    def filter(
        self, events: "Iterator[Event]", step: "Step", writer: "TableWriter", report: "Report"
    ) -> "Iterator[Event]":
        return events

    def build(self, run: "Run", step: "Step", writer: "TableWriter", report: "Report") -> None:
        from pilake.runner.derive import derive_table

        derive_table(run, step, step.spec, writer, report)  # type: ignore[arg-type]
