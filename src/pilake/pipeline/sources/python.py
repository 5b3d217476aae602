"""The keys of `source: python`."""

from typing import Literal

from pydantic import Field

from pilake.pipeline.base import BronzeSpec, JobFile, Memory
from pilake.pipeline.sources.file import FieldTypes


class PythonSource(BronzeSpec):
    """A function `extract(run)` that yields dicts or frames."""

    source: Literal["python"]
    job: JobFile = Field(description="A file in python_jobs/.")
    columns: FieldTypes = Field(default={}, description="Types by field name.")
    memory: Memory | None = Field(default=None, description="The job is stopped if it takes more, such as 2g.")
