"""The keys of an export: a served table or view, copied to a database or a file."""

from pathlib import PurePath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pilake.pipeline.base import Duration, Spec, TimeZone

FORMATS = (".xlsx", ".csv", ".parquet")


def _delimiter(value: str) -> str:
    if value not in (",", ";", "|", "tab", "\t"):
        raise ValueError('the delimiter is ",", ";", "|" or the word tab')
    return "\t" if value == "tab" else value


class OutputSpec(Spec):
    """How rows are written. `pilake sql --output` has an option for each key."""

    path: str | None = Field(default=None, description="An .xlsx, .csv or .parquet file. It may use {{ ds }}.")
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = Field(
        default=None, description="In CSV. Left out: a comma, or a semicolon beside a decimal comma."
    )
    decimal: Literal[",", "."] = Field(default=".", description="The decimal mark in CSV.")
    raw: bool = Field(default=False, description="CSV for a program: nothing is added for a spreadsheet's sake.")
    timezone: TimeZone | None = Field(default=None, description="Write times as a clock in this zone shows them.")

    @property
    def format(self) -> str:
        return PurePath(self.path or "").suffix.lower()

    @model_validator(mode="after")
    def _fits_the_format(self) -> Self:
        if self.path is not None and (self.format not in FORMATS or "://" in self.path):
            raise ValueError("the file must be on a disk or a mounted share, and end in .xlsx, .csv or .parquet")
        if self.format != ".csv" and (self.delimiter or self.decimal != "." or self.raw):
            raise ValueError("delimiter, decimal and raw are only for a .csv file")
        if self.delimiter == self.decimal:
            raise ValueError('a decimal comma needs another delimiter, such as ";"')
        return self


class ExportSpec(OutputSpec):
    """The task exports.NAME."""

    origin: str = Field(alias="from", description="A served table or view, such as gold.revenue or business.sales.")
    connection: str | None = Field(default=None, min_length=1, description="A PostgreSQL or MySQL connection.")
    table: str | None = Field(
        default=None, min_length=1, description="NAME or SCHEMA.NAME there. Left out: the export's name."
    )
    description: str = Field(default="", description="Shown in Airflow.")
    timeout: Duration | None = Field(default=None, description="Replaces the pipeline's timeout for this export.")

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if (self.path is None) == (self.connection is None):
            raise ValueError("give either `path` for a file, or `connection` for a database")
        if self.table and not self.connection:
            raise ValueError("`table` is the name in a database, so it needs `connection`")
        if "{{" in f"{self.origin} {self.connection} {self.table}":
            raise ValueError("only `path` takes a placeholder")
        if self.table and (self.table.count(".") > 1 or not all(self.table.split("."))):
            raise ValueError("write `table` as NAME or SCHEMA.NAME")
        return self
