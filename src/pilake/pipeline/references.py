"""The tables that a piece of DuckDB SQL reads."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError

logging.getLogger("sqlglot").setLevel(logging.ERROR)


class BadSqlError(Exception):
    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class Reference:
    name: str  # `layer.table` in lower case, or a bare name
    line: int
    branch: int  # tables with the same number are combined by something other than a top-level UNION


def parse_query(sql: str) -> exp.Expr:
    statements = _parse(sql)
    if len(statements) != 1 or not isinstance(statements[0], exp.Query | exp.Pivot | exp.Values):
        raise BadSqlError("it must be exactly one query, such as a SELECT")
    return statements[0]


def references(sql: str) -> list[Reference]:
    """Named tables, in order of appearance. Common table expressions, functions and file names are left out."""
    query = parse_query(sql)
    local = {cte.alias.lower() for cte in query.find_all(exp.CTE)}
    found = []
    for number, branch in enumerate(_branches(query)):
        for table in branch.find_all(exp.Table):
            if not isinstance(table.this, exp.Identifier):
                continue
            name = ".".join(part.name for part in table.parts).lower()
            if table.db or not (name in local or "." in name):
                found.append(Reference(name, table.this.meta.get("line", 1), number))
    return sorted(found, key=lambda reference: reference.line)


def condition_references(condition: str) -> list[Reference]:
    return references(f"SELECT 1 WHERE ({condition}\n)")


def untyped_schema(tables: Mapping[str, Sequence[str]]) -> dict[str, object]:
    """The columns of each `layer.table`, in the form that sqlglot needs to resolve a query's names."""
    layers: dict[str, dict[str, dict[str, str]]] = {}
    for name, columns in tables.items():
        layer, _, table = name.partition(".")
        layers.setdefault(layer, {})[table] = dict.fromkeys(columns, "unknown")
    return dict(layers)


def _branches(query: exp.Expr) -> list[exp.Expr]:
    if isinstance(query, exp.Union) and not query.ctes:
        return [*_branches(query.left), *_branches(query.right)]
    return [query]


def _parse(sql: str) -> list[exp.Expr]:
    try:
        parsed = sqlglot.parse(sql, read="duckdb")
    except ParseError as error:
        first = error.errors[0] if error.errors else {}
        raise BadSqlError(f"it does not parse near `{first.get('highlight', '')}`", first.get("line") or 1) from None
    except SqlglotError:
        raise BadSqlError("it does not parse: a quote or a comment is left open") from None
    except RecursionError:
        raise BadSqlError("it is nested too deeply to be read") from None
    return [statement for statement in parsed if statement and not isinstance(statement, exp.Semicolon)]
