"""What a database says about its tables, from which `pilake add` writes a pipeline."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from pilake.pipeline.names import plain_name

_CHANGE_TIME = re.compile(
    r"(last|date|datelast)?(updated|modified|changed|edited)(at|on|date|time|datetime|timestamp|ts)?(utc)?"
    r"|last(update|change)(date|time)?|(update|modify|modification|write)(date|time|at)"
    r"|(data|dt|dh|datahora)?(de|da)?(ultima|ult)?(atualizacao|alteracao|modificacao)"
    r"|(atualizad|alterad|modificad)[oa]em"
)


@dataclass(frozen=True)
class Table:
    name: str
    schema: str = ""
    kind: Literal["table", "view", "partition"] = "table"
    at_home: bool = True  # Whether it is in the schema that the login uses by default.
    unreadable: str = ""  # Why it cannot be loaded, if that is known without trying.
    parent: str = ""  # The label of the table that a partition belongs to.

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


@dataclass(frozen=True)
class Description:
    source: dict[str, Any]  # The keys that name the table in a pipeline file.
    key: Sequence[str] = ()
    change_time: str | None = None  # A column that seems to say when a row was last written.
    stamped: bool = False  # Whether the database itself sets that column at every update.
    gaps: bool = False  # Whether some rows have no time in it.
    warning: str = ""


class Catalog(Protocol):
    def tables(self) -> list[Table]: ...

    def describe(self, table: Table) -> Description: ...


def names_a_change_time(name: str) -> bool:
    """`created_at` and `id` are not among these, because an update leaves them as they are."""
    return bool(_CHANGE_TIME.fullmatch(plain_name(name).replace("_", "")))
