"""The keys of `source: http`."""

import re
from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pilake.pipeline.base import Duration, Names, Spec
from pilake.pipeline.sources.cursor import CursorSpec
from pilake.pipeline.sources.file import ReadSettings


def _text(value: Any) -> Any:
    """YAML reads 100, true and 2024-01-31 as other things than text."""
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, date) else str(value) if isinstance(value, int | float) else value


def _paging(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_text, json_schema_input_type=str | float | bool)]
PagingType = Literal["page", "offset", "cursor", "link", "none"]


class Paging(Spec):
    type: PagingType = Field(description="How the next page is asked for.")
    param: str | None = Field(default=None, description="The parameter that is sent. The type's name by default.")
    start: int | None = Field(default=None, ge=0, description="The first page (1) or offset (0).")
    next: str | None = Field(default=None, description="Where a reply gives the next cursor or address.")
    more: str | None = Field(default=None, description="Where a reply says whether there are more pages.")
    total: str | None = Field(default=None, description="Where a reply gives the number of records in all.")
    send: Literal["query", "body"] = Field(default="query", description="Where the parameter goes.")
    max_pages: int = Field(default=100_000, ge=1, description="The load fails if there are more.")

    @model_validator(mode="after")
    def _next_goes_with_type(self) -> Self:
        if self.type == "cursor" and not self.next:
            raise ValueError("paging by cursor needs `next`, the path to the next cursor in a reply")
        if self.next and self.type not in ("cursor", "link"):
            raise ValueError("`next` goes with the types cursor and link")
        return self


class HttpSource(ReadSettings, CursorSpec):
    source: Literal["http"]
    url: str = Field(min_length=1, description="An address, or a path on the connection's host.")
    connection: str | None = Field(default=None, description="Holds the credentials.")
    token_header: str | None = Field(default=None, description="Send the connection's password in this header.")
    token_param: str | None = Field(default=None, description="Send the connection's password as this parameter.")
    method: Literal["GET", "POST"] = Field(default="GET", description="The request's method.")
    params: dict[str, Text | list[Text]] = Field(default={}, description="The query string's parameters.")
    headers: dict[str, Text] = Field(default={}, description="Headers to send with each request.")
    body: dict[str, Any] | None = Field(default=None, description="Sent as JSON with POST.")
    paging: Annotated[Paging, BeforeValidator(_paging, json_schema_input_type=Paging | PagingType)] | None = Field(
        default=None, description="By default, a Link header is followed."
    )
    keyed: bool | None = Field(default=None, description="Whether `records` is an object of records under their ids.")
    disregard: Names = Field(
        default=[], description="Fields and headers that only seem to report a failure or a count."
    )
    since: str | None = Field(default=None, description="The parameter that asks for records from the saved cursor on.")
    since_format: str | None = Field(default=None, description="A strftime pattern, or unix. As the API by default.")
    ascending: bool = Field(default=False, description="Records come in the cursor's order, so a load can resume.")
    request_timeout: Duration = Field(default=timedelta(seconds=60), description="How long a server may stay silent.")
    attempts: int = Field(default=5, ge=1, le=100, description="Tries for each request.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not re.match(r"(?i)https?://[^/]", self.url) and ("://" in self.url or not self.connection):
            raise ValueError("`url` starts with http:// or https://, or is a path on the host of a `connection`")
        if re.match(r"(?i)https?://[^/?#]*@", self.url):
            raise ValueError("put the user and password in a `connection`, not in `url`")
        if (self.token_header or self.token_param) and not self.connection:
            raise ValueError("`token_header` and `token_param` need a `connection`, whose password is the token")
        if (self.body is not None or (self.paging and self.paging.send == "body")) and self.method != "POST":
            raise ValueError("a body needs method: POST")
        if (self.since or self.ascending) and not self.cursor:
            raise ValueError("`since` and `ascending` need `cursor`")
        if self.format == "raw":
            raise ValueError("for format: raw, use source: file with the address as `path`")
        if not self.request_timeout:
            raise ValueError("`request_timeout` must be more than zero")
        return self
