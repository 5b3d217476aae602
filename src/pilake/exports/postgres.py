"""A table in PostgreSQL as a target.

One transaction deletes the old rows and copies in the new, so the table keeps its grants, indexes and views. TRUNCATE,
or a swap of two tables, would be quicker, but would show an empty table to a reader whose transaction began earlier.
"""

from concurrent.futures import Future
from typing import Any

import adbc_driver_manager as adbc
import pyarrow as pa
import pyarrow.compute as pc

from pilake.connections import Connection
from pilake.errors import ConfigError, DataError, PilakeError, TransientError
from pilake.exports import tables
from pilake.exports.columns import TIME, WALL_CLOCK, is_json, plain
from pilake.exports.target import Announce
from pilake.lake.report import Report
from pilake.lake.types import TIMESTAMP
from pilake.sources.sql.database import bound
from pilake.sources.sql.postgres import Postgres

MAX_NAME_BYTES = 63  # The server would cut a longer name short, and say nothing.
LOCK_WAIT = "30s"  # Readers queue behind a change of columns while it waits.

# As the server's `format_type` spells them.
_TYPES = {
    pa.bool_(): "boolean",
    pa.int16(): "smallint",
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.string(): "text",
    pa.binary(): "bytea",
    pa.date32(): "date",
    TIME: "time without time zone",
    WALL_CLOCK: "timestamp without time zone",
    TIMESTAMP: "timestamp with time zone",
}
_COLUMNS = """
SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = to_regclass(:table) AND attnum > 0 AND NOT attisdropped
"""
_VIEWS = """
SELECT attname::text, ev_class::regclass::text FROM pg_depend
JOIN pg_rewrite ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid
JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
WHERE refobjid = to_regclass(:table)
"""
_FOREIGN_KEYS = "SELECT conrelid::regclass::text FROM pg_constraint WHERE confrelid = to_regclass(:table)"


class PostgresTarget(Postgres):
    refusal = tables.REFUSAL

    def __init__(self, connection: Connection, table: str) -> None:
        schema, _, self._name = table.rpartition(".")
        _require_short(self._name)
        super().__init__(connection)
        self.name, self.place = f"the table {table} of connection '{connection.id}'", tables.address_of(connection)
        self._run("ROLLBACK")  # A session starts with a transaction that can only read.
        self._schema = schema or self._all("SELECT current_schema()::text")[0][0] or "public"
        self._table = f"{self.quote(self._schema)}.{self.quote(self._name)}"

    def stamp(self) -> str | None:
        found = self._all("SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE oid = to_regclass(:table)")
        return tables.stamp_in(found[0][0]) if found else None

    def holds(self, rows: int) -> bool:
        return self._all(f"SELECT count(*) FROM {self._table}") == [(rows,)]

    def replace(self, rows: pa.RecordBatchReader, found: str | None, announce: Announce, report: Report) -> None:
        if self._codec:
            raise ConfigError(f"The database of {self.name} has no encoding.", "Export to one that is in UTF8.")
        rows, stamp = plain(rows), tables.new_stamp()
        columns = {_require_short(field.name): _type_of(field) for field in rows.schema}
        # With row security off, a policy that would hide rows from the DELETE is an error.
        self._run("SET row_security = off")
        self._run(f"SET lock_timeout = '{LOCK_WAIT}'")
        self._run("BEGIN ISOLATION LEVEL READ COMMITTED")
        dropped = []
        if found is None:
            listed = ", ".join(f"{self.quote(name)} {kind}" for name, kind in columns.items())
            self._run(f"CREATE TABLE {self._table} ({listed})")
        else:
            self._empty(found)
            dropped = self._alter(columns)
        self._copy(rows)
        self._run(f"COMMENT ON TABLE {self._table} IS {tables.comment_of(stamp)}")
        announce(stamp)
        self._run("COMMIT")
        tables.warn_of_dropped(dropped, self.name, report)

    def failure(self, kind: type[PilakeError], text: str) -> PilakeError:
        error = super().failure(kind, text)
        if kind is ConfigError:
            return kind(error.message, "Check the connection, that the schema exists, and the login's rights in it.")
        if "lock timeout" in text:
            return kind(error.message, "Another session is using the table. End its transaction, and run again.")
        return error

    def _empty(self, found: str) -> None:
        self._run(f"LOCK {self._table} IN SHARE ROW EXCLUSIVE MODE")  # It keeps out writers, and no reader.
        if self.stamp() != found:
            raise TransientError(f"Something else has just replaced {self.name}.", "Try again.")
        if others := self._all(_FOREIGN_KEYS):
            raise tables.refuse_foreign_key(self.name, others[0][0])
        self._run(f"DELETE FROM {self._table}")

    def _alter(self, columns: dict[str, str]) -> list[str]:
        """Gives the columns that were dropped."""
        dropped, retyped, added = tables.column_changes(dict(self._all(_COLUMNS)), columns)
        for column, view in self._all(_VIEWS) if dropped or retyped else []:
            if column in (*dropped, *retyped):
                change = f"is now {columns[column]}" if column in columns else "is gone"
                raise ConfigError(
                    f"The column `{column}` {change}, but the view {view} reads it from {self.name}.",
                    "Drop that view, run again, and make it anew. Or give the column its old name and type.",
                )
        changes = [f"DROP {self.quote(name)}" for name in dropped]
        changes += [f"ALTER {self.quote(name)} TYPE {columns[name]} USING NULL" for name in retyped]
        changes += [f"ADD {self.quote(name)} {columns[name]}" for name in added]
        if changes:
            self._run(f"ALTER TABLE {self._table} {', '.join(changes)}")
        return dropped

    def _copy(self, rows: pa.RecordBatchReader) -> None:
        """The next batch is read while the driver sends one."""
        sending: Future[None] | None = None
        for batch in rows:
            if sending:
                sending.result()
            sending = self._thread.submit(self._send, batch)
        if sending:
            sending.result()

    def _send(self, batch: pa.RecordBatch) -> None:
        options = {"target_db_schema": self._schema, "target_table": self._name, "mode": "adbc.ingest.mode.append"}
        try:
            with self._errors(), adbc.AdbcStatement(self._session) as statement:
                statement.set_options(**{f"adbc.ingest.{name}": value for name, value in options.items()})
                statement.bind(batch)
                self._update(statement)
        except PilakeError:
            for field, column in zip(batch.schema, batch.columns, strict=True):
                if field.type == pa.string() and pc.any(pc.match_substring(column, "\0")).as_py():
                    raise DataError(
                        f"The column `{field.name}` has a NUL character, which PostgreSQL cannot keep in text.",
                        f"Take it out in the query, with replace({field.name}, chr(0), '').",
                    ) from None
            raise

    def _run(self, sql: str) -> None:
        def run() -> None:
            with self._errors(), adbc.AdbcStatement(self._session) as statement:
                statement.set_sql_query(bound(sql, None, str))
                self._update(statement)

        self._thread.submit(run).result()

    def _update(self, statement: adbc.AdbcStatement) -> None:
        self._statement = statement  # `close` cancels it, if the task is stopped meanwhile.
        try:
            statement.execute_update()
        finally:
            self._statement = None

    def _all(self, sql: str) -> list[tuple[Any, ...]]:
        table = {"table": bound(self._table, None, str)} if ":table" in sql else None
        return [row for rows in self.stream(sql, table) for row in rows]


def _type_of(field: pa.Field) -> str:
    if pa.types.is_decimal(field.type):
        return f"numeric({field.type.precision},{field.type.scale})"
    return "json" if is_json(field) else _TYPES[field.type]


def _require_short(name: str) -> str:
    if len(name.encode()) > MAX_NAME_BYTES:
        raise ConfigError(f"The name `{name}` is longer than PostgreSQL's {MAX_NAME_BYTES} bytes.", "Shorten it.")
    return name
