"""The date and the parameters of one run, which fill a pipeline's templates."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

from pilake.pipeline.model import Pipeline
from pilake.pipeline.params import Value, values_of


@dataclass(frozen=True, kw_only=True)
class TemplateContext:
    """The names are Airflow's, and the moments are in the pipeline's time zone."""

    logical_date: datetime
    data_interval_start: datetime
    data_interval_end: datetime
    params: Mapping[str, Value] = field(default_factory=dict)

    @classmethod
    def of(cls, pipeline: Pipeline, moment: datetime | None = None, params: Mapping[str, object] | None = None) -> Self:
        """The present time and the parameters' defaults stand for what is left out."""
        logical_date = pipeline.timetable.local(moment or datetime.now(UTC)).replace(microsecond=0)
        start, end = pipeline.timetable.interval(logical_date)
        values = values_of(pipeline.params, params or {})
        return cls(logical_date=logical_date, data_interval_start=start, data_interval_end=end, params=values)

    @property
    def ds(self) -> str:
        return self.logical_date.date().isoformat()

    @property
    def ds_nodash(self) -> str:
        return self.ds.replace("-", "")

    @property
    def ts(self) -> str:
        return self.logical_date.isoformat()

    def as_json(self) -> dict[str, Any]:
        """What a job's `run` is made from, in the job's own process."""
        moments = ("logical_date", "data_interval_start", "data_interval_end")
        return {
            **{name: getattr(self, name) for name in ("ds", "ds_nodash", "ts")},
            **{name: getattr(self, name).isoformat() for name in moments},
            "params": dict(self.params),
        }
