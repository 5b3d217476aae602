"""What the text of a query says of its result's columns, whatever its inputs hold."""

from sqlglot import exp

from pilake.pipeline.names import stored_column
from pilake.pipeline.references import BadSqlError, parse_query


def has_fixed_columns(sql: str) -> bool:
    """Whether a query spells out its columns, so that one more column in an input adds none to the result."""
    return _select_list(sql) is not None


def spelt_columns(sql: str) -> list[str] | None:
    """The names of a result's columns, if the query gives each a name of its own."""
    items = _select_list(sql) or []
    names = [item.alias_or_name for item in items if isinstance(item, exp.Alias | exp.Column)]
    distinct = {stored for stored in map(stored_column, names) if stored.strip("_")}
    return names if names and len(distinct) == len(items) else None


def expands_values(sql: str) -> bool:
    """Whether the result's columns may come from the fields of a value, or from the data as in a PIVOT."""
    try:
        return bool(parse_query(sql).find(exp.Explode, exp.Unnest, exp.Pivot))
    except BadSqlError:
        return True


def pivots(sql: str) -> bool:
    try:
        return any(not pivot.args.get("unpivot") for pivot in parse_query(sql).find_all(exp.Pivot))
    except BadSqlError:
        return "pivot" in sql.lower()


def _select_list(sql: str) -> list[exp.Expr] | None:
    try:
        query = parse_query(sql)
    except BadSqlError:
        return None
    while isinstance(query, exp.Subquery | exp.SetOperation) and not query.args.get("by_name"):
        query = query.this
    if not isinstance(query, exp.Select):
        return None
    for item in query.selects:
        stars = (star for star in item.find_all(exp.Star) if not isinstance(star.parent, exp.Count))
        if any(stars) or item.find(exp.Columns, exp.Explode, exp.Unnest):
            return None
    return list(query.selects)
