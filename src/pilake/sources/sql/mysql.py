"""MySQL and MariaDB, through PyMySQL."""

import struct
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import pyarrow as pa
import sqlalchemy as sa

from pilake.connections import Connection
from pilake.errors import ConfigError, DataError, PilakeError, TransientError
from pilake.lake.types import TIMESTAMP
from pilake.sources.sql.alchemy import AlchemyDatabase, Types, code_of, url_of
from pilake.sources.sql.database import Column
from pilake.sources.sql.mysql_options import driver_options


class Mysql(AlchemyDatabase):
    product, package, quotes = "MySQL", "pymysql", "``"
    # Too many connections, shutdown, locks, killed or timed-out statements, and the network.
    _TRANSIENT = frozenset({1040, 1053, 1158, 1159, 1160, 1161, 1203, 1205, 1213, 1317, 1927, 1969, 3024, 4031})
    # Rights, names and syntax. Any other error may quote a row.
    _CONFIG = frozenset({1044, 1046, 1049, 1051, 1052, 1054, 1055, 1060, 1064, 1066, 1142, 1143, 1146, 1305, 1792})

    def __init__(self, connection: Connection) -> None:
        # The server hangs up on a client that takes net_write_timeout to read, as one does while it commits.
        session = {"init_command": "SET time_zone = '+00:00', net_write_timeout = 3600", "charset": "utf8mb4"}
        url = url_of("mysql+pymysql", connection, query={})
        super().__init__(connection, url, connect_args=driver_options(connection) | session)
        self._driver = cast(Any, self._session.connection.driver_connection)
        self._result: Any = None
        self._driver.decoders.pop(11)  # TIME stays as the server writes it, from -838:59:59 to 838:59:59
        self._driver.decoders[16] = partial(int.from_bytes, byteorder="big")  # BIT
        with self._errors():
            self._session.exec_driver_sql("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            self._session.exec_driver_sql("START TRANSACTION READ ONLY")

    def position(self, column: Column) -> tuple[str, str]:
        if column.type_name == "text":
            return f"CONVERT({column.sql} USING utf8mb4) COLLATE utf8mb4_bin", f"{column.sql} IS NOT NULL"
        if column.type_name == "time":  # 0000-00-00 means no date
            return column.sql, f"{column.sql} >= '0001-01-01' AND DAY({column.sql}) > 0 AND MONTH({column.sql}) > 0"
        return super().position(column)

    def _value(self, column: Column) -> str:
        if column.type_name == "float":  # The server prints six digits of a FLOAT, and all of a DOUBLE.
            return f"{column.sql} + 0e0"
        return f"CAST({column.sql} AS BINARY)" if column.type_name == "vector" else column.sql

    def _converted(self, column: Column, values: Sequence[Any]) -> Sequence[Any]:
        return [value and _as_entered(value) for value in values] if column.type_name == "float" else values

    def _types(self, source: str, cursor: Any) -> Types:
        # Only the driver's own description says whether a column is unsigned or binary.
        return [self._type(field) for field in cursor._result.fields]

    @staticmethod
    def _type(field: Any) -> tuple[str, pa.DataType | None]:
        """The codes are those of `pymysql.constants.FIELD_TYPE`. 242 is VECTOR, and character set 63 is binary."""
        code, unsigned = field.type_code, field.flags & 32
        if code in (0, 246):
            return "number", pa.decimal128(38, field.scale) if field.length <= 40 and field.scale <= 30 else None
        if code in (1, 2, 3, 8, 9, 13, 16):
            wide = (code == 8 and unsigned) or (code == 16 and field.length == 64)
            return "number", pa.decimal128(20, 0) if wide else pa.int64()
        if code in (4, 5):
            # FLOAT(7,2) is printed to its places. 31 stands for a FLOAT that declares none.
            return "float" if code == 4 and field.scale >= 31 else "number", pa.float64()
        if code == 242:
            return "vector", pa.binary()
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
        code = code_of(error)
        if connecting and ("certificate verify failed" in str(error) or code == 2026):  # 2026: the server has no TLS.
            return ConfigError
        if (
            code in self._TRANSIENT
            or 2002 <= code <= 2013
            or type(error).__name__ in ("InterfaceError", "InternalError")
        ):
            return TransientError
        return ConfigError if connecting or code in self._CONFIG else DataError


def _as_entered(exact: float) -> float:
    """A FLOAT as MySQL shows it (19.9, not 19.899999618530273), unless that would be another FLOAT."""
    shown = float(f"{exact:.6g}")
    return shown if struct.pack("f", shown) == struct.pack("f", exact) else exact
