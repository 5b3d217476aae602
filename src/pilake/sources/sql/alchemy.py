"""Databases that are read through SQLAlchemy, one Python row at a time."""

import re
import warnings
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain
from operator import length_hint
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, SAWarning, SQLAlchemyError

from pilake.connections import Connection
from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.sources.sql.database import BATCH_BYTES, Batch, Column, Database, Scan, bound, distinct, select, statement

_FETCH = 32  # rows at a time, since each may hold a large object
_BYTES_PER_VALUE = 16
Types = list[tuple[str, pa.DataType | None]]


class AlchemyDatabase(Database):
    package = ""  # the driver

    def __init__(self, connection: Connection, url: sa.URL, **options: Any) -> None:
        super().__init__(connection)
        # Held until it is read or the session ends, because a driver may fetch all the rest of a result that is let go.
        self._unread: sa.CursorResult[Any] | None = None
        try:
            self._engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, **options)
            with self._errors(connecting=True):
                self._session = self._engine.connect()
        except ImportError:
            raise ConfigError(
                f"{self.product} needs a driver that is not installed.", f"Run `pip install {self.package}`."
            ) from None
        except (TypeError, ValueError, ArgumentError) as error:
            raise self.failure(ConfigError, f"the driver does not take the connection's extras ({error})") from None

    @abstractmethod
    def _kind_of_failure(self, error: BaseException, connecting: bool) -> type[PilakeError]: ...

    @abstractmethod
    def _types(self, source: str, cursor: Any) -> Types:
        """For each column of a driver's cursor, the name of its type and the Arrow type, if that is known."""

    def _value(self, column: Column) -> str:
        return column.sql

    def _converted(self, column: Column, values: Sequence[Any]) -> Sequence[Any]:
        return values

    def _preferred(self, scan: Scan) -> dict[str, pa.DataType]:
        return {}

    def _bindable(self, value: Any) -> Any:
        return value.replace(tzinfo=None) if isinstance(value, datetime) else value

    def _abandon(self) -> None:
        """Drop a result that is only partly read, without fetching the rest."""

    def close(self) -> None:
        with suppress(Exception):  # the connection may be gone, and its error has been raised already
            if self._unread is not None:
                self._abandon()
                self._session.invalidate()
            self._session.close()

    def stream(self, sql: str, params: Mapping[str, Any] | None = None) -> Iterator[list[tuple[Any, ...]]]:
        yield from self._fetch(self._execute(sql, params))

    def scan_of(self, *, table: str | None, query: str | None) -> Scan:
        source = self.subquery(query) if query else self.table(table or "")
        result = self._execute(f"SELECT * FROM {source} WHERE 1 = 0")
        with self._errors():
            names = [column[0] for column in result.cursor.description]
            types = self._types(source, result.cursor)
        list(self._fetch(result))
        described = zip(distinct(names), names, types, strict=True)
        columns = [Column(unique, self._exactly(name), *kinds) for unique, name, kinds in described]
        return Scan(source, columns, query and statement(query))

    def batches(
        self, scan: Scan, where: str = "", params: Mapping[str, Any] | None = None, position: str = ""
    ) -> Iterator[Batch]:
        values = [self._value(column) for column in scan.columns]
        selected = [*values, f"{position} AS pilake_position"] if position else values
        sql = select(selected, scan, where, position)
        if scan.query and not where and values == [column.sql for column in scan.columns]:
            sql = scan.query  # some servers drop a subquery's ORDER BY
        names, preferred, empty = [column.name for column in scan.columns], self._preferred(scan), True
        for rows in self.stream(sql, params):
            columns, empty = list(zip(*rows, strict=True)), False
            pairs = zip(scan.columns, columns, strict=False)
            yield Batch({one.name: self._converted(one, given) for one, given in pairs}, columns[-1], preferred)
        if empty:
            yield Batch(dict.fromkeys(names, ()), (), preferred)

    @contextmanager
    def inspector(self) -> Iterator[sa.Inspector]:
        with self._errors(), warnings.catch_warnings():
            warnings.simplefilter("ignore", SAWarning)  # It warns of each type and index that it has no class for.
            yield sa.inspect(self._session)

    def _exactly(self, name: str) -> str:
        """Quote a name that the server gave. Oracle's own `quote` would put it in capitals."""
        return Database.quote(self, name)

    def _execute(self, sql: str, params: Mapping[str, Any] | None = None) -> "sa.CursorResult[Any]":
        text = sa.text(bound(sql, params, lambda name: f":{name}", colon="\\:"))
        values = {name: self._bindable(value) for name, value in (params or {}).items()}
        with self._errors():
            self._unread = self._session.execute(text, values, execution_options={"yield_per": _FETCH})
        return self._unread

    def _fetch(self, result: "sa.CursorResult[Any]") -> Iterator[list[Any]]:
        while True:
            rows: list[Any] = []
            size = 0
            with self._errors():
                while result.returns_rows and size < BATCH_BYTES and (some := result.fetchmany(_FETCH)):
                    rows += map(tuple, some)
                    size += sum(map(length_hint, chain.from_iterable(rows[-len(some) :])))
                    size += len(some) * len(some[0]) * _BYTES_PER_VALUE
            if not rows:
                self._unread = None
                return
            yield rows

    @contextmanager
    def _errors(self, *, connecting: bool = False) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError, UnicodeError) as error:
            cause = getattr(error, "orig", None) or error
            lost = isinstance(cause, OSError) or getattr(error, "connection_invalidated", False)
            kind = TransientError if lost else self._kind_of_failure(cause, connecting)
            raise self.failure(kind, _words(cause)) from None


def url_of(driver: str, connection: Connection, **parts: Any) -> sa.URL:
    address = {
        "host": connection.host.strip("[]") or None,
        "port": connection.port,
        "database": connection.schema or None,
    }
    options = {name: str(value) for name, value in connection.extra.items() if not isinstance(value, dict)}
    given: dict[str, Any] = {**address, "query": options, **parts}
    return sa.URL.create(driver, connection.login or None, connection.password or None, **given)


def code_of(error: BaseException) -> int:
    first = error.args[0] if error.args else 0
    first = first[0] if isinstance(first, tuple) else getattr(first, "code", first)
    return first if isinstance(first, int) else 0


def _words(error: BaseException) -> str:
    if isinstance(error, UnicodeError):
        return "a value is not valid in the database's encoding"
    parts = error.args[0] if error.args and isinstance(error.args[0], tuple) else error.args
    text = " ".join(part.decode(errors="replace") if isinstance(part, bytes) else str(part) for part in parts)
    return " ".join(re.sub(r"DB-Lib error message \d+, severity \d+:", " ", text).split())
