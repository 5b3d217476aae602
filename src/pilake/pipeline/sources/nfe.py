"""The keys of `source: nfe`."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pilake.pipeline.base import BronzeSpec, Mode, Name, Spec

_TAG = r"[A-Za-z_][A-Za-z0-9_.-]*"


class NfeColumn(Spec):
    path: str = Field(
        pattern=rf"^/?(({_TAG}|\*)/){{0,20}}(@?{_TAG})$",
        description="Tags from infNFe down, as in det/prod/rastro/nLote. `*` is any tag, and @name an attribute.",
    )
    type: str = Field(
        default="text",
        pattern=r"^(text|list|integer|date|timestamp|decimal(\(([12]?[0-9]|30), ?([0-9]|10)\))?)$",
        description="text, list (every match, as text), integer, date, timestamp, decimal or decimal(p,s).",
    )


def _from_path(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


Column = Annotated[NfeColumn, BeforeValidator(_from_path, json_schema_input_type=str | NfeColumn)]


class NfeSource(BronzeSpec):
    """Brazilian electronic invoices (NF-e and NFC-e), from files or from a column of a database."""

    source: Literal["nfe"]
    mode: Mode = "incremental"
    path: str | None = Field(default=None, description="An XML or zip file, a folder or a glob; local or s3://.")
    connection: str | None = Field(default=None, description="The database that holds the documents.")
    table: str | None = Field(default=None, description="The database table that holds the invoices.")
    query: str | None = Field(default=None, description="Stands for `table`.")
    xml_column: str = Field(default="xml", description="That table's column with the XML.")
    id_column: str = Field(default="id", description="A unique whole number that rises as documents arrive.")
    first_id: int | None = Field(default=None, description="Rows with a lower id are not read.")
    batch_size: int = Field(default=125_000, ge=1, description="At most this many documents go in one commit.")
    columns: dict[Name, Column] = Field(default={}, max_length=500, description="Columns to add, by their paths.")
    keep_xml: bool = Field(default=False, description="Keep each document, gzipped, in the column xml_gz.")
    encoding: str | None = Field(default=None, description="For documents that are not in the UTF-8 that they declare.")
    workers: int | None = Field(
        default=None, ge=1, le=256, description="Processes that parse. Default: one a core, up to 8."
    )

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(codecs.lookup(name or "utf-8").name)
        except LookupError:
            raise ValueError("there is no such encoding; try latin-1 or cp1252") from None
        return name

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if bool(self.path) == bool(self.connection):
            raise ValueError("give either `path`, for files, or `connection`, for a database")
        if self.connection and bool(self.table) == bool(self.query):
            raise ValueError("with `connection`, give either `table` or `query`")
        if self.path and (keys := self.model_fields_set & {"table", "query", "xml_column", "id_column", "first_id"}):
            raise ValueError(f"`{min(keys)}` applies only to a database, and this source reads `path`")
        if self.key:
            raise ValueError("bronze keeps every copy of an invoice, so leave out `key` and choose one copy in silver")
        return self

    def suffixes(self) -> tuple[str, ...]:
        return ("_invoices", "_items", "_payments", "_events")

    def files(self) -> str | None:
        return self.path

    def link(self) -> str:
        return "chnfe"

    def verbatim_columns(self) -> tuple[str, ...]:
        return (*super().verbatim_columns(), "xml_gz")
