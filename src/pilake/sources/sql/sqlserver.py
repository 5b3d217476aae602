"""SQL Server, through pymssql."""

import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pilake.connections import Connection
from pilake.errors import ConfigError, DataError, PilakeError, TransientError
from pilake.lake.types import TIMESTAMP
from pilake.sources.sql.alchemy import AlchemyDatabase, Types, code_of, url_of
from pilake.sources.sql.database import COLON, Scan

_TYPE_NAME = 5  # Where system_type_name is in a row of sp_describe_first_result_set.
_KINDS = {
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint"), pa.int64()),
    **dict.fromkeys(("money", "smallmoney"), pa.decimal128(19, 4)),
    **dict.fromkeys(("real", "float"), pa.float64()),
    **dict.fromkeys(("smalldatetime", "datetime", "datetime2", "datetimeoffset"), TIMESTAMP),
    **dict.fromkeys(("char", "varchar", "text", "nchar", "nvarchar", "ntext", "time", "uniqueidentifier"), pa.string()),
    # SQL Server's `timestamp` is a row version, and not a time.
    **dict.fromkeys(("binary", "varbinary", "image", "timestamp"), pa.binary()),
    "bit": pa.bool_(),
    "date": pa.date32(),
}


class SqlServer(AlchemyDatabase):
    product, package, quotes = "SQL Server", "pymssql", "[]"
    scans_can_miss_rows = True
    # Deadlock, lock timeout, a database that is starting or moving; from 20000 on, the client's network errors.
    _TRANSIENT = frozenset({921, 922, 1205, 1222, 4221, 40197, 40501, 40613, *range(20002, 20018), 20047})
    _CONFIG = frozenset({102, 156, 207, 208, 229, 230, 911, 916, 1033, 4060, 4104, 8155, 8156, 18456})

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, url_of("mssql+pymssql", connection))

    def scan_of(self, *, table: str | None, query: str | None) -> Scan:
        scan = super().scan_of(table=table, query=query)
        described = {"query": f"SELECT * FROM {scan.source}".replace(COLON, ":")}
        try:
            rows = [
                row for batch in self.stream("EXEC sp_describe_first_result_set :query", described) for row in batch
            ]
        except DataError:  # Servers before 2012 lack the procedure, so there the values decide.
            return scan
        names = [row[_TYPE_NAME] or "" for row in rows]
        typed = zip(scan.columns, names, strict=True)
        return replace(scan, columns=[replace(column, type_name=name, kind=_kind(name)) for column, name in typed])

    def _types(self, source: str, cursor: Any) -> Types:
        return [("", None) for _ in cursor.description]  # the driver gives no sizes, and one code for all numbers

    def _kind_of_failure(self, error: BaseException, connecting: bool) -> type[PilakeError]:
        code = code_of(error)
        if code in self._CONFIG:
            return ConfigError
        return TransientError if code in self._TRANSIENT or connecting else DataError


def _kind(type_name: str) -> pa.DataType | None:
    if sized := re.fullmatch(r"(?:decimal|numeric)\((\d+),(\d+)\)", type_name):
        return pa.decimal128(int(sized[1]), int(sized[2]))
    return _KINDS.get(type_name.partition("(")[0])
