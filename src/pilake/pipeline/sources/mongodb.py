"""The keys of `source: mongodb`."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from pilake.pipeline.base import Names
from pilake.pipeline.sources.cursor import CursorSpec
from pilake.pipeline.sources.file import FieldTypes


class MongodbSource(CursorSpec):
    source: Literal["mongodb"]
    connection: str = Field(min_length=1, description="The connection to the server.")
    database: str | None = Field(default=None, description="Replaces the connection's database.")
    collection: str = Field(min_length=1, description="The collection to read.")
    filter: dict[str, Any] = Field(default={}, description="A MongoDB query, in Extended JSON.")
    fields: Names = Field(default=[], description="The fields to read, beside _id. All by default.")
    columns: FieldTypes = Field(default={}, description="Types by field name.")

    @model_validator(mode="after")
    def _cursor_is_read(self) -> Self:
        if (
            self.fields
            and self.cursor
            and not any(f"{self.cursor}.".startswith(f"{f}.") for f in ["_id", *self.fields])
        ):
            raise ValueError("`fields` must include the cursor")
        return self

    def lists_keys(self) -> bool:
        return True
