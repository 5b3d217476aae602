"""What a person or a scheduler asks of one run."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

from pilake.engines.spark.engine import SparkRunner
from pilake.errors import ConfigError
from pilake.pipeline.context import TemplateContext
from pilake.pipeline.plan import Plan
from pilake.privacy.policy import ConsentPolicy
from pilake.runner.context import Run
from pilake.workspace import Workspace

Date = date | datetime
_YEARS = range(1900, 2200)


@dataclass(frozen=True, kw_only=True)
class Request:
    date: Date | None = None  # The logical date. A run that has none takes the time of its trigger.
    triggered: datetime = field(default_factory=lambda: datetime.now(UTC))
    catching_up: bool = False  # The run is one of a backfill, or may be making up a missed tick.
    params: Mapping[str, object] = field(default_factory=dict)
    tables: Iterable[str] | None = None
    rebuild: bool = False
    where: str | None = None
    force: bool = False
    allow_deletes: bool = False

    def as_run(self, workspace: Workspace, plan: Plan, name: str, run_id: str, spark: SparkRunner) -> Run:
        pipeline = plan.pipeline(name)
        moment = pipeline.timetable.logical_date(self.date or self.triggered)
        return Run(
            workspace=workspace,
            plan=plan,
            id=run_id,
            policy=ConsentPolicy(),
            spark=spark,
            context=TemplateContext.of(pipeline, moment, self.params),
            triggered=self.triggered,
            catching_up=self.catching_up,
            rebuild=self.rebuild,
            where=self.where,
            force=self.force,
            allow_deletes=self.allow_deletes,
        )


def parse_date(given: object) -> Date | None:
    """A day, or a moment. Only ISO's order is taken, since 01/02/2026 could be either of two days."""
    if given is None:
        return None
    with suppress(ValueError):
        text = str(given).strip()
        parsed = date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)
        if parsed.year in _YEARS:
            return parsed
    raise ConfigError(
        f"`{given}` is not a date from {_YEARS[0]} to {_YEARS[-1]}.", "Write it as 2026-11-01 or 2026-11-01T06:00."
    )
