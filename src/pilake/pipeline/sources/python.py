"""The keys of `source: python`."""

from typing import Literal

from pydantic import Field, field_validator

from pilake.pipeline.base import BronzeSpec, JobFile, Memory
from pilake.pipeline.sources.file import ReadSettings


class PythonSource(BronzeSpec):
    """A function `extract(run)` that yields dicts or frames."""

    source: Literal["python"]
    job: JobFile = Field(description="A file in python_jobs/.")
    columns: dict[str, str] = Field(default={}, description="Types by field name.")
    memory: Memory | None = Field(default=None, description="The job is stopped if it takes more, such as 2g.")

    @field_validator("columns")
    @classmethod
    def _known_types(cls, columns: dict[str, str]) -> dict[str, str]:
        return ReadSettings(columns=columns).columns
