"""What one run of a pipeline is given, and the policy that it runs under."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from pilake.engines.base import Engine
from pilake.engines.spark.engine import SparkRunner
from pilake.engines.sql import SqlEngine
from pilake.pipeline.context import TemplateContext
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import DerivedStep, SourceStep, Step
from pilake.pipeline.templates.steps import S, filled
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.lake.catalog import Lake
    from pilake.lake.report import Report
    from pilake.lake.writing import TableWriter
    from pilake.runner.inputs import Inputs
    from pilake.sources.base import Event


class Policy(Protocol):
    """The runner's only view of privacy. The runner is handed a policy, and imports none."""

    def filter(
        self, events: "Iterator[Event]", step: "SourceStep", writer: "TableWriter", report: "Report"
    ) -> "Iterator[Event]":
        """A source's events, without what may not be stored."""

    def build(self, run: "Run", step: "DerivedStep", writer: "TableWriter", report: "Report") -> None:
        """Execute a `pilake.runner.derive.Build` of the table, wrapped in whatever the policy requires."""

    def stamp(self, run: "Run", step: "DerivedStep", lake: "Lake", inputs: "Inputs") -> object:
        """All of the policy that a build would depend on now, as JSON. It raises where a build would be refused."""


@dataclass(frozen=True, kw_only=True)
class Run:
    workspace: Workspace
    plan: Plan
    id: str  # the same when a run is tried again, so that an append is not repeated
    policy: Policy
    spark: SparkRunner = field(default_factory=SparkRunner)
    context: TemplateContext | None = None  # An erasure builds tables outside any pipeline's run, and has none.
    catching_up: bool = False  # The run is one of a backfill, or may be making up a missed tick.
    rebuild: bool = False
    where: str | None = None  # A condition that limits a rebuild to some rows.
    force: bool = False  # Tables that would be skipped are built.
    allow_deletes: bool = False

    def context_of(self, step: Step) -> TemplateContext:
        return self.context or step.file.pipeline.context()

    def filled(self, step: S) -> S:
        """The step with this run's date and parameters in its SQL and settings."""
        return filled(step, self.context_of(step), self.workspace)

    def engine(self, name: str) -> Engine:
        if name == "python":  # It imports Arrow, which a run that only looks at its plan does without.
            from pilake.engines.python.engine import PythonEngine

            return PythonEngine()
        engines: dict[str, Engine] = {"sql": SqlEngine(), "spark": self.spark}
        return engines[name]
