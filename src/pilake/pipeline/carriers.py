"""Proves from a query's structure which rows of its result come from one date, or from one file."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from sqlglot import exp

from pilake.pipeline.code import Code
from pilake.pipeline.lineage import Relation
from pilake.pipeline.names import stored_column
from pilake.pipeline.ownership import Ownership
from pilake.pipeline.references import BadSqlError, parse_query


def carriers(code: Code, columns: Mapping[str, Sequence[str]], table: str, column: str) -> list[str]:
    """The result's columns that hold an input's `column`, if each value's rows depend on no other value's.

    That is the question that privacy asks about a person's identifier, so the same trace answers it. `columns` has
    those of every input.
    """
    inputs = {name: Relation(list(names)) for name, names in columns.items()}
    proof = code.ownership(inputs | {table: Relation(list(columns[table]), Ownership.of([column]))})
    if not (proof.exact and len(proof.people) == 1) or proof.nullable:
        return []
    # The trace lets a pseudonym stand for an identifier, and here only the value itself will do.
    calls = (call for sql in code.queries() for call in parse_query(sql).find_all(exp.Anonymous))
    return [] if any(found.name == column for call in calls for found in call.find_all(exp.Column)) else proof.subjects


def pinned(code: Code, by: Sequence[str]) -> dict[str, str]:
    """The constant, as SQL, that each of these columns must have. It is empty unless the query fixes them all.

    So a query for one day says which day it is about even when it gives no row.
    """
    with suppress(BadSqlError):
        for query in map(parse_query, code.queries()):
            if isinstance(query, exp.Select):
                found = {name: _constant(query, name) for name in map(stored_column, by)}
                return (
                    {name: value.sql("duckdb") for name, value in found.items() if value} if all(found.values()) else {}
                )
    return {}


def _constant(query: exp.Select, name: str) -> exp.Expr | None:
    value = next((one.unalias() for one in query.expressions if stored_column(one.output_name) == name), None)
    if value is None and any(type(one) is exp.Star and not any(one.args.values()) for one in query.expressions):
        value = exp.column(name)
    if value is None or _is_constant(value):
        return value
    where = query.args.get("where")
    condition = where.this.unnest() if where else exp.true()
    for test in condition.flatten() if isinstance(condition, exp.And) else [condition]:
        for mine, other in ((test.left, test.right), (test.right, test.left)) if type(test) is exp.EQ else ():
            if mine == value and _is_constant(other):
                return other
    return None


def _is_constant(value: exp.Expr) -> bool:
    return isinstance(value, exp.Literal) or (type(value) is exp.Cast and _is_constant(value.this))
