"""Views in Dremio's SQL."""

import pyarrow as pa
from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError

from pilake.errors import ConfigError
from pilake.lake.quoting import identifier
from pilake.pipeline.references import parse_query
from pilake.pipeline.served import staging_name


def path_sql(path: list[str]) -> str:
    return ".".join(map(identifier, path))


def staging_sql(path: list[str], schema: pa.Schema) -> str:
    """Nested columns become JSON text, because Superset's driver for Dremio fails on them."""
    columns = [
        f"CONVERT_FROM(CONVERT_TO({name}, 'JSON'), 'UTF8') AS {name}" if pa.types.is_nested(column.type) else name
        for column in schema
        for name in [identifier(column.name)]
    ]
    return f"SELECT {', '.join(columns)} FROM {path_sql(path)}"


def translate(sql: str) -> str:
    """A view's DuckDB query for Dremio. Every name is quoted, since Dremio reserves such words as month and value."""
    query = parse_query(sql)
    for table in list(query.find_all(exp.Table)):
        if table.db.lower() in ("silver", "gold"):
            view = exp.to_table(staging_name(f"{table.db}.{table.name}".lower()))
            table.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this))
            table.set("this", view.this)
            table.set("db", view.args["db"])
    for select in query.find_all(exp.Select):
        _spell_out_all(select)
    try:
        return query.sql("dremio", identify=True, comments=False, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise ConfigError(f"It cannot be translated: {str(error).splitlines()[0]}.") from None


def _spell_out_all(select: exp.Select) -> None:
    """Dremio has no GROUP BY ALL or ORDER BY ALL."""
    group, order = select.args.get("group"), select.args.get("order")
    group_all = group is not None and group.args.get("all") is True and not group.expressions
    order_all = order is not None and isinstance(order.expressions[0].this, exp.Var)
    if (group_all or order_all) and select.is_star:
        raise ConfigError("It cannot be translated: ALL needs the columns written out in place of *.")
    if group_all:
        plain = [
            e.unalias().copy() for e in select.selects if e.find(exp.Column) and not e.find(exp.AggFunc, exp.Window)
        ]
        select.set("group", exp.Group(expressions=plain) if plain else None)
    if order is not None and order_all:
        terms = [order.expressions[0].copy() for _ in select.selects]
        for position, term in enumerate(terms, 1):
            term.set("this", exp.Literal.number(position))
        order.set("expressions", terms)
