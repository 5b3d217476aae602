"""The tables of MySQL, SQLite, SQL Server and Oracle, through SQLAlchemy's inspector."""

from pilake.errors import ConfigError
from pilake.sources.catalog import Table
from pilake.sources.sql.alchemy import AlchemyDatabase
from pilake.sources.sql.catalog import SqlCatalog
from pilake.sources.sql.database import Scan

_UPDATE_TRIGGERS = {
    "MySQL": """SELECT action_statement FROM information_schema.triggers
        WHERE event_object_schema = DATABASE() AND event_object_table = :name AND event_manipulation = 'UPDATE'""",
    "SQLite": "SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = :name AND sql LIKE '%UPDATE ON%'",
}
_ON_UPDATE = """SELECT column_name FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = :name AND LOWER(extra) LIKE '%on update%'"""


class AlchemyCatalog(SqlCatalog):
    _database: AlchemyDatabase

    def tables(self) -> list[Table]:
        """In SQL Server, those of every schema. Elsewhere a schema is a database or a user, so only the login's."""
        product, connection = self._database.product, self._database.connection
        if product == "MySQL" and not connection.schema:
            raise ConfigError(f"Connection '{connection.id}' names no database.", "End its address with /DATABASE.")
        found = []
        with self._database.inspector() as inspector:
            for schema in inspector.get_schema_names() if product == "SQL Server" else [""]:
                if schema not in ("sys", "INFORMATION_SCHEMA"):
                    home = schema in ("", inspector.default_schema_name)
                    found += [Table(name, schema, "table", home) for name in inspector.get_table_names(schema or None)]
                    found += [Table(name, schema, "view", home) for name in inspector.get_view_names(schema or None)]
        return sorted(found, key=lambda table: (not table.at_home, table.label))

    def _key(self, table: Table, scan: Scan) -> list[str]:
        where = (table.name, table.schema or None)
        with self._database.inspector() as inspector:
            primary = inspector.get_pk_constraint(*where)["constrained_columns"]
            required = {column["name"] for column in inspector.get_columns(*where) if not column["nullable"]}
            indexes = [] if primary else inspector.get_indexes(*where, include_auto_indexes=True)
        # SQLite lets a primary key be NULL.
        nullable = " OR ".join(f"{self._database.quote(name)} IS NULL" for name in primary if name not in required)
        if primary:
            return [] if nullable and self._any(scan, nullable) else primary
        unique = [
            [name or "" for name in index["column_names"]]
            for index in indexes
            if index["unique"] and not any(option.endswith("_where") for option in index.get("dialect_options", {}))
        ]
        return min((names for names in unique if required.issuperset(names)), key=len, default=[])

    def _update_triggers(self, table: Table) -> list[str]:
        query = _UPDATE_TRIGGERS.get(self._database.product)
        return [str(code) for (code,) in self._rows(query, name=table.name)] if query else []

    def _stamped_by_declaration(self, table: Table) -> list[str]:
        return (
            [name for (name,) in self._rows(_ON_UPDATE, name=table.name)] if self._database.product == "MySQL" else []
        )
