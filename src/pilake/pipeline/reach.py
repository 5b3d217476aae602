"""The files that a query or a job opens by itself, and so reads behind the back of the privacy gate."""

import ast
import fnmatch
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokens import Token, TokenType

from pilake.pipeline.references import BadSqlError, parse_query

_READERS = re.compile(r"read_\w+|parquet_\w+|\w+_scan|sniff_csv|query|query_table|json_execute_serialized_sql")
_WILDCARD = r"[*?\[\]{}]"


def sql_paths(queries: list[str]) -> list[str | None]:
    """The files that some queries open. None stands for something that is only known when a query runs."""
    found: list[str | None] = []
    for sql in queries:
        with suppress(SqlglotError):
            tokens = sqlglot.tokenize(sql, read="duckdb")
            for place, token in enumerate(tokens[:-1]):
                if tokens[place + 1].token_type == TokenType.L_PAREN and _READERS.fullmatch(token.text.lower()):
                    found += [None] if "query" in token.text.lower() else _first_argument(tokens[place + 2 :])
        with suppress(BadSqlError):
            tables = (table for table in parse_query(sql).find_all(exp.Table) if not table.db)
            found += [table.name for table in tables if isinstance(table.this, exp.Identifier) and "." in table.name]
    return found


def _first_argument(tokens: list[Token]) -> list[str | None]:
    shape = "".join("s" if token.token_type == TokenType.STRING else token.text[:1].upper() for token in tokens)
    plain = re.match(r"(s|\[s(,s)*,?\])[,)]", shape)
    if not plain:
        return [None]
    return [token.text for token in tokens[: plain.end()] if token.token_type == TokenType.STRING]


def job_modules(job: Path) -> list[ast.Module]:
    """A job, and the files beside it that it imports."""
    paths, modules = [job], []
    for path in paths:
        with suppress(OSError, SyntaxError, ValueError):
            modules.append(ast.parse(path.read_bytes()))
            for node in ast.walk(modules[-1]):
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
                folder = job.parent
                if isinstance(node, ast.ImportFrom):
                    names = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
                    folder = path.joinpath(*[".."] * node.level) if node.level else folder
                paths += sorted({file for name in names for file in _module_files(folder, name)} - set(paths))
    return modules


def _module_files(folder: Path, name: str) -> Iterator[Path]:
    """The files that the import of a dotted name may run, those of the packages on its way included."""
    for part in name.split("."):
        folder = Path(os.path.normpath(folder / part))
        yield from (folder.with_name(f"{part}.py"), folder / "__init__.py")


def job_texts(job: Path) -> list[str]:
    """The string constants of a job, without its docstrings."""
    nodes = [node for module in job_modules(job) for node in ast.walk(module)]
    alone = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str) and id(n) not in alone]


def may_overlap(one: str, other: str, root: Path) -> bool:
    """Whether two files, folders or globs can have a file in common."""
    first, second = (_absolute(path, root) for path in (one, other))
    for path, pattern in ((first, second), (second, first)):
        if not re.search(_WILDCARD, path):
            inside = f"{pattern}/".startswith(f"{path}/")
            folder = not Path(path).suffix and f"{path}/".startswith(re.split(_WILDCARD, pattern)[0])
            if inside or fnmatch.fnmatchcase(path, pattern.replace("**/", "*")) or (folder and "**" in pattern):
                return True
    pieces = [re.split(_WILDCARD, path) for path in (first, second)]
    if min(map(len, pieces)) == 1:
        return False
    starts, ends = (sorted((parts[end] for parts in pieces), key=len) for end in (0, -1))
    return starts[1].startswith(starts[0]) and ends[1].endswith(ends[0])


def _absolute(path: str, root: Path) -> str:
    path = re.sub(r"^s3a://", "s3://", path.replace("\\", "/").removeprefix("file://"))
    return (path.rstrip("/") if "://" in path else os.path.realpath(root / os.path.expanduser(path))).lower()
