"""A table in MySQL or MariaDB as a target.

One transaction deletes the old rows and inserts the new. But any change to a table's columns commits at once there, so
a table that is new or has other columns is filled under another name, and then takes the place of the old in one step.
"""

import re
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pilake.connections import Connection
from pilake.errors import ConfigError, DataError, PilakeError
from pilake.exports import tables
from pilake.exports.columns import TIME, WALL_CLOCK, on_the_clock, plain
from pilake.exports.target import Announce
from pilake.lake.report import Report
from pilake.pipeline.context import short_digest
from pilake.sources.sql.database import bound
from pilake.sources.sql.mysql import Mysql

LOCK_WAIT_SECONDS = 30  # Readers queue behind a rename while it waits.
_ROWS_AT_ONCE = 4096

# As `information_schema` spells them. TIMESTAMP ends in 2038, and JSON would round a decimal.
_TYPES = {
    pa.bool_(): "tinyint(1)",
    pa.int16(): "smallint",
    pa.int32(): "int",
    pa.int64(): "bigint",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "longtext",
    pa.binary(): "longblob",
    pa.date32(): "date",
    TIME: "time(6)",
    WALL_CLOCK: "datetime(6)",
}


class MysqlTarget(Mysql):
    refusal = tables.REFUSAL

    def __init__(self, connection: Connection, table: str) -> None:
        schema, _, name = table.rpartition(".")
        if not (schema := schema or connection.schema):
            raise ConfigError(f"Connection '{connection.id}' names no database.", "Write `table` as DATABASE.NAME.")
        super().__init__(connection)
        self.name, self.place = f"the table {table} of connection '{connection.id}'", tables.address_of(connection)
        self._names = {"schema": schema, "name": name}
        self._table, self._new, self._old = (
            f"{self.quote(schema)}.{self.quote(one)}"
            for one in (name, f"_pilake_new_{short_digest(name)}", f"_pilake_old_{short_digest(name)}")
        )
        self._run("ROLLBACK")  # A session starts with a transaction that can only read.
        # A server that is not strict would cut a value to fit.
        self._run(f"SET sql_mode = 'STRICT_ALL_TABLES', lock_wait_timeout = {LOCK_WAIT_SECONDS}")

    def stamp(self) -> str | None:
        found = self._about("table_comment", "tables")
        return tables.stamp_in(found[0][0]) if found else None

    def holds(self, rows: int) -> bool:
        return list(self.stream(f"SELECT count(*) FROM {self._table}")) == [[(rows,)]]

    def replace(self, rows: pa.RecordBatchReader, found: str | None, announce: Announce, report: Report) -> None:
        rows = plain(on_the_clock(rows, "UTC"))
        columns = {field.name: _type_of(field) for field in rows.schema}
        # MariaDB adds a width to the name of an integer's type.
        stored = self._about("column_name, column_type", "columns")
        old = {name: re.sub(r"(?<=int)\((?!1\))\d+\)", "", kind) for name, kind in stored}
        if others := self._about("table_name", "key_column_usage", "referenced_table_schema", "referenced_table_name"):
            raise tables.refuse_foreign_key(self.name, others[0][0])
        self._run(f"DROP TABLE IF EXISTS {self._new}, {self._old}")  # A killed process may have left them.
        if found and old == columns and self._about("engine", "tables") == [("InnoDB",)]:
            self._run(f"DELETE FROM {self._table}")
            self._insert(self._table, rows)
            announce(found)
            self._run("COMMIT")
            return
        try:
            self._swap(rows, old if found else None, columns, announce)
        except PilakeError:
            with suppress(PilakeError):
                self._run("ROLLBACK")
                self._run(f"DROP TABLE IF EXISTS {self._new}")
            raise
        tables.warn_of_dropped(tables.column_changes(old, columns)[0], self.name, report)

    def failure(self, kind: type[PilakeError], text: str) -> PilakeError:
        error = super().failure(kind, text)
        if kind is ConfigError:
            rights = "SELECT, INSERT, DELETE, CREATE, ALTER and DROP"
            return kind(error.message, f"Check the connection, and that its login may {rights} in the database.")
        if "Lock wait timeout" in text:
            return kind(error.message, "Another session is using the table. End its transaction, and run again.")
        return error

    def _swap(
        self, rows: pa.RecordBatchReader, old: dict[str, str] | None, columns: dict[str, str], announce: Announce
    ) -> None:
        """Grants and views go by a table's name, so they stay. The indexes are copied."""
        stamp = tables.new_stamp()
        options = f"ENGINE = InnoDB, COMMENT = {tables.comment_of(stamp)}"
        defined = {name: f"{self.quote(name)} {kind}" for name, kind in columns.items()}
        if old is None:
            self._run(f"CREATE TABLE {self._new} ({', '.join(defined.values())}) CHARACTER SET utf8mb4, {options}")
        else:
            if triggers := self._about("trigger_name", "triggers", "event_object_schema", "event_object_table"):
                raise ConfigError(
                    f"The columns have changed, and {self.name} would lose its trigger {triggers[0][0]}.",
                    "Drop the trigger, run again, and make it anew.",
                )
            dropped, retyped, added = tables.column_changes(old, columns)
            changes = [f"DROP {self.quote(name)}" for name in dropped] + [f"MODIFY {defined[name]}" for name in retyped]
            changes += [f"ADD {defined[name]}" for name in added]
            self._run(f"CREATE TABLE {self._new} LIKE {self._table}")
            self._run(f"ALTER TABLE {self._new} {', '.join([*changes, options])}")
        self._insert(self._new, rows)
        self._run("COMMIT")
        # A transaction that began before that commit would find the table empty. After a rebuild, it gets an error.
        self._run(f"ALTER TABLE {self._new} FORCE, ALGORITHM = COPY")
        announce(stamp)
        aside = "" if old is None else f"{self._table} TO {self._old}, "
        self._run(f"RENAME TABLE {aside}{self._new} TO {self._table}")
        self._run(f"DROP TABLE IF EXISTS {self._old}")

    def _insert(self, table: str, rows: pa.RecordBatchReader) -> None:
        into = bound(f"{table} ({', '.join(map(self.quote, rows.schema.names))})", None, str).replace("%", "%%")
        sql = f"INSERT INTO {into} VALUES ({', '.join(['%s'] * len(rows.schema))})"
        for batch in rows:
            _require_finite(batch)
            for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
                columns = [column.to_pylist() for column in batch.slice(start, _ROWS_AT_ONCE).columns]
                with self._errors():
                    self._session.exec_driver_sql(sql, list(zip(*columns, strict=True)))

    def _run(self, sql: str) -> None:
        list(self.stream(sql))

    def _about(self, what: str, catalog: str, schema: str = "table_schema", name: str = "table_name") -> list[Any]:
        sql = f"SELECT {what} FROM information_schema.{catalog} WHERE {schema} = :schema AND {name} = :name"
        return [row for rows in self.stream(sql, self._names) for row in rows]


def _type_of(field: pa.Field) -> str:
    kind = field.type
    return f"decimal({kind.precision},{kind.scale})" if pa.types.is_decimal(kind) else _TYPES[kind]


def _require_finite(batch: pa.RecordBatch) -> None:
    for field, column in zip(batch.schema, batch.columns, strict=True):
        if pa.types.is_floating(field.type) and not pc.all(pc.is_finite(column), min_count=0).as_py():
            raise DataError(
                f"The column `{field.name}` has NaN or infinity, which MySQL cannot keep.",
                f"Make them NULL in the query, with CASE WHEN isfinite({field.name}) THEN {field.name} END.",
            )
