"""Oracle, through python-oracledb in its thin mode."""

import re
from typing import Any

import pyarrow as pa

from pilake.connections import Connection
from pilake.errors import ConfigError, DataError, PilakeError, TransientError
from pilake.lake.types import TIMESTAMP
from pilake.sources.fitting import DEFAULT_SCALE
from pilake.sources.sql.alchemy import AlchemyDatabase, Types, url_of
from pilake.sources.sql.database import Column, Scan

_NUMBER = "DB_TYPE_NUMBER"
_KINDS = {
    **dict.fromkeys(("DATE", "TIMESTAMP", "TIMESTAMP_TZ", "TIMESTAMP_LTZ"), TIMESTAMP),
    **dict.fromkeys(("CHAR", "NCHAR", "VARCHAR", "NVARCHAR", "LONG", "LONG_NVARCHAR", "CLOB", "NCLOB"), pa.string()),
    **dict.fromkeys(("RAW", "LONG_RAW", "BLOB"), pa.binary()),
    **dict.fromkeys(("BINARY_FLOAT", "BINARY_DOUBLE"), pa.float64()),
    "BOOLEAN": pa.bool_(),
}
# What only the driver's thick mode can do. No retry helps with these.
_NEEDS_CLIENT = {
    "DPY-3010": "That needs Oracle 12.1 or later. From 11g, export files, or read through a newer server's link.",
    "DPY-3015": "The password is stored in the form of Oracle 10g. Have it set again, on 12.1 or later.",
    "DPY-3001": "If the server demands native network encryption, have it accept TLS or plain connections.",
    "DPY-3012": "Read NCHAR and NVARCHAR2 columns with TO_CHAR in a `query`.",
}


class Oracle(AlchemyDatabase):
    product, package = "Oracle", "oracledb"
    _TRANSIENT = re.compile(r"DPY-(4011|6005)|ORA-(00054|00060|0103[34]|0108[9]|01555|0311[34]|03135|125\d\d|12170)")
    _CONFIG = re.compile(r"DPY-600[13]|ORA-(009\d\d|01017|01031|01045|2800[01])")

    def __init__(self, connection: Connection) -> None:
        query = {name: str(value) for name, value in connection.extra.items()}
        sid = query.pop("sid", None)
        if not sid and connection.schema:
            query.setdefault("service_name", connection.schema)
        super().__init__(connection, url_of("oracle+oracledb", connection, database=sid, query=query))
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
        return [
            (code.name, _number(digits, scale) if code.name == _NUMBER else _KINDS.get(code.name[len("DB_TYPE_") :]))
            for _, code, _, _, digits, scale, _ in cursor.description
        ]

    def _preferred(self, scan: Scan) -> dict[str, pa.DataType]:
        """A NUMBER with no size can hold a fraction, although the driver gives int for each whole value."""
        unsized = [column for column in scan.columns if column.type_name == _NUMBER and column.kind is None]
        return {column.name: pa.decimal128(38, DEFAULT_SCALE) for column in unsized}

    def failure(self, kind: type[PilakeError], text: str) -> PilakeError:
        error = super().failure(kind, text)
        if advice := next((advice for code, advice in _NEEDS_CLIENT.items() if code in text), None):
            return ConfigError(error.message, f"Pilake connects without Oracle's client library. {advice}")
        return error

    def _kind_of_failure(self, error: BaseException, connecting: bool) -> type[PilakeError]:
        if self._CONFIG.search(str(error)):
            return ConfigError
        return TransientError if self._TRANSIENT.search(str(error)) or connecting else DataError


def _number(digits: int | None, scale: int | None) -> pa.DataType | None:
    if digits and scale == -127:  # This is how the driver describes FLOAT.
        return pa.float64()
    if not digits or scale is None or not 0 <= scale <= digits <= 38:
        return None
    return pa.int64() if not scale and digits <= 18 else pa.decimal128(digits, scale)
