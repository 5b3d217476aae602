"""Proves the lineage of a frame that pandas reads from a database, by the query and the columns of its tables.

This module imports sqlglot, so it is itself imported only when a script reads SQL.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any

import pandas as pd
import sqlglot
from sqlglot import exp
from sqlglot.lineage import Node, lineage
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import build_scope, traverse_scope

from pilake.privacy.script.requirements import (
    Lineage,
    Origins,
    index_levels,
    own_lineage,
    plain_names,
    raw_labels_of,
    unknown_lineage,
)

# A word in the name of a driver's module, or of SQLAlchemy's dialect, tells which of sqlglot's dialects applies.
_DIALECTS = {
    "sqlite": "sqlite|libsql",
    "postgres": "postgres|psycopg|pg8000",
    "mysql": "mysql|mariadb",
    "tsql": "mssql",
    "oracle": "oracle",
}
_PARAMETER = re.compile(r"%(\(\w+\))?s\b")
_ADVICE = (
    "Select the table's own columns, with no function or construct that hides them, and compute the rest in pandas."
)

# sqlglot would otherwise print parts of a query that it cannot follow, and a query may hold personal values.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class SqlLineage:
    """The lineage of the frames that one call of `read_sql` returns."""

    def __init__(self, query: str, connection: Any, *, is_table: bool, schema: str | None) -> None:
        self._connection, self._dialect = connection, _dialect_of(connection)
        self._is_table = is_table or query.isidentifier()
        self._tree: Any = None
        self._tables: list[exp.Table] = []
        self._header: frozenset[str] = frozenset()
        self._outputs: list[tuple[str, Origins]] = []
        self._has_star = False
        self._reads_people = False
        with suppress(sqlglot.errors.SqlglotError):
            if self._is_table:
                self._tree = exp.select("*").from_(exp.table_(query, db=schema, quoted=True))
            else:
                self._tree = sqlglot.parse_one(_PARAMETER.sub("?", query), dialect=self._dialect)
            self._tables = _stored_tables(self._tree)
        # There are none for a query that cannot be parsed.
        self.table_names = {".".join(part.name for part in table.parts).lower() for table in self._tables}

    def trace(self, subjects: Sequence[str]) -> None:
        """Asks the database for each table's columns. It must come before a read in chunks occupies the connection."""
        if not self._tables or not _is_traceable(self._tree):
            return
        # Whatever goes wrong here only leaves the lineage unproven. The script's own call reports a real fault.
        with suppress(Exception):
            columns = [self._columns_of(table) for table in self._tables]
            headers = list(map(plain_names, columns))
            of_people = [header for header in headers if not header.isdisjoint(subjects)]
            # A join's row has the columns of all its tables, but a union's row may come from any one of them.
            combine = frozenset.intersection if self._tree.find(exp.SetOperation) else frozenset.union
            self._header = combine(*(of_people or headers))
            self._reads_people = bool(of_people)
            self._has_star = self._tree.is_star
            self._outputs = _traced_outputs(self._tree, self._tables, columns)

    def selects_any(self, personal: Sequence[str]) -> bool:
        """Whether the query takes a personal column, under any label, from tables that have the subject."""
        return self._reads_people and any(origins and not origins.isdisjoint(personal) for _, origins in self._outputs)

    def of(self, frame: pd.DataFrame) -> Lineage:
        if self._is_table:
            return own_lineage(frame, self._header)
        labels = [str(label).lower() for label in raw_labels_of(frame)]
        if not self._outputs:
            return unknown_lineage(frame, _ADVICE)
        # Databases differ in the order that they give `*`, and `index_col` moves columns. Names decide in those cases.
        if len(labels) == len(self._outputs) and not (self._has_star or index_levels(frame)):
            return Lineage([origins for _, origins in self._outputs], self._header, advice=_ADVICE)
        return Lineage([self._named(label, labels.count(label)) for label in labels], self._header, advice=_ADVICE)

    def _named(self, label: str, count: int) -> Origins:
        """The origins of all `count` outputs with one label, since it is not known which of them is which."""
        found = [origins for name, origins in self._outputs if name == label]
        proven = [origins for origins in found if origins is not None]
        return frozenset().union(*proven) if len(proven) == len(found) == count else None

    def _columns_of(self, table: exp.Table) -> list[str]:
        bare = exp.Table(
            **{part: table.args[part].copy() for part in ("this", "db", "catalog") if table.args.get(part)}
        )
        query = f"SELECT * FROM {bare.sql(self._dialect)} WHERE 1 = 0"
        # A user may be allowed to read only some columns. PostgreSQL then ends the transaction, but for a savepoint.
        if not hasattr(self._connection, "cursor"):
            with getattr(self._connection, "begin_nested", nullcontext)():
                return list(pd.read_sql_query(query, self._connection).columns)
        # A driver's own connection is used without pandas, which would roll back the script's work on an error.
        needs_savepoint = self._dialect == "postgres" and not getattr(self._connection, "autocommit", False)
        with closing(self._connection.cursor()) as cursor, _savepoint(cursor) if needs_savepoint else nullcontext():
            cursor.execute(query)
            cursor.fetchall()
            return [column[0] for column in cursor.description]


@contextmanager
def _savepoint(cursor: Any) -> Iterator[None]:
    cursor.execute("SAVEPOINT pilake")
    try:
        yield
    finally:
        cursor.execute("ROLLBACK TO SAVEPOINT pilake")
        cursor.execute("RELEASE SAVEPOINT pilake")


def _dialect_of(connection: Any) -> str | None:
    name = getattr(getattr(connection, "dialect", None), "name", type(connection).__module__)
    name = connection.partition(":")[0] if isinstance(connection, str) else name
    return next((dialect for dialect, words in _DIALECTS.items() if re.search(words, name, re.IGNORECASE)), None)


def _stored_tables(tree: Any) -> list[exp.Table]:
    """The tables that a statement reads from the database. A CTE is not one, even if it has the name of one."""
    ctes = {
        id(table)
        for scope in traverse_scope(tree)
        for table in scope.tables
        if not table.db and table.name.lower() in map(str.lower, scope.cte_sources)
    }
    return [table for table in tree.find_all(exp.Table) if id(table) not in ctes]


def _is_traceable(tree: Any) -> bool:
    """Whether the query is free of the constructs that move values between columns in ways that lineage misses."""
    if not isinstance(tree, exp.Query) or tree.find(exp.Pivot, exp.Lateral, exp.Unnest):
        return False
    if any(
        not isinstance(table.this, exp.Identifier) or table.alias_column_names for table in tree.find_all(exp.Table)
    ):
        return False
    if any(clause.recursive for clause in tree.find_all(exp.With)):
        return False
    # Databases put the shared column of such a join in different places, which matters where columns go by position.
    merges = any(join.args.get("using") or join.method for join in tree.find_all(exp.Join))
    by_position = tree.find(exp.SetOperation) or any(alias.columns for alias in tree.find_all(exp.TableAlias))
    return not (merges and by_position and any(select.is_star for select in tree.find_all(exp.Select)))


def _traced_outputs(tree: Any, tables: list[exp.Table], columns: list[list[str]]) -> list[tuple[str, Origins]]:
    """The name and the origins of each column of the query's result. This changes the tree and its tables."""
    # Each table gets a made-up name and all names are put in lower case, so that no dialect's rules matter.
    schema: dict[str, Any] = {}
    for number, (table, names) in enumerate(zip(tables, columns, strict=True)):
        table.set("alias", exp.TableAlias(this=exp.to_identifier(table.alias_or_name)))
        table.set("this", exp.to_identifier(f"_table_{number}"))
        schema[table.name] = dict.fromkeys(map(str.lower, names), "unknown")
    for node in list(tree.find_all(exp.Table, exp.Column)):
        node.set("db", None)
        node.set("catalog", None)
    for identifier in tree.find_all(exp.Identifier):
        identifier.set("this", identifier.name.lower())
    stored = sqlglot.MappingSchema(schema, normalize=False)
    tree = qualify(tree, schema=stored, expand_alias_refs=False, validate_qualify_columns=False)
    if tree.is_star:
        return []
    labels = tree.named_selects
    for position, output in enumerate(tree.selects):  # A query may give two columns the same name.
        output.replace(exp.alias_(output, f"_output_{position}", copy=False))
    scope = build_scope(tree)
    nodes = [lineage(name, tree, schema=stored, scope=scope, copy=False) for name in tree.named_selects]
    return [(label, _origins(node, schema)) for label, node in zip(labels, nodes, strict=True)]


def _origins(output: Node, schema: dict[str, Any]) -> Origins:
    names = set()
    for node in output.walk():
        expression = node.expression
        if isinstance(expression, exp.Table):
            name = exp.to_column(node.name).name
            if name not in schema.get(expression.name, ()):
                return None
            names.add(name)
        elif isinstance(expression, exp.Placeholder) or any(map(_is_opaque, expression.walk())):
            return None  # A placeholder is sqlglot's mark for a column that it could not find.
        else:
            # In one of MySQL's modes, what is otherwise a string in double quotes is the name of a column.
            texts = (literal.name.lower() for literal in expression.find_all(exp.Literal))
            names.update(text for text in texts if any(text in columns for columns in schema.values()))
    return plain_names(names)


def _is_opaque(node: Any) -> bool:
    """A function that sqlglot does not know may read anything, and a whole row holds every column."""
    is_row = isinstance(node, exp.TableColumn) or (
        isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count)
    )
    return is_row or isinstance(node, exp.Anonymous | exp.AnonymousAggFunc)
