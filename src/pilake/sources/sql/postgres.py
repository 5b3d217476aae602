"""PostgreSQL through ADBC, which reads a binary COPY straight into Arrow."""

import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any
from urllib.parse import quote, urlencode

import adbc_driver_manager as adbc
import adbc_driver_postgresql
import pyarrow as pa
import pyarrow.compute as pc
from adbc_driver_manager._reader import AdbcRecordBatchReader  # pyarrow's own reader drops an error's SQLSTATE

from pilake.connections import Connection
from pilake.errors import ConfigError, DataError, PilakeError, TransientError
from pilake.sources.fitting import DEFAULT_SCALE, scale_of
from pilake.sources.sql.database import BATCH_BYTES, Batch, Column, Database, Scan, bound, distinct, select
from pilake.sources.sql.postgres_encoding import codec_of, decoded, in_ascii, names_of, wrong_encoding

_TEXT = {"text", "varchar", "bpchar", "name"}
_INTEGERS = {"int2", "int4", "int8"}
_TIMES = {"date", "timestamp", "timestamptz"}
_NATIVE = {"bool", "float4", "float8", "bytea", *_INTEGERS, *_TEXT}
_OPTIONS = {
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl", "channel_binding", "options", "host"),
    *("connect_timeout", "application_name", "target_session_attrs", "keepalives_idle", "gssencmode"),
}
_DEFAULTS = {"connect_timeout": 30, "application_name": "pilake", "keepalives_idle": 60, "keepalives_interval": 10}
# Connection, rollback, resources, locks, shutdown or cancellation, and system errors.
_TRANSIENT_STATES = ("08", "40", "53", "55P03", "57", "58")
# A refused connection has no SQLSTATE, only words.
_REFUSED = re.compile(
    "authentication failed|autenticação|does not exist|não existe|pg_hba|no password|invalid|permission"
    "|certificate|SSL was required"
)


class Postgres(Database):
    product = "PostgreSQL"

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._statement: adbc.AdbcStatement | None = None
        # The driver waits in C, where no timeout or Ctrl-C could reach it, so it waits in another thread.
        self._thread = ThreadPoolExecutor(1)
        self._codec = codec_of(connection)
        with self._errors(connecting=True):
            self._database = adbc_driver_postgresql.connect(_uri(connection, "SQL_ASCII" if self._codec else "UTF8"))
            self._session = adbc.AdbcConnection(self._database)
            self._execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        if self._codec and list(self.stream("SELECT current_setting('server_encoding')")) != [[("SQL_ASCII",)]]:
            self._codec = None  # This database knows its own encoding, and converts from it.
            with self._errors():
                self._execute("SET client_encoding = 'UTF8'")

    def close(self) -> None:
        with suppress(adbc.Error, RuntimeError):
            if self._statement:
                self._statement.cancel()
        self._thread.submit(self._release)
        self._thread.shutdown(wait=self._statement is None)

    def _release(self) -> None:
        for handle in (self._statement, self._session, self._database):
            with suppress(adbc.Error, RuntimeError):
                if handle:
                    handle.close()

    def stream(self, sql: str, params: Mapping[str, Any] | None = None) -> Iterator[list[tuple[Any, ...]]]:
        for batch in self._read(sql, params):
            columns = [_python(column, field) for column, field in zip(batch.columns, batch.schema, strict=True)]
            if batch.num_rows:
                yield list(zip(*columns, strict=True))

    def scan_of(self, *, table: str | None, query: str | None) -> Scan:
        source = self.subquery(query) if query else f"{self.table(table or '')} q"
        with self._errors():
            schema = self._describe(source)
        if not len(schema):
            raise ConfigError("The table or query has no columns.")
        columns = [
            Column(name, f"c{number}", _type_name(field), _declared(field))
            for number, (name, field) in enumerate(zip(distinct(names_of(schema, self._codec)), schema, strict=True))
        ]
        return Scan(f"{source}({', '.join(column.sql for column in columns)})", columns)

    def hides_rows(self, scan: Scan) -> bool:
        """With row_security off, the server refuses a query that a policy would filter, through views and joins too."""
        with self._errors():
            self._execute("SAVEPOINT probe")
            try:
                self._execute("SET LOCAL row_security = off")
                self._describe(scan.source)
            except adbc.Error as error:
                return error.sqlstate == "42501"
            finally:
                self._execute("ROLLBACK TO probe")
        return False

    def position(self, column: Column) -> tuple[str, str]:
        if column.type_name in _TIMES:
            return column.sql, _finite(column)
        if column.type_name in ("numeric", "float4", "float8"):
            return column.sql, f"{column.sql} IS NOT NULL AND {column.sql}::text !~ '[NI]'"
        if column.type_name in {"bool", "bytea", *_INTEGERS}:
            return super().position(column)
        return f'{column.sql}::text COLLATE "C"', f"{column.sql} IS NOT NULL"

    def batches(
        self, scan: Scan, where: str = "", params: Mapping[str, Any] | None = None, position: str = ""
    ) -> Iterator[Batch]:
        selected = [_selected(column) for column in scan.columns]
        asides = {column.name: aside for column, (_, aside) in zip(scan.columns, selected, strict=True) if aside}
        expressions = [value for value, _ in selected] + list(asides.values()) + ([position] if position else [])
        listed = [f"{expression} AS e{number}" for number, expression in enumerate(expressions)]
        sql = select(listed, scan, where, position)
        kinds = {name: kind for name, kind in scan.stored.items() if kind == pa.string() or pa.types.is_decimal(kind)}
        kinds |= scan.hints()
        for batch in self._read(sql, params):
            arrays = batch.columns
            pairs = zip(scan.columns, arrays, strict=False)
            values = {column.name: _value(column, array, kinds) for column, array in pairs}
            set_aside = zip(asides, arrays[len(values) :], strict=False)
            last = arrays[-1]
            yield Batch(
                values,
                _decimals(last.storage) if position and isinstance(last, pa.ExtensionArray) else last,
                preferred=kinds,
                aside={name: array.to_pylist() for name, array in set_aside if array.null_count < len(array)},
            )

    def _encoded(self, sql: str) -> str:
        return in_ascii(sql, self._codec) if self._codec else sql

    def _execute(self, sql: str) -> None:
        with adbc.AdbcStatement(self._session) as statement:
            statement.set_sql_query(sql)
            statement.execute_update()

    def _describe(self, source: str) -> pa.Schema:
        with adbc.AdbcStatement(self._session) as described:
            described.set_sql_query(self._encoded(bound(f"SELECT * FROM {source}", None, str)))
            handle = self._thread.submit(described.execute_schema).result()
            return pa.Schema._import_from_c(handle.address)

    def _read(self, sql: str, params: Mapping[str, Any] | None) -> Iterator[pa.RecordBatch]:
        with self._errors():
            self._statement = running = adbc.AdbcStatement(self._session)
            running.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(BATCH_BYTES)})
            # COPY takes no parameters, and without COPY the driver holds the whole result in memory.
            running.set_sql_query(self._encoded(bound(sql, params, lambda name: _literal((params or {})[name]))))
            handle, _ = self._thread.submit(running.execute_query).result()
            reader = AdbcRecordBatchReader._import_from_c(handle.address)
        empty = True
        while True:
            with self._errors():
                batch = self._thread.submit(next, reader, None).result()
                batch = decoded(batch, self._codec) if self._codec and batch is not None else batch
            if batch is None:
                break
            empty = False
            yield batch
        schema = reader.schema
        reader.close()
        running.close()
        self._statement = None
        if empty:
            yield pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)

    @contextmanager
    def _errors(self, *, connecting: bool = False) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise wrong_encoding(self.connection) from None
        except (adbc.Error, OSError, pa.ArrowException) as error:
            state = getattr(error, "sqlstate", None) or ""
            if state == "22021" or (connecting and "invalid byte sequence" in str(error)):
                raise wrong_encoding(self.connection) from None
            text = re.sub(r"^([A-Z_]+: |\[libpq\] |Failed to \w+ query: |.*?\]: |ERROR: +)+", "", str(error))
            kind: type[PilakeError] = DataError
            if (connecting and _REFUSED.search(text)) or state.startswith(("42", "28", "3D", "3F", "0A", "25")):
                kind = ConfigError
            elif not state or state.startswith(_TRANSIENT_STATES):
                kind = TransientError
            raise self.failure(kind, text) from None


def _uri(connection: Connection, encoding: str) -> str:
    given = {name: value for name, value in connection.extra.items() if name in _OPTIONS}
    parts = {
        "host": connection.host.strip("[]"),
        "port": connection.port,
        "user": connection.login,
        "password": connection.password,
        "dbname": connection.schema,
        "client_encoding": encoding,
    }
    options = {**_DEFAULTS, **{name: value for name, value in parts.items() if value}, **given}
    return "postgresql://?" + urlencode(options, quote_via=quote)


def _literal(value: Any) -> str:
    """An untyped literal, which the server reads as the type that it is compared with."""
    if value is None:
        return "NULL"
    text = "\\x" + value.hex() if isinstance(value, bytes) else str(value)
    if isinstance(value, Decimal) and value == value.to_integral_value():
        text = str(int(value))
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _type_name(field: pa.Field) -> str:
    return (field.metadata or {}).get(b"POSTGRESQL:type", b"").decode(errors="replace")


def _declared(field: pa.Field) -> pa.DataType | None:
    """Integers are all 64-bit, so that a key which outgrows its type at the source still fits."""
    name = _type_name(field)
    if name in _INTEGERS:
        return pa.int64()
    modifier = int((field.metadata or {}).get(b"POSTGRESQL:typmod", -1)) - 4
    precision, scale = modifier >> 16, modifier & 0xFFFF
    return pa.decimal128(precision, scale) if name == "numeric" and 0 <= scale <= precision <= 38 else None


def _finite(column: Column) -> str:
    zone = "+00" if column.type_name == "timestamptz" else ""
    return f"{column.sql} >= '0001-01-01 00:00{zone}' AND {column.sql} < '10000-01-01 00:00{zone}'"


def _selected(column: Column) -> tuple[str, str]:
    """The expression for a column, and one for its values that the driver would change, as text."""
    name, sql = column.type_name, column.sql
    if name in _TIMES:  # infinity, and years that other programs cannot show
        return f"CASE WHEN {_finite(column)} THEN {sql} END", f"CASE WHEN NOT ({_finite(column)}) THEN {sql}::text END"
    if name.startswith("_"):  # an array, which the driver flattens if it has several dimensions
        cast = "" if name[1:] in _NATIVE else "::text[]"
        nested = f"array_ndims({sql}) > 1"
        return f"CASE WHEN {nested} THEN NULL ELSE {sql}{cast} END", f"CASE WHEN {nested} THEN to_json({sql})::text END"
    if name == "money":
        return f"{sql}::numeric", ""
    return (sql if name in _NATIVE or name == "numeric" else f"{sql}::text"), ""


def _value(column: Column, array: pa.Array, kinds: dict[str, pa.DataType]) -> pa.Array | list[Any]:
    """The driver gives numeric as text. `kinds` keeps the type chosen for one that declares no size."""
    if column.type_name not in ("numeric", "money"):
        return array
    texts = array.storage
    if column.name not in kinds:
        kinds[column.name] = _roomy(_decimals(texts))
    kind = kinds[column.name]
    if kind == pa.string():
        return texts
    shape = rf"^-?(0|\d{{0,{kind.precision - kind.scale}}})(\.\d{{0,{kind.scale}}})?$"
    if column.kind is not None or pc.all(pc.match_substring_regex(texts, shape), min_count=0).as_py():
        with suppress(pa.ArrowInvalid):  # NaN
            return texts.cast(kind)
    return _decimals(texts)


def _roomy(numbers: list[Any]) -> pa.DataType:
    finite = [number for number in numbers if isinstance(number, Decimal)]
    scale = max([DEFAULT_SCALE, *map(scale_of, finite)])
    whole = max([1, *(number.adjusted() + 1 for number in finite)])
    return pa.decimal128(38, scale) if whole + scale <= 38 else pa.string()


def _decimals(texts: pa.Array) -> list[Any]:
    """The driver writes nan, inf and -inf for the values that are not finite, and those become floats."""
    return [text and (float(text) if "n" in text else Decimal(text)) for text in texts.to_pylist()]


def _python(column: pa.Array, field: pa.Field) -> list[Any]:
    name = _type_name(field)
    if name == "numeric":
        return _decimals(column.storage)
    if name == "xml":
        return [value and value.decode() for value in column.to_pylist()]
    return column.to_pylist()
