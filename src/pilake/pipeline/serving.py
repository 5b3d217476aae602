"""The keys for views, dashboards and mailed reports."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pilake.pipeline.base import Name, Names, Spec, as_list
from pilake.pipeline.schedules import Schedule

TIERS = ("staging", "business", "application")


def _address(value: str) -> str:
    if not re.fullmatch(r"[^\s@,;<>\"]+@[^\s@,;<>\"]+", value):
        raise ValueError("write each address by itself, as in [ana@example.org, bia@example.org]")
    return value


def _bare_sql(value: Any) -> Any:
    return {"sql": value} if isinstance(value, str) else value


class ViewSpec(Spec):
    sql: str = Field(description="One DuckDB query over served tables and other views.")
    dremio_sql: str | None = Field(default=None, description="Dremio's own version, where the translation fails.")


View = Annotated[ViewSpec, BeforeValidator(_bare_sql, json_schema_input_type=str | ViewSpec)]


class Views(Spec):
    """The third tier, `staging`, has one view for each served table and needs no declaration."""

    business: dict[Name, View] = Field(default={}, description="Views that join served tables, by name.")
    application: dict[Name, View] = Field(default={}, description="Views that are shaped for one use, by name.")


class Chart(Spec):
    title: str = Field(min_length=1, max_length=250, description="Shown above the chart.")
    type: Literal["number", "bar", "line", "pie", "table"] = Field(description="How the values are drawn.")
    view: str = Field(description="Such as business.sales or staging.gold_revenue.")
    value: str | None = Field(default=None, description="An aggregate, such as sum(revenue).")
    by: Names = Field(default=[], description="Columns to group by. In a bar or line chart, the second makes series.")
    grain: Literal["day", "month", "year"] | None = Field(
        default=None, description="In a bar or line chart over dates, the period of each step of the axis."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.value and (self.type != "table" or self.by):
            raise ValueError("it needs `value`, such as sum(revenue)")
        if self.type == "number" and self.by:
            raise ValueError("a number takes no `by`")
        if self.type in ("bar", "line", "pie") and not self.by:
            raise ValueError(f"a {self.type} chart needs `by`, a column to group by")
        if self.grain and self.type not in ("bar", "line"):
            raise ValueError("`grain` goes with a bar or line chart")
        return self


class Dashboard(Spec):
    title: str = Field(min_length=1, max_length=250, description="Shown above the dashboard.")
    charts: list[Chart] = Field(min_length=1, description="Its charts, in order.")


class MailedReport(Spec):
    """The DAG report_NAME."""

    schedule: Schedule = Field(default=None, description="In the pipeline's time zone. Left out: by hand.")
    to: Annotated[
        list[Annotated[str, AfterValidator(_address)]],
        BeforeValidator(as_list, json_schema_input_type=str | list[str]),
        Field(min_length=1),
    ] = Field(description="The addresses to which it is mailed.")
    subject: str | None = Field(default=None, description="The mail's subject line.")
    smtp: str = Field(default="smtp_default", description="The connection of the mail server.")
    dashboard: str | None = Field(default=None, description="A dashboard of a pipeline file. It needs no stack.")
    superset: str | int | None = Field(default=None, description="The slug or number of a dashboard made in Superset.")
    sql: str | None = Field(default=None, description="One DuckDB query over served tables and views.")

    @model_validator(mode="after")
    def _one_content(self) -> Self:
        if sum(value is not None for value in (self.dashboard, self.superset, self.sql)) != 1:
            raise ValueError("give exactly one of dashboard, superset and sql")
        return self
