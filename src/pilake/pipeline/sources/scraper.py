"""The keys of `source: scraper`."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from pilake.pipeline.base import CONNECTION_FIELD, IMAGE, BronzeSpec, Memory

STACK = "ingestion"
STAGING = "the ingestion stack"  # the id of the connection through which the runner says where staging is
VARIABLES = ("MONGODB_HOST", "MONGODB_PORT", "MONGODB_DB", "MONGODB_COLLECTION")


class ScraperSource(BronzeSpec):
    """A Docker image that writes documents to the MongoDB named by four variables."""

    source: Literal["scraper"]
    mode: Literal["append", "overwrite", "replace"] = "append"
    image: str | None = Field(default=None, pattern=IMAGE, description="A ready image.")
    build: str | None = Field(default=None, min_length=1, description="A folder with a Dockerfile.")
    command: str | list[str] | None = Field(default=None, description="Replaces the image's command.")
    env: dict[str, str | int | float | bool] = Field(default={}, description="More variables for the scraper.")
    connection: str | None = Field(
        default=None, description="In `env`, ${host}, ${port}, ${login}, ${password} and ${schema} are its fields."
    )
    memory: Memory = Field(default="512m", description="The scraper's memory limit.")
    server: str | None = Field(default=None, description="The connection to an Airbyte server that reads staging.")
    start_server: bool = Field(default=False, description="Start abctl's container for the sync, and stop it after.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.image) == bool(self.build):
            raise ValueError("give exactly one of `image` and `build`")
        if taken := [name for name in self.env if name in VARIABLES]:
            raise ValueError(f"Pilake sets {taken[0]} itself: remove it from `env`")
        if odd := [name for name in self.env if not re.fullmatch(r"[^=\s\0]+", name)]:
            raise ValueError(f"`{odd[0]}` cannot be the name of a variable")
        if not self.connection and re.search(CONNECTION_FIELD, repr(self.env)):
            raise ValueError("`env` refers to a field of a connection, so add `connection`")
        if self.start_server and not self.server:
            raise ValueError("`start_server` needs `server`, the connection to the Airbyte server")
        return self

    def needed_stacks(self) -> list[str]:
        return [STACK, *self.stacks, *(["airbyte"] if self.start_server else [])]
