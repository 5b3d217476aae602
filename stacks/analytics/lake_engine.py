"""A read-only DB-API driver: DuckDB over the Delta tables and views of a catalogue that `pilake publish` sends.

Each statement gets a new in-memory DuckDB that can open no file and no address. Tables reach it as Arrow datasets,
at their newest version, so the S3 keys never enter it.
"""

import hashlib
import json
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import duckdb
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from pyarrow.dataset import FileSystemDataset

apilevel, threadsafety, paramstyle = "2.0", 1, "qmark"
Error = duckdb.Error
SCHEMAS = ("staging", "business", "application")
_EVERYTHING = {"information_schema", "pg_catalog", "show", "duckdb_views", "duckdb_columns"}


def connect(catalog="{}"):
    return Connection(json.loads(catalog))


class Connection:
    """`tables` maps names to {uri, options}, and `views` maps names to {sql, reads}, each after what it reads."""

    def __init__(self, catalog):
        self.tables = catalog.get("tables", {})
        self.views = catalog.get("views", {})
        self._certificate = catalog.get("certificate")
        self._cursors = []

    def cursor(self):
        self._cursors.append(Cursor(self))
        return self._cursors[-1]

    def close(self):
        for cursor in self._cursors:
            cursor.close()

    def commit(self):
        pass

    rollback = commit

    def define(self, database, sql):
        """Open only the tables that a statement may read."""
        words = set(re.findall(r"\w+", sql.lower()))
        wanted = {n for n in (*self.tables, *self.views) if words & _EVERYTHING or n.partition(".")[2] in words}
        for name, view in reversed(self.views.items()):
            if name in wanted:
                wanted.update(view["reads"])
        failures = {}
        for schema in (*SCHEMAS, "silver", "gold"):
            database.execute(f"CREATE SCHEMA {schema}")
        database.execute(f"SET search_path = '{','.join(SCHEMAS)}'")
        for name in filter(wanted.__contains__, (*self.tables, *self.views)):
            schema, _, own = name.partition(".")
            try:
                database.execute(f'CREATE VIEW {schema}."{own}" AS {self._query(database, name)}')
            except (Error, DeltaError, OSError) as error:  # it matters only if the statement does read this one
                failures[name] = str(error).splitlines()[0]
        return failures

    def _query(self, database, name):
        if name in self.views:
            return self.views[name]["sql"]
        table = self.tables[name]
        options = dict(table["options"])
        if self._certificate:
            options["certificate_path"] = _saved(self._certificate)
        arrow_name = "_" + name.replace(".", "_")
        database.register(arrow_name, _dataset(DeltaTable(table["uri"], storage_options=options)))
        return f'SELECT * FROM "{arrow_name}"'


class Cursor:
    arraysize = 1

    def __init__(self, connection):
        self.connection = connection
        self.description = None
        self.rowcount = -1
        self._database = self._spill = None

    def execute(self, sql, parameters=None):
        self.close()
        self._spill = tempfile.TemporaryDirectory()
        self._database = database = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "memory_limit": os.environ.get("QUERY_MEMORY", "256MiB"),
                "temp_directory": self._spill.name,
            }
        )
        database.execute("SET TimeZone = 'UTC'; SET enable_external_access = false")
        kinds = [statement.type for statement in database.extract_statements(sql)]
        if kinds != [duckdb.StatementType.SELECT]:
            raise duckdb.PermissionException("The lake is read-only here. Send one query, such as a SELECT.")
        failures = self.connection.define(database, sql)
        database.execute("SET lock_configuration = true")
        try:
            database.execute(sql, parameters or None)
        except duckdb.CatalogException as error:
            if not failures:
                raise
            name, cause = next(iter(failures.items()))
            raise duckdb.IOException(f"{name} could not be opened: {cause} Try `pilake publish`.") from error
        self.description = [(name, _type_name(kind), *[None] * 5) for name, kind, *_ in database.description]
        return self

    def fetchone(self):
        return self._database.fetchone()

    def fetchmany(self, size=None):
        return self._database.fetchmany(size or self.arraysize)

    def fetchall(self):
        return self._database.fetchall()

    def close(self):
        if self._database:
            with suppress(Error):
                self._database.close()
            self._spill.cleanup()
            self._database = None


def _dataset(table):
    """Without the bounds from the log: delta-rs gives NULL for those that it lacks, and pyarrow 18 then drops rows."""
    given = table.to_pyarrow_dataset()
    return FileSystemDataset.from_paths(given.files, given.schema, given.format, given.filesystem)


def _type_name(kind):
    """Superset goes by the start of a type's name, and would take INTEGER[] for a number."""
    return "JSON" if re.search(r"\]$|^(STRUCT|MAP)", str(kind)) else str(kind)


def _saved(certificate):
    path = Path(tempfile.gettempdir(), hashlib.sha256(certificate.encode()).hexdigest() + ".crt")
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", delete=False) as draft:
            draft.write(certificate)
        os.replace(draft.name, path)
    return str(path)
