"""`source: sql`: a table or a query in a relational database."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from pilake.connections import Connection
from pilake.errors import ConfigError
from pilake.lake.report import Report
from pilake.pipeline.names import plain_name
from pilake.pipeline.sources.sql import SqlSource
from pilake.sources.base import Checkpoint, Event, Rows, SourceContext
from pilake.sources.catalog import Catalog
from pilake.sources.cursor import Cursor
from pilake.sources.presence import list_keys
from pilake.sources.records import Records
from pilake.sources.sql.database import Column, Database, Scan

__all__ = ["Database", "catalog_of", "open_database", "read", "warn_of_hidden_rows"]


@contextmanager
def open_database(connection: Connection, root: Path | None = None) -> Iterator[Database]:
    """A session for reading. A SQLite file's relative path starts at `root`."""
    database: Database
    if connection.type.partition("+")[0] in ("postgres", "postgresql"):
        from pilake.sources.sql.postgres import Postgres

        database = Postgres(connection)
    else:
        from pilake.sources.sql.dialects import connect

        database = connect(connection, root or Path.cwd())
    with closing(database):
        yield database


def catalog_of(database: Database) -> Catalog:
    if database.product == "PostgreSQL":
        from pilake.sources.sql.postgres_catalog import PostgresCatalog

        return PostgresCatalog(database)
    from pilake.sources.sql.alchemy_catalog import AlchemyCatalog

    return AlchemyCatalog(database)


def warn_of_hidden_rows(database: Database, scan: Scan, report: Report) -> None:
    if database.hides_rows(scan):
        report.warn(
            f"Row-level security applies to the login of connection '{database.connection.id}', so it may see only "
            "some rows. To load them all, give the login BYPASSRLS or a policy that shows it every row."
        )


def read(spec: SqlSource, context: SourceContext) -> Iterator[Event]:
    origin = f"{spec.connection}/{spec.table or 'query'}"
    with open_database(context.workspace.connection(spec.connection), context.workspace.root) as database:
        scan = replace(database.scan_of(table=spec.table, query=spec.query), stored=context.stored_types())
        warn_of_hidden_rows(database, scan, context.report)
        records = Records(scan.stored, scan.hints())
        if spec.mode == "incremental":
            yield from _increment(database, scan, records, origin, spec, context)
            return
        for batch in database.batches(scan):
            yield batch.rows(records, origin)
            context.report.progress(context.report.read)
        yield from records.finish()
        yield Checkpoint({})


def _increment(
    database: Database, scan: Scan, records: Records, origin: str, spec: SqlSource, context: SourceContext
) -> Iterator[Event]:
    cursor = Cursor(spec, context)
    column = _find(scan, spec, spec.cursor or "")
    position, placed = database.position(column)
    yield from cursor.begin(origin)
    if cursor.top is not None and scan.stored:
        _warn_of_filled_columns(database, scan, column, cursor.top, context)
    where, params = placed, {}
    if cursor.after_start and not isinstance(cursor.start, float):
        where, params = f"{placed} AND {position} > :start", {"start": cursor.start}
    elif cursor.start is not None:
        where, params = f"{placed} AND {position} >= :start", {"start": _just_before(cursor.start)}
    for batch in database.batches(scan, where, params, position):
        yield from cursor.add(batch.rows(records, origin), batch.ordering(column.name))
    for batch in database.batches(scan, database.unplaced(column)):
        yield cursor.add_blank(batch.rows(records, origin))
    yield from records.finish()
    if spec.deletes and context.schema is not None:
        yield from _keys(database, scan, records, origin, spec, context, cursor.start)
    yield cursor.finish()


def _keys(
    database: Database, scan: Scan, records: Records, origin: str, spec: SqlSource, context: SourceContext, start: Any
) -> Iterator[Event]:
    """The keys are read after the rows, so a key that they lack is truly gone, even where there is no snapshot."""
    key = [_find(scan, spec, name, "in `key`") for name in spec.key]
    position, placed = database.position(_find(scan, spec, spec.cursor or ""))

    def behind(firsts: list[Any]) -> Iterator[Rows]:
        named = {f"key{number}": value for number, value in enumerate(firsts)}
        among = f" AND {key[0].sql} IN ({', '.join(f':{name}' for name in named)})" if named else ""
        if start is not None:
            for batch in database.batches(scan, f"{placed} AND {position} <= :start{among}", {"start": start, **named}):
                yield batch.rows(records, origin)

    order = key[0].sql if database.scans_can_miss_rows else ""
    batches = database.batches(replace(scan, columns=key, query=None), position=order)
    return list_keys((batch.rows(records, origin).data for batch in batches), behind, context.report)


def _find(scan: Scan, spec: SqlSource, name: str, role: str = "the cursor") -> Column:
    for spelling in (spec.name_now(name), name):
        found = [column for column in scan.columns if column.name == spelling]
        found = found or [column for column in scan.columns if plain_name(column.name) == plain_name(spelling)]
        if found:
            return found[0]
    names = ", ".join(column.name for column in scan.columns)
    advice = f" If it has a new name, add `renamed: {{NEW_NAME: {name}}}`." if scan.stored else ""
    raise ConfigError(f"There is no column '{name}' to be {role}.", f"The columns are: {names}.{advice}")


def _warn_of_filled_columns(database: Database, scan: Scan, column: Column, top: Any, context: SourceContext) -> None:
    """ADD COLUMN with a default gives every row a value, and moves no cursor."""
    known = set(map(plain_name, scan.stored))
    position, placed = database.position(column)
    for new in (one for one in scan.columns if plain_name(one.name) not in known):
        old = f"{scan.source} WHERE {placed} AND {position} <= :top AND {new.sql} IS NOT NULL"
        [[(count,)]] = database.stream(f"SELECT COUNT(*) FROM {old}", {"top": top})
        if count:
            context.report.warn(
                f"The new column `{new.name}` has a value in {count:,} rows that are loaded already, and is NULL for "
                f"them in the lake. Unless it is an old column under a new name, load them again with "
                f"`pilake state bronze.{context.name} --reset --yes`."
            )


def _just_before(start: Any) -> Any:
    """Drivers round the times and floats that they send. Reading from too early costs nothing: the cursor is exact."""
    if isinstance(start, datetime) and start.year > 1:
        return start - timedelta(milliseconds=10)
    return start - abs(start) * 1e-5 if isinstance(start, float) else start
