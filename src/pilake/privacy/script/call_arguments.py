"""Finds the file, query and connection among the arguments of pandas' readers and writers."""

import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_TARGETS = ("filepath_or_buffer", "path_or_buf", "path_or_buffer", "path", "io", "excel_writer")
_QUERIES = ("sql", "table_name", "name")


def by_keyword(
    reader: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same call with every argument but the first given by keyword, so that each option can be found by name."""
    if len(args) < 2:
        return args, options
    signature = inspect.signature(reader)
    signature.bind(*args, **options)  # A call that does not fit raises the TypeError that pandas would raise.
    return args[:1], {**dict(zip(list(signature.parameters)[1:], args[1:], strict=False)), **options}


def target_in(args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The path, URL or open file that a call reads or writes."""
    return args[0] if args else next((options[key] for key in _TARGETS if key in options), None)


def path_in(args: tuple[Any, ...], options: dict[str, Any]) -> str | None:
    """The local file that a call reads or writes, if it has one."""
    target = target_in(args, options)
    name = target if isinstance(target, str | os.PathLike) else getattr(target, "name", None)
    if isinstance(name, str | os.PathLike):
        with suppress(ValueError, OSError, TypeError):
            return os.path.realpath(os.path.expanduser(name))
    return None


def appends_to(path: str, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a writer's call leaves in place what the file holds, which may be the dataset itself."""
    target = target_in(args, options)
    mode = str(getattr(target, "mode", None) or getattr(target, "_mode", None) or options.get("mode", "w"))
    appends = mode[0] in "ar" or options.get("append")
    return os.path.isdir(path) or bool(appends and os.path.isfile(path) and os.path.getsize(path))


def query_in(args: tuple[Any, ...], options: dict[str, Any]) -> tuple[str, Any]:
    """The SQL or table name in a call of `read_sql` or `to_sql`, and its connection."""
    query = args[0] if args else next((options[key] for key in _QUERIES if key in options), "")
    return str(query), args[1] if len(args) > 1 else options.get("con")
