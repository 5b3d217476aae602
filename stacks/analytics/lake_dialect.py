"""The SQLAlchemy dialect through which Superset sees the three tiers of views."""

import re

import lake_engine
from sqlalchemy import exc, types
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.sql.compiler import IdentifierPreparer

_TYPES = {
    "BOOLEAN": types.BOOLEAN,
    "TINYINT|SMALLINT|INTEGER": types.INTEGER,
    "U?(BIG|HUGE)INT|U(TINYINT|SMALLINT|INTEGER)": types.BIGINT,
    "FLOAT|DOUBLE": types.FLOAT,
    "DECIMAL.*": types.DECIMAL,
    "DATE": types.DATE,
    "TIMESTAMP.*": types.TIMESTAMP,
}


class _AlwaysQuoted(IdentifierPreparer):
    def _requires_quotes(self, value):
        return True  # a column may be named after any of DuckDB's keywords


class LakeDialect(DefaultDialect):
    name, driver = "duckdb", "pilake"
    preparer = _AlwaysQuoted
    supports_statement_cache = False
    supports_native_boolean = supports_native_decimal = True
    returns_unicode_strings = True

    @classmethod
    def dbapi(cls):
        return lake_engine

    def create_connect_args(self, url):
        return [], {}

    def connect(self, catalog="{}", **_):
        return lake_engine.connect(catalog)

    def _get_default_schema_name(self, connection):
        return "staging"

    def get_schema_names(self, connection, **_):
        return list(lake_engine.SCHEMAS)

    def get_view_names(self, connection, schema=None, **_):
        start = f"{schema or 'staging'}."
        return [name.removeprefix(start) for name in connection.connection.views if name.startswith(start)]

    def has_table(self, connection, table_name, schema=None, **_):
        return table_name in self.get_view_names(connection, schema)

    def get_view_definition(self, connection, view_name, schema=None, **_):
        return connection.connection.views[f"{schema or 'staging'}.{view_name}"]["sql"]

    def get_columns(self, connection, table_name, schema=None, **_):
        if not self.has_table(connection, table_name, schema):
            raise exc.NoSuchTableError(table_name)
        result = connection.exec_driver_sql(f'SELECT * FROM {schema or "staging"}."{table_name}" LIMIT 0')
        return [
            {"name": name, "type": _column_type(kind), "nullable": True, "default": None}
            for name, kind, *_ in result.cursor.description
        ]

    def get_pk_constraint(self, *_, **__):
        return {"constrained_columns": [], "name": None}

    def _nothing(self, *_, **__):
        return []

    get_table_names = get_foreign_keys = get_indexes = get_unique_constraints = get_check_constraints = _nothing


def _column_type(name):
    return next((kind for pattern, kind in _TYPES.items() if re.fullmatch(pattern, name)), types.VARCHAR)()
