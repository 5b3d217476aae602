"""What the targets in PostgreSQL and MySQL share: the comment that marks a table, and the changes to its columns."""

import re
import secrets
from collections.abc import Mapping

from pilake.connections import Connection
from pilake.errors import ConfigError
from pilake.lake.report import Report

REFUSAL = "Choose another `table`. If nothing in that one is needed, drop it, and run again."


def new_stamp() -> str:
    return secrets.token_hex(16)


def comment_of(stamp: str) -> str:
    """As a literal in SQL."""
    return f"'Pilake replaces the rows of this table, and knows it by this word: pilake-{stamp}'"


def stamp_in(comment: str | None) -> str:
    found = re.search(r"pilake-([0-9a-f]{32})", comment or "")
    return found[1] if found else ""


def address_of(connection: Connection) -> str:
    return f"{connection.host}{f':{connection.port}' if connection.port else ''}/{connection.schema}"


def column_changes(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[list[str], list[str], list[str]]:
    """The columns to drop, to give another type and to add. Each mapping gives a column's type."""
    retyped = [name for name in new if name in old and old[name] != new[name]]
    return [name for name in old if name not in new], retyped, [name for name in new if name not in old]


def warn_of_dropped(columns: list[str], target: str, report: Report) -> None:
    for column in columns:
        report.warn(f"The column `{column}` is gone, and was dropped from {target}. Correct the charts that use it.")


def refuse_foreign_key(target: str, other: str) -> ConfigError:
    """Deleting the old rows would fail, or would carry on into the other table."""
    return ConfigError(
        f"The table {other} has a foreign key to {target}, whose rows are all replaced at each export.",
        "Drop that foreign key, and run again.",
    )
