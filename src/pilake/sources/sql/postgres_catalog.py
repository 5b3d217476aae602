"""PostgreSQL's tables, from its own catalog."""

from pilake.sources.catalog import Table
from pilake.sources.sql.catalog import SqlCatalog
from pilake.sources.sql.database import Scan

_TABLES = """
SELECT c.relname::text, n.nspname::text, c.relkind::text, pg_table_is_visible(c.oid),
    CASE WHEN NOT (has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))
        THEN 'the login may not read it'
    WHEN NOT c.relispopulated THEN 'it has never been refreshed' ELSE '' END,
    CASE WHEN c.relispartition THEN (
        SELECT s.nspname || '.' || p.relname FROM pg_inherits i JOIN pg_class p ON p.oid = i.inhparent
        JOIN pg_namespace s ON s.oid = p.relnamespace WHERE i.inhrelid = c.oid
    ) ELSE '' END
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
ORDER BY 4 DESC, 2, 1
"""
_TABLE = """(
    SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = :schema AND c.relname = :name
)"""
# A table that others inherit from shows their rows too, and its indexes do not cover those.
_KEY = f"""
SELECT array_agg(a.attname::text ORDER BY k.place)
FROM pg_index i JOIN pg_class c ON c.oid = i.indrelid
CROSS JOIN unnest(i.indkey::int2[]) WITH ORDINALITY k(number, place)
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.number
WHERE c.oid = {_TABLE} AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND k.place <= i.indnkeyatts
    AND (c.relkind = 'p' OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid))
GROUP BY i.indexrelid, i.indisprimary HAVING bool_and(coalesce(a.attnotnull, false))
ORDER BY i.indisprimary DESC, count(*), i.indexrelid LIMIT 1
"""
# The bits of tgtype stand for FOR EACH ROW, BEFORE and UPDATE.
_TRIGGERS = f"""
SELECT pg_get_triggerdef(t.oid) || ' ' || p.prosrc FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
WHERE t.tgrelid = {_TABLE} AND t.tgtype & 19 = 19 AND t.tgenabled IN ('O', 'A')
"""


class PostgresCatalog(SqlCatalog):
    def tables(self) -> list[Table]:
        return [
            Table(name, schema, "partition" if parent else "table" if kind in "rp" else "view", home, why, parent)
            for name, schema, kind, home, why, parent in self._rows(_TABLES)
        ]

    def _key(self, table: Table, scan: Scan) -> list[str]:
        return next((names for (names,) in self._rows(_KEY, schema=table.schema, name=table.name)), [])

    def _update_triggers(self, table: Table) -> list[str]:
        return [code for (code,) in self._rows(_TRIGGERS, schema=table.schema, name=table.name)]
