"""A whole pipeline file."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pilake.pipeline.base import Duration, Name, Names, Spec, TimeZone, When, as_list
from pilake.pipeline.context import TemplateContext
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.exports import ExportSpec
from pilake.pipeline.params import RUN_OPTIONS, Params, values_of
from pilake.pipeline.schedules import Schedule, Timetable
from pilake.pipeline.serving import Dashboard, MailedReport, Views
from pilake.pipeline.sources import Source

LAYERS = ("bronze", "silver", "gold")
SCHEMA_FILE = "dags/pipelines/pipeline.schema.json"  # Where a workspace keeps `json_schema()` for editors.

Tag = Annotated[str, Field(min_length=1, max_length=100)]  # Airflow refuses a DAG with a longer one.
Tags = Annotated[list[Tag], BeforeValidator(as_list, json_schema_input_type=Tag | list[Tag])]
AnySource = Annotated[Source, Field(discriminator="source")]


class Notify(Spec):
    """Who hears of a failure, and of a new warning."""

    email: Names = Field(default=[], description="The addresses to which notices are mailed.")
    smtp: str = Field(default="smtp_default", description="The connection of the mail server.")
    webhook: str | None = Field(default=None, description="An HTTP connection that is sent a JSON message.")


class Pipeline(Spec):
    """A Pilake pipeline: dags/pipelines/NAME.yml is the DAG NAME."""

    description: str = Field(default="", description="Shown in Airflow.")
    tags: Tags = Field(default=[], description="Labels for the DAG in Airflow's list, beside `pilake`.")
    schedule: Schedule = Field(
        default=None, description="A cron line or @daily. Left out: by hand, or when another pipeline updates an input."
    )
    timezone: TimeZone = Field(default="UTC", description="The schedule's time zone, such as America/Sao_Paulo.")
    start: date | datetime | None = Field(
        default=None, description="Every tick of the schedule from this date on gets a run, missed ones too."
    )
    params: Params = Field(default={}, description="Values for {{ params.NAME }}, which a run may change.")
    when: When | None = Field(default=None, description="`changed` skips a table that would come out as it is.")
    retries: int = Field(default=3, ge=0, description="How often a task is tried again after a transient error.")
    retry_delay: Duration = Field(
        default=timedelta(seconds=30), description="The wait before the first retry. It doubles, up to an hour."
    )
    timeout: Duration = Field(default=timedelta(hours=6), description="For each task, counting running time only.")
    worker: str | None = Field(
        default=None, pattern=r"^[\w.-]+$", description="The one worker that runs this pipeline."
    )
    notify: Notify = Field(default=Notify(), description="Who hears of a failure, and of a new warning.")

    bronze: dict[Name, AnySource] = Field(default={}, description="Tables that keep what their sources gave, by name.")
    silver: dict[Name, DerivedSpec] = Field(
        default={}, description="Cleaned tables, made from bronze and silver, by name."
    )
    gold: dict[Name, DerivedSpec] = Field(
        default={}, description="Tables for reports, made from silver and gold, by name."
    )

    views: Views = Field(default=Views(), description="Named queries over served tables.")
    dashboards: dict[Name, Dashboard] = Field(
        default={}, description="Dashboards for Superset and for mailed reports, by name."
    )
    reports: dict[Name, MailedReport] = Field(default={}, description="Mailed reports, by name.")
    exports: dict[Name, ExportSpec] = Field(
        default={}, description="Copies of tables or views in a database or a file, by name."
    )

    @field_validator("params")
    @classmethod
    def _free_names(cls, params: Params) -> Params:
        if taken := [name for name in params if name in RUN_OPTIONS]:
            raise ValueError(f"`{taken[0]}` is an option of every run, so give the parameter another name")
        return params

    @model_validator(mode="after")
    def _start_goes_with_schedule(self) -> Self:
        if self.start and not self.schedule:
            raise ValueError("`start` needs `schedule`, whose ticks it counts from that date")
        return self

    @property
    def timetable(self) -> Timetable:
        return Timetable(self.schedule, ZoneInfo(self.timezone))

    def context(self, moment: datetime | None = None, params: Mapping[str, object] | None = None) -> TemplateContext:
        """The values of one run. The present time and the parameters' defaults stand for what is left out."""
        logical_date = self.timetable.local(moment or datetime.now(UTC)).replace(microsecond=0)
        start, end = self.timetable.interval(logical_date)
        values = values_of(self.params, params or {})
        changed = frozenset(name for name, value in values.items() if value != self.params[name].default)
        return TemplateContext(
            logical_date=logical_date, data_interval_start=start, data_interval_end=end, params=values, changed=changed
        )


def json_schema() -> dict[str, Any]:
    """The schema that editors use to complete and check a pipeline file."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Pipeline.model_json_schema()}
