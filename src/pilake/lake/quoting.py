"""Names, text and types written safely into DuckDB SQL."""

import re
from collections.abc import Iterable

import pyarrow as pa

from pilake.lake.types import TIMESTAMP

_TYPES = {
    pa.bool_(): "BOOLEAN",
    pa.int8(): "TINYINT",
    pa.int16(): "SMALLINT",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    pa.date32(): "DATE",
    pa.binary(): "BLOB",
    pa.string(): "VARCHAR",
    TIMESTAMP: "TIMESTAMPTZ",
}


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def listed(names: Iterable[str], table: str = "") -> str:
    return ", ".join(f"{table}.{identifier(name)}" if table else identifier(name) for name in names)


def not_distinct(left: str, right: str, columns: Iterable[str]) -> str:
    """SQL that is true if the rows with these two aliases agree in every column. NULL agrees with NULL."""
    return " AND ".join(f"{left}.{name} IS NOT DISTINCT FROM {right}.{name}" for name in map(identifier, columns))


def qualified(table: str) -> str:
    return ".".join(map(identifier, table.split(".")))


def sql_type(kind: pa.DataType) -> str:
    """The DuckDB name of a stored type."""
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    if pa.types.is_map(kind):
        return f"MAP({sql_type(kind.key_type)}, {sql_type(kind.item_type)})"
    if pa.types.is_list(kind):
        return f"{sql_type(kind.value_type)}[]"
    if pa.types.is_struct(kind):
        return f"STRUCT({', '.join(f'{identifier(child.name)} {sql_type(child.type)}' for child in kind)})"
    return _TYPES[kind]


def escaped(path: str) -> str:
    """A path that DuckDB will not take for a glob."""
    return re.sub(r"[\[*?]", r"[\g<0>]", path)
