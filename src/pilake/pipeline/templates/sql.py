"""Fills SQL so that each value is a literal of its dialect, whether its placeholder is inside quotes or not.

Each placeholder is first swapped for a plain word. The dialect's own tokenizer then says where that word stands.
"""

import re
from contextlib import suppress

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokens import Token, TokenType

from pilake.pipeline.context import TemplateContext
from pilake.pipeline.params import Value
from pilake.pipeline.placeholders import (
    Placeholder,
    TemplateError,
    as_glob,
    as_text,
    placeholders,
    substitute,
)
from pilake.pipeline.reach import sql_paths
from pilake.pipeline.references import BadSqlError, parse_query
from pilake.pipeline.templates.places import fill_path

_MARK = re.compile(r"pilake_placeholder_(\d+)_")
_STRINGS = (TokenType.STRING, TokenType.NATIONAL_STRING)
# Whether these take a backslash for an escape depends on a setting of the server, so none is sent as it is.
_BACKSLASHES = {"mysql": "_utf8mb4 x'5C'", "postgres": "chr(92)", "tsql": "NCHAR(92)"}


def fill_sql(sql: str, context: TemplateContext, dialect: str = "duckdb", *, any_file: bool = False) -> str:
    """`any_file` puts a wildcard in the paths of files that the SQL reads, to stand for those of every run."""
    found = placeholders(sql)
    if not found:
        return sql
    numbers = iter(range(len(found)))
    marked = substitute(sql, lambda *_: f"pilake_placeholder_{next(numbers)}_")
    try:
        tokens = sqlglot.tokenize(marked, read=dialect)
    except SqlglotError:
        raise TemplateError(found[0], "is in SQL where a quote or a comment is left open.") from None
    filler = _Filler(found, context, dialect)
    paths = filler.paths_in(marked) if dialect == "duckdb" else []
    pieces, done = [], 0
    for token in tokens:
        written = marked[token.start : token.end + 1]
        if _MARK.search(written):
            filled = filler.path(token, any_file) if token.text in paths else filler.value(token, written)
            pieces += [filler.unmarked(marked[done : token.start]), filled]
            done = token.end + 1
    return "".join([*pieces, filler.unmarked(marked[done:])])


class _Filler:
    def __init__(self, found: list[Placeholder], context: TemplateContext, dialect: str) -> None:
        self._found, self._context, self._dialect = found, context, dialect

    def unmarked(self, text: str) -> str:
        """The text as its author wrote it. So a placeholder in a comment gets no value, which could end the comment."""
        return _MARK.sub(lambda mark: str(self._found[int(mark[1])]), text)

    def paths_in(self, marked: str) -> list[str | None]:
        with suppress(BadSqlError):
            for table in parse_query(marked).find_all(exp.Table):
                if _MARK.search(table.name) and "." not in table.name:
                    raise TemplateError(self._first(table.name), "is a value, and cannot name a table.")
        paths = sql_paths([marked])
        if None in paths:  # The SQL puts a path or a query together, so any value may become part of one.
            for placeholder in filter(lambda one: one.params, self._found):
                if not re.fullmatch(r"[\w -]+", as_text(placeholder.value(self._context))):
                    raise TemplateError(
                        placeholder, "is in SQL that works out a path, so it takes only letters, digits, spaces and -."
                    )
        return paths

    def path(self, token: Token, any_file: bool) -> str:
        template = self.unmarked(token.text)
        filled = fill_path(template, self._context)
        return self._literal(as_glob(template) if any_file else filled)

    def value(self, token: Token, written: str) -> str:
        placeholder = self._first(written)
        if _MARK.fullmatch(written):
            return self._literal(placeholder.value(self._context))
        if token.token_type not in _STRINGS or not re.match(r"[nN]?['\"]", written):
            raise TemplateError(
                placeholder, "is a value, so it cannot be part of a name. Write it alone, or between plain quotes."
            )
        if self._dialect in _BACKSLASHES and re.search(rf"\\{_MARK.pattern}", written):
            raise TemplateError(placeholder, "follows a backslash, which may escape its value. Join the two in SQL.")
        opening, quote = written[: written.index(written[-1]) + 1], written[-1]
        return self._string(_MARK.split(written[len(opening) : -1]), opening, quote)

    def _first(self, text: str) -> Placeholder:
        return self._found[int(_MARK.findall(text)[0])]

    def _literal(self, value: Value) -> str:
        if isinstance(value, bool):
            return str(int(value)) if self._dialect in ("tsql", "oracle") else str(value).upper()
        if isinstance(value, str):
            return self._joined(self._escaped(value, "'"), "'", "'")
        return f"({value})" if str(value).startswith("-") else str(value)  # After a minus it would start a comment.

    def _string(self, parts: list[str], opening: str, quote: str) -> str:
        """`parts` are the author's text and the placeholders' numbers, in turn."""
        for position in range(1, len(parts), 2):
            parts[position] = self._escaped(as_text(self._found[int(parts[position])].value(self._context)), quote)
        return self._joined("".join(parts), opening, quote)

    def _escaped(self, text: str, quote: str) -> str:
        """NUL stands for a backslash that must be spelt out. No value or pipeline file can hold one."""
        text = text.replace(quote, quote * 2)
        return text.replace("\\", "\0") if self._dialect in _BACKSLASHES else text

    def _joined(self, body: str, opening: str, quote: str) -> str:
        if self._dialect == "tsql" and not body.isascii():
            opening = "N'"
        strings = [f"{opening}{piece}{quote}" for piece in body.split("\0")]
        return strings[0] if len(strings) == 1 else f"CONCAT({f', {_BACKSLASHES[self._dialect]}, '.join(strings)})"
