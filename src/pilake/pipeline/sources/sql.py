"""The keys of `source: sql`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pilake.pipeline.sources.cursor import CursorSpec


class SqlSource(CursorSpec):
    source: Literal["sql"]
    connection: str = Field(min_length=1, description="A PostgreSQL, MySQL, SQLite, SQL Server or Oracle connection.")
    table: str | None = Field(default=None, min_length=1, description="A table or view: name, or schema.name.")
    query: str | None = Field(default=None, min_length=1, description="One SELECT, in the database's own SQL.")

    @model_validator(mode="after")
    def _table_or_query(self) -> Self:
        if (self.table is None) == (self.query is None):
            raise ValueError("give either `table` or `query`")
        return self

    def lists_keys(self) -> bool:
        return True
