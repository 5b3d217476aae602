"""The keys of `source: airbyte`."""

import re
from typing import Any, Literal, Self
from uuid import UUID

from pydantic import Field, model_validator

from pilake.pipeline.base import CONNECTION_FIELD, IMAGE, BronzeSpec, Names

STACK = "airbyte"
PACKAGE = r"([A-Za-z0-9][A-Za-z0-9._-]{0,99})(?:==[A-Za-z0-9.+!]{1,40})?"


class AirbyteSource(BronzeSpec):
    """One stream of an Airbyte connector, which runs on the worker or on an Airbyte server."""

    source: Literal["airbyte"]
    stream: str = Field(min_length=1, description="The connector's stream that fills this table.")
    namespace: str | None = Field(default=None, description="Tells apart streams of one name, as a schema does.")
    connector: str | None = Field(
        default=None,
        pattern=f"^{PACKAGE}$",
        description="A PyPI package, as in airbyte-source-faker==7.2.1. With `server`: a source type or definition id.",
    )
    command: Names = Field(default=[], description="A connector that is already installed: its program and arguments.")
    image: str | None = Field(default=None, pattern=IMAGE, description="A connector's image.")
    network: str | None = Field(default=None, description="The Docker network that `image` joins.")
    config: dict[str, Any] = Field(default={}, description="The connector's settings, without secrets.")
    connection: str | None = Field(
        default=None,
        description="Its extra is merged into `config`, where ${host}, ${port}, ${login}, ${password} and ${schema} "
        "stand for its fields.",
    )
    cursor: Names = Field(default=[], description="The cursor field, for a stream that does not define its own.")
    server: str | None = Field(default=None, description="The connection to an Airbyte server that runs the sync.")
    connection_id: UUID | None = Field(default=None, description="A connection that already exists on the server.")
    start_server: bool = Field(default=False, description="Start abctl's container for the sync, and stop it after.")

    @model_validator(mode="after")
    def _one_way_to_run(self) -> Self:
        if not self.server and (self.connection_id or self.start_server):
            raise ValueError("`connection_id` and `start_server` need `server`, the connection to the Airbyte server")
        if self.server and (self.command or self.image):
            raise ValueError("`command` and `image` run on the worker; with `server`, use `connector`")
        if sum(map(bool, (self.connector, self.command, self.image, self.connection_id))) != 1:
            choices = "`connector` and `connection_id`" if self.server else "`connector`, `command` and `image`"
            raise ValueError(f"give exactly one of {choices}")
        if self.server and "==" in (self.connector or ""):
            raise ValueError("a server chooses the version itself: write `connector` as a source type, such as faker")
        if self.connection_id and (self.config or self.connection or self.cursor):
            raise ValueError(
                "`connection_id` is set up on the server, so it takes no `config`, `connection` or `cursor`"
            )
        if self.network and not self.image:
            raise ValueError("`network` applies only to `image`")
        if not self.connection and re.search(CONNECTION_FIELD, repr(self.config)):
            raise ValueError("`config` refers to a field of a connection, so add `connection`")
        return self

    def needed_stacks(self) -> list[str]:
        return list(dict.fromkeys([*self.stacks, STACK] if self.start_server else self.stacks))
