"""Gives an engine's result the column names and types that the lake stores."""

import itertools

import duckdb

from pilake.lake.quoting import identifier
from pilake.lake.session import Session
from pilake.pipeline.names import stored_columns

_numbers = itertools.count(1)
_CASTS = {
    **dict.fromkeys(("timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"), "TIMESTAMPTZ"),
    **dict.fromkeys(("interval", "time", "time_ns", "time with time zone", "bit", "bignum", "enum", "uuid"), "VARCHAR"),
    **dict.fromkeys(("variant", "union"), "JSON"),
    **dict.fromkeys(("hugeint", "uhugeint"), "DECIMAL(38,0)"),
    "null": "VARCHAR",
}


def define_result(session: Session, sql: str, *, streams: bool = False) -> str:
    """Give the name of a new relation with a query's rows. It is a temporary table, or a view if it `streams`."""
    result = f"_result_{next(_numbers)}"
    _define_query(session, sql)
    relation = session.connection.sql("FROM _query")
    columns = []
    for name, stored, kind in zip(relation.columns, stored_columns(relation.columns), relation.types, strict=True):
        cast = _CASTS.get(kind.id.strip('"').lower())
        value = f"CAST({identifier(name)} AS {cast})" if cast else identifier(name)
        columns.append(f"{value} AS {identifier(stored)}")
    (session.define if streams else session.keep)(result, f"SELECT {', '.join(columns)} FROM _query")
    return result


def _define_query(session: Session, sql: str) -> None:
    try:
        session.define("_query", sql)
    except duckdb.ParserException as error:
        if "cannot be used in views" not in str(error):  # a PIVOT, whose columns come from the data
            raise
        session.run(f"CREATE OR REPLACE TEMP TABLE _pivoted AS {sql}")
        session.define("_query", "FROM _pivoted")
