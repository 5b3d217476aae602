"""The keys of `source: airbyte`."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import BeforeValidator, Field, model_validator

from pilake.pipeline.base import (
    CONNECTION_FIELD,
    IMAGE,
    BronzeSpec,
    Duration,
    Mode,
    Names,
    Personal,
    PositiveDuration,
    Share,
    Spec,
)
from pilake.pipeline.names import plain_name

STACK = "airbyte"
CONTAINER = "airbyte-abctl-control-plane"  # The one that `abctl local install` makes.
PACKAGE = r"([A-Za-z0-9][A-Za-z0-9._-]{0,99})(?:==[A-Za-z0-9.+!]{1,40})?"
MAX_STREAMS = 100  # Each one holds a lock and a few open files for the whole sync.


class Stream(Spec):
    """One of `streams`. What it leaves out is taken from the source's own keys."""

    stream: str | None = Field(default=None, min_length=1, description="Its name in the connector, if that differs.")
    namespace: str | None = None
    mode: Mode = "overwrite"
    cursor: Names = []
    key: Names = []
    newest_by: str | None = None
    max_deletes: Share = 0.5
    personal: Personal | None = None
    renamed: dict[str, str] = {}
    keep: Duration | None = None
    freshness: PositiveDuration | None = None
    description: str = ""
    column_descriptions: dict[str, str] = {}
    preview: bool | None = None


def _as_map(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: {} if keys is None else keys for name, keys in value.items()}
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("write a list of names, or a map from each name to its settings, with no `- ` before it")
    return {name: {} for name in names}


Streams = Annotated[
    dict[str, Stream], BeforeValidator(_as_map, json_schema_input_type=list[str] | dict[str, Stream | None])
]


class AirbyteSource(BronzeSpec):
    """Streams of an Airbyte connector, which runs on the worker or on an Airbyte server."""

    source: Literal["airbyte"]
    stream: str = Field(default="", description="The connector's stream that fills this table.")
    streams: Streams = Field(
        default={},
        max_length=MAX_STREAMS,
        description="In place of `stream`: several, from one sync. Each fills bronze.NAME_STREAM.",
    )
    namespace: str | None = Field(default=None, description="Tells apart streams of one name, as a schema does.")
    connector: str | None = Field(
        default=None,
        pattern=f"^{PACKAGE}$",
        description="A PyPI package, as in airbyte-source-faker==7.2.1. With `server`: a source type or definition id.",
    )
    manifest: str | None = Field(
        default=None,
        min_length=1,
        description="A declarative connector's file in the workspace, as in connectors/crm.yaml. Beside it, "
        "`connector` may name another version of airbyte-cdk.",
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
        if self.server and (self.command or self.image or self.manifest):
            raise ValueError("`manifest`, `command` and `image` run on the worker; with `server`, use `connector`")
        package = None if self.manifest and (self.connector or "").startswith("airbyte-cdk==") else self.connector
        if sum(map(bool, (package, self.manifest, self.command, self.image, self.connection_id))) != 1:
            choices = (
                "`connector` and `connection_id`" if self.server else "`connector`, `manifest`, `command`, `image`"
            )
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

    @model_validator(mode="after")
    def _distinct_streams(self) -> Self:
        if bool(self.stream) == bool(self.streams):
            raise ValueError("give either `stream`, for one table, or `streams`, for a table for each")
        if self.streams and self.personal:
            raise ValueError("put `personal` on each stream that holds such data, under its name in `streams`")
        tables: dict[str, str] = {}
        for name in self.streams:
            table = plain_name(name)
            if not table or len(table) > 100 or f"_{table}".endswith("_rejects"):
                raise ValueError(f"'{name}' cannot name a table. Choose a name for it: NAME: {{stream: '{name}'}}")
            if tables.setdefault(table, name) != name:
                raise ValueError(f"'{tables[table]}' and '{name}' would fill one table. Use NAME: {{stream: '{name}'}}")
        parts = list(self.parts().values())
        for place, part in enumerate(parts):
            if part.newest_by and not part.key:
                raise ValueError(f"`newest_by` chooses among the rows of one key, so '{part.stream}' needs `key`")
            if self.connection_id and part.cursor:
                raise ValueError("`connection_id` is set up on the server, so its streams take no `cursor`")
            for twin in (other for other in parts[:place] if other.stream == part.stream):
                if self.server or part.namespace == twin.namespace or not (part.namespace and twin.namespace):
                    advice = "Give the second a source of its own" if self.server else "Give each its `namespace`"
                    raise ValueError(f"the stream '{part.stream}' is listed twice. {advice}")
        return self

    def parts(self) -> dict[str, Self]:
        return {
            f"_{plain_name(name)}": self.model_copy(
                update={key: getattr(stream, key) for key in stream.model_fields_set}
                | {"stream": stream.stream or name, "streams": {}}
            )
            for name, stream in self.streams.items()
        }

    def code_files(self) -> list[str]:
        """A manifest's custom classes are in components.py beside it, as Airbyte publishes them."""
        manifest = PurePosixPath((self.manifest or "").replace("\\", "/"))
        return [str(manifest), str(manifest.parent / "components.py")] if self.manifest else []

    def needed_stacks(self) -> list[str]:
        return [*self.stacks, STACK] if self.start_server else list(self.stacks)
