"""Remembers what a script has written with pandas.

That data has been through the gate, so the script may read it back, even with its identifiers masked.
"""

from pathlib import Path
from typing import Any


class Outputs:
    def __init__(self) -> None:
        self._files: set[str] = set()
        self._tables: list[tuple[str, Any]] = []  # Each table is listed with its connection.

    def has_file(self, path: str | None) -> bool:
        return bool(path and self._files.intersection([path, *map(str, Path(path).parents)]))

    def has_tables(self, tables: set[str], connection: Any) -> bool:
        return bool(tables) and all((table, connection) in self._tables for table in tables)

    def add_file(self, path: str) -> None:
        self._files.add(path)

    def add_table(self, table: str, connection: Any) -> None:
        self._tables.append((table.lower(), connection))

    def forget_file(self, path: str) -> None:
        """Something other than pandas, such as a download, has overwritten the file."""
        self._files.discard(path)

    def rename_file(self, old: str, new: str) -> None:
        (self._files.add if self.has_file(old) else self._files.discard)(new)
        self._files.discard(old)
