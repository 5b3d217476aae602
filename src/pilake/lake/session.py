"""A DuckDB connection that reads the lake."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb
import pyarrow as pa

from pilake.errors import ConfigError, DataError, PilakeError, TransientError
from pilake.lake.catalog import Lake
from pilake.lake.layout import table_folder
from pilake.lake.quoting import escaped, identifier, literal, qualified, sql_type
from pilake.lake.selection import Selection
from pilake.lake.selection_sql import needs_addresses, newest_by_address, selected
from pilake.lake.snapshot import DataFile, Snapshot
from pilake.lake.store import BucketStore

if TYPE_CHECKING:
    from pilake.lake.bucket_files import BucketFiles

T = TypeVar("T")
BATCH_ROWS = 32_768
_ABOUT_THE_SQL = ("Parser", "Binder", "Catalog", "Not implemented", "Permission", "Dependency", "Missing Extension")


class Session:
    """Memory is bounded by PILAKE_SQL_MEMORY; larger joins and sorts spill to the scratch folder."""

    def __init__(self, lake: Lake, scratch: Path) -> None:
        self.lake = lake
        self._files: BucketFiles | None = None
        self._thread = ThreadPoolExecutor(1)
        settings = lake.workspace.settings
        try:
            self.connection = duckdb.connect(
                config={
                    "autoinstall_known_extensions": False,
                    "autoload_known_extensions": False,
                    "python_enable_replacements": False,
                    "memory_limit": settings.sql_memory,
                    "threads": settings.sql_threads or min(os.cpu_count() or 1, 4),
                    # These threads read ahead, which hides a server's delay and costs memory.
                    "async_threads": 2 if lake.store.s3 else 0,
                    "temp_directory": str(scratch / "spill"),
                    "enable_external_file_cache": False,
                }
            )
        except duckdb.Error as error:
            raise ConfigError(f"PILAKE_SQL_MEMORY or PILAKE_SQL_THREADS is wrong: {error}") from None
        self.run(f"SET TimeZone = 'UTC'; SET file_search_path = {literal(str(lake.workspace.root))}")
        with suppress(duckdb.InvalidInputException):  # In a notebook that cannot draw the bar, it is off already.
            self.run("SET enable_progress_bar = false")

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        self.connection.close()

    def run(self, sql: str) -> None:
        self._interruptibly(lambda: self.connection.execute(sql))

    def row(self, sql: str) -> tuple[Any, ...]:
        return self._interruptibly(lambda: self.connection.execute(sql).fetchall()[0])

    def count(self, rows: str) -> int:
        """`rows` is what follows FROM."""
        return int(self.row(f"SELECT count(*) FROM {rows}")[0])

    def keep(self, name: str, sql: str) -> int:
        """Store a query's rows as a temporary table, and give their number."""
        return int(self.row(f"CREATE OR REPLACE TEMP TABLE {name} AS {sql}")[0])

    def define(self, name: str, sql: str) -> None:
        """Make a view. A name with a dot goes in that schema."""
        schema, _, _ = name.rpartition(".")
        if schema:
            self.run(f"CREATE SCHEMA IF NOT EXISTS {identifier(schema)}")
        self.run(f"CREATE OR REPLACE {'' if schema else 'TEMP '}VIEW {qualified(name)} AS {sql}")

    def stream(self, sql: str, parameters: Mapping[str, object] | None = None) -> pa.RecordBatchReader:
        """A query's rows. The next query ends the stream."""
        result = self._interruptibly(lambda: self.connection.sql(sql, params=parameters or None))
        if result is None:
            return pa.table({}).to_reader()
        reader = self._interruptibly(lambda: result.to_arrow_reader(BATCH_ROWS))

        def batches() -> Iterator[pa.RecordBatch]:
            while (batch := self._interruptibly(lambda: next(reader, None))) is not None:
                yield batch

        return pa.RecordBatchReader.from_batches(reader.schema, batches())

    def _interruptibly(self, call: Callable[[], T]) -> T:
        """Python handles a signal, such as a timeout or Ctrl+C, only on a main thread that is not inside DuckDB."""
        future = self._thread.submit(call)
        try:
            return future.result()
        finally:
            while not future.done():
                self.connection.interrupt()
                wait([future], 0.1)

    def schema(self, relation: str) -> pa.Schema:
        return self.stream(f"SELECT * FROM {relation} LIMIT 0").schema

    def location(self, key: str, size: int) -> str:
        """The name by which DuckDB opens one object of the lake."""
        store = self.lake.store
        if not isinstance(store, BucketStore):
            return escaped(store.uri(key))
        if self._files is None:
            from pilake.lake.bucket_files import BucketFiles

            self._files = BucketFiles(store)
            self.connection.register_filesystem(self._files)
        return self._files.offer(key, size)

    def scan(
        self, snapshot: Snapshot | None, files: Sequence[DataFile], schema: pa.Schema, *, numbered: bool = False
    ) -> str:
        """SQL for every row of some files, in a schema. `numbered` adds `_file`, the position in `files`."""
        folder = table_folder(snapshot.name) if snapshot else ""
        return self.scan_folder(folder, files if snapshot else [], schema, numbered=numbered)

    def scan_folder(self, folder: str, files: Sequence[DataFile], schema: pa.Schema, *, numbered: bool = False) -> str:
        """The same for files that no commit needs to have named yet."""
        if not files:
            columns = [f"NULL::{sql_type(column.type)} AS {identifier(column.name)}" for column in schema]
            return f"SELECT {', '.join(columns)}{', 0 AS _file' if numbered else ''} LIMIT 0"
        if numbered and "file_index" in schema.names:  # it hides DuckDB's own column of that name
            each = (
                f"SELECT *, {n} AS _file FROM ({self.scan_folder(folder, [f], schema)})" for n, f in enumerate(files)
            )
            return " UNION ALL ".join(each)
        number = ", file_index AS _file" if numbered else ""
        return f"SELECT *{number} FROM {self._parquet(folder, files, schema)}"

    def _parquet(self, folder: str, files: Sequence[DataFile], schema: pa.Schema) -> str:
        paths = ", ".join(literal(self.location(f"{folder}/{file.path}", file.size)) for file in files)
        fields = ", ".join(
            f"{literal(c.name)}: {{name: {literal(c.name)}, type: {literal(sql_type(c.type))}, default_value: NULL}}"
            for c in schema
        )
        # DuckDB orders joins by the sizes of their tables, and on its own takes a table on S3 for a single row.
        options = f"hive_partitioning = false, explicit_cardinality = {sum(file.rows for file in files)}"
        return f"read_parquet([{paths}], {options}, schema = MAP {{{fields}}})"

    def selected(self, selection: Selection) -> str:
        """SQL for what a table's name shows."""
        snapshot, files = selection.snapshot, selection.files
        if files and needs_addresses(selection):
            return newest_by_address(selection, self._parquet(table_folder(snapshot.name), files, snapshot.schema))
        return selected(selection, self.scan(snapshot, files, snapshot.schema))

    @contextmanager
    def explained(self, what: str, *, show_values: bool = False) -> Iterator[None]:
        """Turn DuckDB's errors into Pilake's. They quote the value that failed, which must not reach a log."""
        try:
            yield
        except (duckdb.Error, OSError, pa.ArrowException) as error:  # Arrow passes on errors from a stream
            if self._files and self._files.failure:
                raise self._files.failure from None
            kind = re.match(r"([\w ]+) Error: ", str(error))
            if kind or isinstance(error, duckdb.Error):
                raise _explain(what, kind[1] if kind else "", str(error), show_values) from None
            raise


def _explain(what: str, kind: str, text: str, show_values: bool) -> PilakeError:
    if kind.startswith(_ABOUT_THE_SQL):
        return ConfigError(f"{what} is wrong. {text}")
    if kind == "Out of Memory":
        return PilakeError(f"{what} ran out of memory or scratch disk.", "Raise PILAKE_SQL_MEMORY, or free some disk.")
    if kind == "IO":
        return (TransientError if "No space left" in text else PilakeError)(f"{what} failed. {text}")
    if show_values:
        return DataError(f"{what} failed. {text}")
    message, _, place = text.partition("\n\nLINE ")
    words = re.match(r"[^'\"\n:(\[{\d]*", message.removeprefix(f"{kind} Error: ")) if kind != "Invalid Input" else None
    column = re.search(r"from source column (\w+)$", message)
    cause = f"{kind} error{': ' + words[0].strip() if words else ''} (the value is not shown)"
    where = f"\nLINE {place}" if place else ""
    return DataError(
        f"{what} failed on a value{' of column ' + column[1] if column else ''}. {cause}.{where}",
        "\nRun the query with `pilake sql` to see the value. TRY_CAST with a check keeps such rows out.",
    )
