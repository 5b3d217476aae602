"""What a person or a scheduler asks of one run."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime

from pilake.engines.spark.engine import SparkRunner
from pilake.errors import ConfigError
from pilake.pipeline.plan import Plan
from pilake.privacy.policy import ConsentPolicy
from pilake.runner.context import Run
from pilake.workspace import Workspace

Date = date | datetime
_YEARS = range(1900, 2200)


@dataclass(frozen=True, kw_only=True)
class Request:
    date: Date | None = None  # The logical date, which is now if it is left out.
    interval: tuple[datetime, datetime] | None = None  # A DAG with data intervals of its own gives one.
    catching_up: bool = False  # The run is one of a backfill, or may be making up a missed tick.
    params: Mapping[str, object] = field(default_factory=dict)
    tables: Iterable[str] | None = None
    rebuild: bool = False
    where: str | None = None
    force: bool = False
    allow_deletes: bool = False
    warnings: tuple[str, ...] = ()  # What was asked for and is not understood.

    def for_each(self, plan: Plan, pipelines: Iterable[str]) -> "dict[str, Request]":
        """Each pipeline gets the parameters that it declares. One that none declares stays, and so is refused."""
        declared = {name: plan.pipeline(name).params for name in pipelines}
        known = {key for params in declared.values() for key in params}
        return {
            name: replace(self, params={key: v for key, v in self.params.items() if key in own or key not in known})
            for name, own in declared.items()
        }

    def as_run(self, workspace: Workspace, plan: Plan, name: str, run_id: str, spark: SparkRunner) -> Run:
        pipeline = plan.pipeline(name)
        moment = pipeline.timetable.logical_date(self.date) if self.date else None
        context = pipeline.context(moment, self.params)
        if self.interval:
            start, end = map(pipeline.timetable.local, self.interval)
            context = replace(context, data_interval_start=start, data_interval_end=end)
        return Run(
            workspace=workspace,
            plan=plan,
            id=run_id,
            policy=ConsentPolicy(),
            spark=spark,
            context=context,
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
