"""What a script has written with pandas. It has been through the gate, and may be read back with its CPFs masked."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

_PATH_KEYS = ("filepath_or_buffer", "path_or_buf", "path_or_buffer", "path", "io", "excel_writer")
_SQL_KEYS = ("sql", "table_name", "name")


class Outputs:
    def __init__(self) -> None:
        self._files: set[str] = set()
        self._tables: list[tuple[str, Any]] = []  # each with its connection

    def has_file(self, path: str | None) -> bool:
        return bool(path and self._files.intersection([path, *map(str, Path(path).parents)]))

    def has_tables(self, tables: set[str], connection: Any) -> bool:
        return bool(tables) and all((table, connection) in self._tables for table in tables)

    def add_file(self, path: str) -> None:
        self._files.add(path)

    def add_table(self, table: str, connection: Any) -> None:
        self._tables.append((table.lower(), connection))

    def overwritten(self, path: str) -> None:
        """By something other than pandas, such as a download."""
        self._files.discard(path)

    def renamed(self, old: str, new: str) -> None:
        (self._files.add if self.has_file(old) else self._files.discard)(new)
        self._files.discard(old)


def path_in(args: tuple[Any, ...], options: dict[str, Any]) -> str | None:
    """The local file that a call of a reader or writer names."""
    given = _target(args, options)
    given = given if isinstance(given, str | os.PathLike) else getattr(given, "name", None)
    if isinstance(given, str | os.PathLike):
        with suppress(ValueError, OSError, TypeError):
            return os.path.realpath(os.path.expanduser(given))
    return None


def adds_to(path: str, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a writer's call leaves in place what is there, which may be the dataset itself."""
    target = _target(args, options)
    mode = str(getattr(target, "mode", None) or getattr(target, "_mode", None) or options.get("mode", "w"))
    keeps = mode[0] in "ar" or options.get("append")
    return os.path.isdir(path) or bool(keeps and os.path.isfile(path) and os.path.getsize(path))


def query_in(args: tuple[Any, ...], options: dict[str, Any]) -> tuple[str, Any]:
    """The SQL or table name in a call of `read_sql` or `to_sql`, and its connection."""
    query = args[0] if args else next((options[key] for key in _SQL_KEYS if key in options), "")
    return str(query), args[1] if len(args) > 1 else options.get("con")


def tables_in(query: str) -> set[str]:
    """Empty for a query that cannot be read."""
    import sqlglot

    if query.isidentifier():
        return {query.lower()}
    with suppress(sqlglot.errors.SqlglotError):
        tree = sqlglot.parse_one(query)
        local = {cte.alias.lower() for cte in tree.find_all(sqlglot.exp.CTE)}
        tables = tree.find_all(sqlglot.exp.Table)
        return {".".join(part.name for part in table.parts).lower() for table in tables} - local
    return set()


def _target(args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return args[0] if args else next((options[key] for key in _PATH_KEYS if key in options), None)
