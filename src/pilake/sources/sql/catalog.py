"""The tables of a relational database, with their keys and the columns that could be cursors."""

import re
from abc import ABC, abstractmethod
from typing import Any

from pilake.lake.types import TIMESTAMP
from pilake.sources.catalog import Description, Table, names_a_change_time
from pilake.sources.sql.database import Column, Database, Scan

_NOW = r"now *\(|current_timestamp|localtimestamp|\w+_timestamp *\(|datetime *\(|strftime *\("
_CONDITION = re.compile(r"(?i)\b(if|when|case|update +of)\b(?! +not +exists)")


class SqlCatalog(ABC):
    def __init__(self, database: Database) -> None:
        self._database = database

    @abstractmethod
    def tables(self) -> list[Table]: ...

    @abstractmethod
    def _key(self, table: Table, scan: Scan) -> list[str]:
        """The primary key, or else the shortest unique index whose columns cannot be NULL."""

    @abstractmethod
    def _update_triggers(self, table: Table) -> list[str]:
        """The code of each trigger that runs when a row is updated."""

    def _stamped_by_declaration(self, table: Table) -> list[str]:
        return []

    def describe(self, table: Table) -> Description:
        name = ".".join(_as_written(part) for part in (table.schema, table.name) if part)
        source, scan = {"source": "sql", "table": name}, self._database.scan_of(table=name, query=None)
        warning = "Row-level security may hide some rows from this login." if self._database.hides_rows(scan) else ""
        if table.kind == "view":
            return Description(source, warning=warning)
        key, declared = self._key(table, scan), self._stamped_by_declaration(table)
        times = [
            one for one in scan.columns if _is_time(one) and (one.name in declared or names_a_change_time(one.name))
        ]
        if not times:
            return Description(source, key, warning=warning)
        triggers = [code for code in self._update_triggers(table) if not _CONDITION.search(code)]
        stamped = [one for one in times if one.name in declared or any(_sets(code, one.name) for code in triggers)]
        chosen = (stamped or times)[0]
        gaps = self._any(scan, self._database.unplaced(chosen))
        return Description(source, key, chosen.name, bool(stamped), gaps, warning)

    def _rows(self, sql: str, **params: Any) -> list[tuple[Any, ...]]:
        return [row for batch in self._database.stream(sql, params) for row in batch]

    def _any(self, scan: Scan, condition: str) -> bool:
        return bool(self._rows(f"SELECT COUNT(*) FROM {scan.source} WHERE {condition}")[0][0])


def _as_written(part: str) -> str:
    """One part of a name, as `table:` takes it."""
    return part if re.fullmatch(r"\w[\w $-]*", part) else '"' + part.replace('"', '""') + '"'


def _is_time(column: Column) -> bool:
    if column.kind is not None:
        return column.kind == TIMESTAMP
    return column.type_name.lower().startswith(("timestamp", "datetime"))


def _sets(code: str, column: str) -> bool:
    name = re.escape(column)
    return bool(re.search(rf"(?i)\b{name}[\"`\]]?\s*:?=\s*\(?({_NOW})|moddatetime\('{name}'\)", code))
