"""A person's own SQL over the lake."""

import re

from pilake.errors import ConfigError
from pilake.lake.selection import select
from pilake.lake.session import Session
from pilake.pipeline.references import BadSqlError, references
from pilake.pipeline.steps import stored_name

_SCHEMAS = ("bronze", "bronze_all", "silver", "gold")


def define_tables(session: Session, sql: str, versions: dict[str, int] | None = None) -> None:
    """Make a view for each table that a statement may read. Opening only those keeps a query cheap in a large lake."""
    lake = session.lake
    try:
        names = {reference.name for reference in references(sql)}
        exact = not any(re.match(r"information_schema\.|pg_|duckdb_", name) for name in names) and bool(names)
    except BadSqlError:  # SHOW, DESCRIBE, SUMMARIZE and the like
        names, exact = set(), False
    if not exact and (names or re.search(rf"(?i)\b({'|'.join(_SCHEMAS)}|show|duckdb_\w+)\b", sql)):
        stored = [name for name in lake.names() if "__" not in name]
        names = {*stored, *(name.replace("bronze.", "bronze_all.", 1) for name in stored)}
    for name in names:
        if name.partition(".")[0] in _SCHEMAS:
            selection = select(lake, name, version=(versions or {}).get(stored_name(name)))
            if selection:
                session.define(name, session.selected(selection))
            elif exact:
                lake.require(stored_name(name))
                raise ConfigError(f"The lake has no table {name}.")
