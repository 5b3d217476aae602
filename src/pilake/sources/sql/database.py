"""What every kind of database offers: quoted names, and queries read in batches."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from pilake.connections import Connection
from pilake.errors import ConfigError, DataError, PilakeError, TransientError
from pilake.lake.types import TIMESTAMP
from pilake.sources.base import Rows
from pilake.sources.fitting import choose, fit, made_plain
from pilake.sources.records import Records

BATCH_BYTES = 4 << 20
# Stands for a colon in the user's text until parameters are bound, so that it is never taken for one.
COLON = "\0"
_PART = re.compile(r'"((?:[^"]|"")+)"|`([^`]+)`|\[([^\]]+)\]|([^.]+)')
_QUOTED = re.compile(r"""(["'`«“]).*(["'`»”]|$)""")


@dataclass(frozen=True)
class Column:
    name: str  # distinct among the columns
    sql: str  # how a query on the scan's source names it
    type_name: str = ""  # in the database's words
    kind: pa.DataType | None = None  # None leaves the choice to the values


@dataclass(frozen=True)
class Scan:
    source: str  # what follows FROM
    columns: list[Column]
    query: str | None = None  # the user's own, to send as it is when nothing has to be added
    stored: Mapping[str, pa.DataType] = field(default_factory=dict)  # the columns' types in the lake

    def hints(self) -> dict[str, pa.DataType]:
        return {column.name: column.kind for column in self.columns if column.kind is not None}


@dataclass(frozen=True)
class Batch:
    values: Mapping[str, Sequence[Any] | pa.Array]
    positions: Sequence[Any] | pa.Array = ()
    preferred: Mapping[str, pa.DataType] = field(default_factory=dict)
    aside: Mapping[str, list[Any]] = field(default_factory=dict)  # values that the column's type cannot hold

    def rows(self, records: Records, origin: str) -> Rows:
        return records.columns(self.values, origin, preferred=self.preferred, aside=self.aside)

    def ordering(self, name: str) -> pa.Array:
        if isinstance(self.positions, pa.Array):
            return self.positions.cast(TIMESTAMP) if pa.types.is_timestamp(self.positions.type) else self.positions
        values, kinds = made_plain(list(self.positions))
        kind = choose(values, kinds)
        if kind == pa.string() and kinds != {str}:
            raise DataError(f"The cursor '{name}' holds values of different kinds.", "Cast it in a `query`.")
        column, misfits = fit(values, kinds, kind)
        if misfits:
            raise DataError(f"The cursor '{name}' holds text that is not UTF-8.", "Choose another cursor.")
        return column


class Database(ABC):
    """One session. Its methods raise only Pilake's errors."""

    product = ""
    quotes = '""'
    # With no snapshot, a scan misses a row that an update moves in the index being read. In the key's own, none moves.
    scans_can_miss_rows = False

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def quote(self, name: str) -> str:
        opening, closing = self.quotes[0], self.quotes[1]
        return opening + _protected(name).replace(closing, closing * 2) + closing

    def table(self, name: str) -> str:
        """`schema.name`, each part quoted. A part that holds a dot is written in double quotes."""
        parts = [
            double.replace('""', '"') or tick or bracket or bare for double, tick, bracket, bare in _PART.findall(name)
        ]
        return ".".join(map(self.quote, parts))

    def subquery(self, query: str) -> str:
        return f"({statement(query)}\n) q"

    def position(self, column: Column) -> tuple[str, str]:
        """What orders the rows by this cursor, and the condition that a row has one."""
        return column.sql, f"{column.sql} IS NOT NULL"

    def unplaced(self, column: Column) -> str:
        """The rows that the condition of `position` leaves out."""
        placed = self.position(column)[1]
        return f"{column.sql} IS NULL" + ("" if placed == f"{column.sql} IS NOT NULL" else f" OR NOT ({placed})")

    def hides_rows(self, scan: Scan) -> bool:
        """Whether the server is known to give this login only some of the rows."""
        return False

    @abstractmethod
    def stream(self, sql: str, params: Mapping[str, Any] | None = None) -> Iterator[list[tuple[Any, ...]]]:
        """Rows in batches of a few megabytes. Parameters are written :name."""

    @abstractmethod
    def scan_of(self, *, table: str | None, query: str | None) -> Scan: ...

    @abstractmethod
    def batches(
        self, scan: Scan, where: str = "", params: Mapping[str, Any] | None = None, position: str = ""
    ) -> Iterator[Batch]:
        """At least one batch, in the order of `position` if there is one."""

    @abstractmethod
    def close(self) -> None: ...

    def failure(self, kind: type[PilakeError], text: str) -> PilakeError:
        """A driver's message, without the password. Outside of a mistake in the SQL, what it quotes may be a row's."""
        text = text.strip().partition("\n")[0].replace(COLON, ":")
        if password := self.connection.password:
            text = text.replace(password, "***").replace(quote(password, safe=""), "***")
        if kind is DataError:
            text = _QUOTED.sub("(value left out)", text)
        hints = {
            TransientError: "Check that the server is up and can be reached, and run again.",
            ConfigError: "Check the connection, and the table or query.",
        }
        message = f"{self.product} (connection '{self.connection.id}'): {text[:400].rstrip('. ')}."
        return kind(message, hints.get(kind, "Correct the query or the data."))


def statement(query: str) -> str:
    """A user's query, ready to be put inside another."""
    return _protected(re.sub(r";[\s;]*(--[^\n']*\s*)?\Z", "", query.strip()))


def select(expressions: Iterable[str], scan: Scan, where: str, position: str) -> str:
    sql = f"SELECT {', '.join(expressions)} FROM {scan.source}"
    return sql + (f" WHERE {where}" if where else "") + (f" ORDER BY {position}" if position else "")


def bound(sql: str, params: Mapping[str, Any] | None, render: Callable[[str], str], colon: str = ":") -> str:
    """The SQL with each :name of `params` as `render` writes it, and every other colon as `colon`."""

    def one(match: re.Match[str]) -> str:
        name = match[1] or ""
        return render(name) if name in (params or {}) else colon + name

    return re.sub(rf"(?<![:\w]):(\w+)|[:{COLON}]", one, sql)


def distinct(names: Sequence[str]) -> list[str]:
    """A join may give two columns one name, and an expression may have none."""
    taken: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        base = candidate = name or f"column_{position}"
        number = 1
        while candidate in taken or (number > 1 and candidate in names):
            number += 1
            candidate = f"{base}_{number}"
        taken[candidate] = None
    return list(taken)


def _protected(text: str) -> str:
    if COLON in text:
        raise ConfigError("A table, column or query holds a NUL character.", "Remove it.")
    return text.replace(":", COLON)
