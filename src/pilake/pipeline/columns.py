"""Which columns of its inputs a table's code may read. Where that cannot be told, the answer is "any"."""

from collections.abc import Collection, Mapping, Sequence

from sqlglot import exp
from sqlglot.errors import SqlglotError

from pilake.pipeline.code import Code
from pilake.pipeline.names import stored_column
from pilake.pipeline.references import BadSqlError, parse_query, untyped_schema


def sources_of(code: Code, inputs: Mapping[str, Sequence[str]]) -> dict[str, set[str]] | None:
    """For each column of the result, the columns that it is made from, as in `bronze.orders.total`."""
    from sqlglot.lineage import lineage

    try:
        query, schema = _qualified(code, inputs)
        found = {}
        for name in query.named_selects:
            leaves = (node for node in lineage(name, query, schema, dialect="duckdb").walk() if not node.downstream)
            found[stored_column(name)] = {
                f"{leaf.source.db}.{leaf.source.name}.{exp.to_column(leaf.name).name}"
                for leaf in leaves
                if isinstance(leaf.source, exp.Table)
            }
    except (BadSqlError, SqlglotError, RecursionError):
        return None
    return found


def read_among(code: Code, inputs: Mapping[str, Sequence[str]], names: Collection[str]) -> list[str]:
    """Those of these column names that the code may read, in its result or in a filter."""
    try:
        read = {column.name for column in _qualified(code, inputs)[0].find_all(exp.Column)}
    except (BadSqlError, SqlglotError, RecursionError):
        return list(names)
    return [name for name in names if name in read]


def _qualified(code: Code, inputs: Mapping[str, Sequence[str]]) -> tuple[exp.Query, dict[str, object]]:
    from sqlglot.optimizer.qualify import qualify

    schema = untyped_schema(inputs)
    for sql in code.queries():
        query = qualify(parse_query(sql), dialect="duckdb", schema=schema, validate_qualify_columns=False)
        if isinstance(query, exp.Query) and not (query.find(exp.Columns, exp.Pivot) or query.is_star):
            return query, schema
    raise BadSqlError("its columns cannot be followed")
