"""How MySQL, SQLite, SQL Server and Oracle differ: addresses, types and error codes."""

import re
import sqlite3
from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import sqlalchemy as sa

from pilake.connections import Connection
from pilake.errors import ConfigError, DataError, PilakeError, TransientError
from pilake.lake.types import TIMESTAMP
from pilake.sources.fitting import DEFAULT_SCALE
from pilake.sources.sql.alchemy import AlchemyDatabase
from pilake.sources.sql.database import Column, Database, Scan

Types = list[tuple[str, pa.DataType | None]]


def connect(connection: Connection, root: Path) -> Database:
    if connection.type == "sqlite":
        return Sqlite(connection, root)
    for names, kind in ((("mysql", "mariadb"), Mysql), (("mssql", "sqlserver"), SqlServer), (("oracle",), Oracle)):
        if connection.type.partition("+")[0] in names:
            return kind(connection)
    raise ConfigError(
        f"Connection '{connection.id}' is not of a type that `source: sql` reads.",
        "The types are postgres, mysql, mariadb, sqlite, mssql and oracle.",
    )


def _url(driver: str, connection: Connection, **parts: Any) -> sa.URL:
    address = {
        "host": connection.host.strip("[]") or None,
        "port": connection.port,
        "database": connection.schema or None,
    }
    options = {name: str(value) for name, value in connection.extra.items() if not isinstance(value, dict)}
    given: dict[str, Any] = {**address, "query": options, **parts}
    return sa.URL.create(driver, connection.login or None, connection.password or None, **given)


def _code(error: BaseException) -> int:
    first = error.args[0] if error.args else 0
    first = first[0] if isinstance(first, tuple) else getattr(first, "code", first)
    return first if isinstance(first, int) else 0


class Mysql(AlchemyDatabase):
    product, package, quotes = "MySQL", "pymysql", "``"
    # Too many connections, shutdown, locks, killed or timed-out statements, and the network.
    _TRANSIENT = frozenset({1040, 1053, 1158, 1159, 1160, 1161, 1203, 1205, 1213, 1317, 1927, 1969, 3024, 4031})
    # Rights, names and syntax. Any other error may quote a row.
    _CONFIG = frozenset({1044, 1046, 1049, 1051, 1052, 1054, 1055, 1060, 1064, 1066, 1142, 1143, 1146, 1305, 1792})

    def __init__(self, connection: Connection) -> None:
        # The server hangs up on a client that takes net_write_timeout to read, as one does while it commits.
        arguments: dict[str, Any] = {"init_command": "SET time_zone = '+00:00', net_write_timeout = 3600"}
        if isinstance(connection.extra.get("ssl"), dict):
            arguments["ssl"] = connection.extra["ssl"]
        url = _url("mysql+pymysql", connection).update_query_dict({"charset": "utf8mb4"})
        super().__init__(connection, url, connect_args=arguments)
        self._driver = cast(Any, self._session.connection.driver_connection)
        self._result: Any = None
        self._driver.decoders.pop(11)  # TIME stays as the server writes it, from -838:59:59 to 838:59:59
        self._driver.decoders[16] = partial(int.from_bytes, byteorder="big")  # BIT
        with self._errors():
            self._session.exec_driver_sql("START TRANSACTION READ ONLY")

    def position(self, column: Column) -> tuple[str, str]:
        if column.type_name == "text":
            return f"CONVERT({column.sql} USING utf8mb4) COLLATE utf8mb4_bin", f"{column.sql} IS NOT NULL"
        if column.type_name == "time":  # 0000-00-00 means no date
            return column.sql, f"{column.sql} >= '0001-01-01' AND DAY({column.sql}) > 0 AND MONTH({column.sql}) > 0"
        return super().position(column)

    def _types(self, source: str, cursor: Any) -> Types:
        # Only the driver's own description says whether a column is unsigned or binary.
        return [self._type(field) for field in cursor._result.fields]

    @staticmethod
    def _type(field: Any) -> tuple[str, pa.DataType | None]:
        code, unsigned = field.type_code, field.flags & 32
        if code in (0, 246):
            return "number", pa.decimal128(38, field.scale) if field.length <= 40 and field.scale <= 30 else None
        if code in (1, 2, 3, 8, 9, 13, 16):
            wide = (code == 8 and unsigned) or (code == 16 and field.length == 64)
            return "number", pa.decimal128(20, 0) if wide else pa.int64()
        if code in (4, 5):
            return "number", pa.float64()
        if code in (7, 10, 12, 14):
            return "time", pa.date32() if code in (10, 14) else TIMESTAMP
        return ("bytes", pa.binary()) if field.charsetnr == 63 and code not in (6, 11, 245) else ("text", pa.string())

    def _execute(self, sql: str, params: Mapping[str, Any] | None = None) -> "sa.CursorResult[Any]":
        result = super()._execute(sql, params)
        self._result = self._driver._result  # the driver forgets it when the connection is cut
        return result

    def _abandon(self) -> None:
        if self._result:
            self._result.unbuffered_active = False

    def _kind_of_failure(self, error: BaseException, connecting: bool) -> type[PilakeError]:
        code = _code(error)
        if (
            code in self._TRANSIENT
            or 2002 <= code <= 2013
            or type(error).__name__ in ("InterfaceError", "InternalError")
        ):
            return TransientError
        return ConfigError if connecting or code in self._CONFIG else DataError


class Sqlite(AlchemyDatabase):
    """Any column can hold anything, so a declared type is taken only if the values agree."""

    # In double quotes, SQLite takes a name that it does not know for a string.
    product, quotes = "SQLite", "``"

    def __init__(self, connection: Connection, root: Path) -> None:
        name = "/".join(part for part in (connection.host, connection.schema) if part)
        path = next((path for path in (root / name, Path("/", name)) if path.is_file()), None)
        if path is None:
            raise ConfigError(
                f"Connection '{connection.id}' names the SQLite file {root / name}, which is not there.",
                "Write sqlite:///data/shop.db for a file in the workspace, or sqlite:////srv/shop.db for another.",
            )

        def read_only() -> sqlite3.Connection:
            driver = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", timeout, uri=True)
            driver.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
            return driver

        timeout = float(connection.extra.get("timeout", 30))
        super().__init__(connection, sa.URL.create("sqlite"), creator=read_only)

    def position(self, column: Column) -> tuple[str, str]:
        """Programs write times with a T or a space, and with or without a zone, so they are compared in one form."""
        sql = column.sql
        placed = f"{sql} IS NOT NULL AND {sql} <> ''"
        if self._preference(column.type_name) in (pa.int64(), pa.float64()):
            return sql, placed
        moment = f"CASE WHEN {sql} GLOB '[0-9][0-9][0-9][0-9]-*' THEN strftime('%Y-%m-%d %H:%M:%f', {sql}) END"
        return f"coalesce({moment}, {sql}) COLLATE BINARY", placed

    def _types(self, source: str, cursor: Any) -> Types:
        list(self.stream(f"CREATE TEMP VIEW pilake_scan AS SELECT * FROM {source}"))
        declared = [row[2].upper() for rows in self.stream("PRAGMA temp.table_info(pilake_scan)") for row in rows]
        list(self.stream("DROP VIEW temp.pilake_scan"))
        return [(name, None) for name in declared]

    def _preferred(self, scan: Scan) -> dict[str, pa.DataType]:
        kinds = {column.name: self._preference(column.type_name) for column in scan.columns}
        return {name: kind for name, kind in kinds.items() if kind is not None}

    @staticmethod
    def _preference(declared: str) -> pa.DataType | None:
        if sized := re.match(r"(?:DECIMAL|NUMERIC|MONEY)\b(?: *\( *\d+ *, *([12]?\d) *\))?", declared):
            return pa.decimal128(38, int(sized[1] or DEFAULT_SCALE))
        words = {
            "INT|BOOL": pa.int64(),
            "CHAR|CLOB|TEXT": pa.string(),
            "REAL|FLOA|DOUB": pa.float64(),
            "DATETIME|TIMESTAMP": TIMESTAMP,
            "DATE": pa.date32(),
        }
        return next((kind for pattern, kind in words.items() if re.search(pattern, declared)), None)

    def _bindable(self, value: Any) -> Any:
        return float(value) - abs(float(value)) * 1e-9 if isinstance(value, Decimal) else super()._bindable(value)

    def _kind_of_failure(self, error: BaseException, connecting: bool) -> type[PilakeError]:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR")):
            return TransientError
        return DataError if name.startswith("SQLITE_CORRUPT") or "JSON" in str(error) else ConfigError


class SqlServer(AlchemyDatabase):
    product, package, quotes = "SQL Server", "pymssql", "[]"
    # Deadlock, lock timeout, a database that is starting or moving; from 20000 on, the client's network errors.
    _TRANSIENT = frozenset({921, 922, 1205, 1222, 4221, 40197, 40501, 40613, *range(20002, 20018), 20047})
    _CONFIG = frozenset({102, 156, 207, 208, 229, 230, 911, 916, 1033, 4060, 4104, 8155, 8156, 18456})

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, _url("mssql+pymssql", connection))

    def _types(self, source: str, cursor: Any) -> Types:
        return [("", None) for _ in cursor.description]  # the driver gives no sizes, and one code for all numbers

    def _kind_of_failure(self, error: BaseException, connecting: bool) -> type[PilakeError]:
        code = _code(error)
        if code in self._CONFIG:
            return ConfigError
        return TransientError if code in self._TRANSIENT or connecting else DataError


class Oracle(AlchemyDatabase):
    product, package = "Oracle", "oracledb"
    _TRANSIENT = re.compile(r"DPY-(4011|6005)|ORA-(00054|00060|0103[34]|0108[9]|01555|0311[34]|03135|125\d\d|12170)")
    _CONFIG = re.compile(r"DPY-600[13]|ORA-(009\d\d|01017|01031|01045|2800[01])")

    def __init__(self, connection: Connection) -> None:
        query = {name: str(value) for name, value in connection.extra.items()}
        sid = query.pop("sid", None)
        if not sid and connection.schema:
            query.setdefault("service_name", connection.schema)
        super().__init__(connection, _url("oracle+oracledb", connection, database=sid, query=query))
        with self._errors():
            self._session.exec_driver_sql("ALTER SESSION SET TIME_ZONE = '+00:00'")

    def quote(self, name: str) -> str:
        """Oracle keeps an unquoted name in capitals."""
        return super().quote(name.upper() if re.fullmatch(r"[a-z][a-z0-9_$#]*", name) else name)

    def position(self, column: Column) -> tuple[str, str]:
        return self._value(column), f"{column.sql} IS NOT NULL"

    def _value(self, column: Column) -> str:
        """The driver drops a time's zone without converting it."""
        return f"SYS_EXTRACT_UTC({column.sql})" if column.type_name == "DB_TYPE_TIMESTAMP_TZ" else column.sql

    def _types(self, source: str, cursor: Any) -> Types:
        return [(code.name, self._number(digits, scale)) for _, code, _, _, digits, scale, _ in cursor.description]

    @staticmethod
    def _number(digits: int | None, scale: int | None) -> pa.DataType | None:
        if not digits or scale is None or not 0 <= scale <= digits <= 38:
            return None
        return pa.int64() if not scale and digits <= 18 else pa.decimal128(digits, scale)

    def _kind_of_failure(self, error: BaseException, connecting: bool) -> type[PilakeError]:
        if self._CONFIG.search(str(error)):
            return ConfigError
        return TransientError if self._TRANSIENT.search(str(error)) or connecting else DataError
