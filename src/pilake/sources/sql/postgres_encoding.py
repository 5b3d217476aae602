"""Text from a SQL_ASCII database, which keeps bytes without knowing their encoding and so cannot convert them."""

import codecs
import re

import pyarrow as pa
import pyarrow.compute as pc

from pilake.connections import Connection
from pilake.errors import ConfigError

_TOKEN = re.compile(r"""(?s)(--[^\n]*|/\*.*?\*/)|"[^"]*"|\b[Ee]'((?:[^'\\]|\\.|'')*)'|'((?:[^']|'')*)'""")


def codec_of(connection: Connection) -> str | None:
    """Python's name for the connection's `client_encoding`. None stands for UTF-8."""
    name = str(connection.extra.get("client_encoding", "UTF8"))
    if name.upper() in ("AUTO", "UNICODE", "SQL_ASCII"):
        return None
    try:
        codec = codecs.lookup(re.sub(r"(?i)^WIN(?=\d)", "cp", name)).name
    except LookupError:
        raise ConfigError(
            f"Connection '{connection.id}' has the unknown client_encoding {name}.", "Write one such as WIN1252."
        ) from None
    return None if codec == "utf-8" else codec


def wrong_encoding(connection: Connection) -> ConfigError:
    name = connection.extra.get("client_encoding", "UTF8")
    return ConfigError(
        f"PostgreSQL (connection '{connection.id}'): some text is not valid in the encoding {name}.",
        "If the database is SQL_ASCII, name its text's encoding in the connection, as in ?client_encoding=LATIN1.",
    )


def in_ascii(sql: str, codec: str) -> str:
    """The driver sends only UTF-8, so accented letters in strings are written as their bytes in the codec."""

    def escaped(match: re.Match[str]) -> str:
        if match[0].isascii() or match[0].startswith('"'):
            return match[0]
        if match[1]:
            return " "
        raw = (match[2] or match[3].replace("\\", "\\\\")).encode(codec)
        return " E'" + raw.decode("ascii", errors="backslashreplace") + "'"

    sql = _TOKEN.sub(escaped, sql)
    if not sql.isascii():
        raise ConfigError(
            "A name with an accent cannot be sent to a SQL_ASCII database.",
            "Read the table through a view with a plain name. Its columns may have any names.",
        )
    return sql


def names_of(schema: pa.Schema, codec: str | None) -> list[str]:
    names = []
    for field in schema:
        try:
            raw = field.name.encode()
        except UnicodeDecodeError as error:  # Arrow has no other way to give a name's bytes.
            raw = error.object
        names.append(raw.decode(codec or "utf-8", errors="replace"))
    return names


def decoded(batch: pa.RecordBatch, codec: str) -> pa.RecordBatch:
    return pa.record_batch([_decoded(column, codec) for column in batch.columns], schema=batch.schema)


def _decoded(column: pa.Array, codec: str) -> pa.Array:
    if pa.types.is_list(column.type):
        items = _decoded(column.values, codec)
        return pa.ListArray.from_arrays(column.offsets, items, column.type, mask=column.is_null())
    if not pa.types.is_string(column.type) or pc.all(pc.string_is_ascii(column), min_count=0).as_py():
        return column
    return pa.array([raw if raw is None else raw.decode(codec) for raw in column.view(pa.binary()).to_pylist()])
