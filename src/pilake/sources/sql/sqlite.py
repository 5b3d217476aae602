"""SQLite files."""

import re
import sqlite3
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from pilake.connections import Connection
from pilake.errors import ConfigError, DataError, PilakeError, TransientError
from pilake.lake.types import TIMESTAMP
from pilake.sources.fitting import DEFAULT_SCALE
from pilake.sources.sql.alchemy import AlchemyDatabase, Types
from pilake.sources.sql.database import Column, Scan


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
        timeout = float(connection.extra.get("timeout", 30))

        def read_only() -> sqlite3.Connection:
            driver = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", timeout, uri=True)
            driver.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
            return driver

        super().__init__(connection, sa.URL.create("sqlite"), creator=read_only)
        with self._errors():
            self._session.exec_driver_sql("BEGIN")  # Every query of a load then sees the same rows.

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
        """SQLite takes no Decimal. The float is a little lower, so that rounding cannot put a cursor past a row."""
        return float(value) - abs(float(value)) * 1e-9 if isinstance(value, Decimal) else super()._bindable(value)

    def _kind_of_failure(self, error: BaseException, connecting: bool) -> type[PilakeError]:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR")):
            return TransientError
        return DataError if name.startswith("SQLITE_CORRUPT") or "JSON" in str(error) else ConfigError
