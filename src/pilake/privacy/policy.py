"""The policy that the runner is handed: erased people are not loaded, and tables are built behind the gate.

A lake with no personal data pays nothing for it, since the heavy modules are imported only where they apply.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pilake.errors import PilakeError
from pilake.pipeline.purposes import datasets_of

if TYPE_CHECKING:
    from pilake.lake.catalog import Lake
    from pilake.lake.report import Report
    from pilake.lake.writing import TableWriter
    from pilake.pipeline.steps import DerivedStep, SourceStep
    from pilake.runner.context import Run
    from pilake.runner.inputs import Inputs
    from pilake.sources.base import Event


class ConsentPolicy:
    def filter(
        self, events: "Iterator[Event]", step: "SourceStep", writer: "TableWriter", report: "Report"
    ) -> "Iterator[Event]":
        if not writer.lake.names(("registry",)):
            return events
        from pilake.privacy.registry import Registry
        from pilake.privacy.screen import screen_for

        try:
            registry = Registry(writer.lake)
        except PilakeError as error:
            if step.spec.personal or error.retryable:
                raise
            report.warn(error.message)
            return events
        screen = screen_for(registry, step, report, writer.scratch)
        return screen.filter(events) if screen else events

    def build(self, run: "Run", step: "DerivedStep", writer: "TableWriter", report: "Report") -> None:
        if datasets_of(run.plan, step.table):
            from pilake.privacy.gated_build import GatedBuild

            GatedBuild(run, step, writer, report).execute()
        else:
            from pilake.privacy.confined_build import ConfinedBuild

            ConfinedBuild(run, step, writer, report).execute()

    def stamp(self, run: "Run", step: "DerivedStep", lake: "Lake", inputs: "Inputs") -> object:
        if datasets_of(run.plan, step.table):
            from pilake.privacy.registry import Registry
            from pilake.privacy.stamps import gate_stamp

            return gate_stamp(Registry(lake), run.plan, step, inputs)
        from pilake.privacy.calls import key_fingerprint

        return key_fingerprint(lake, "\n".join([step.code.whole_text(), *step.conditions()]))
