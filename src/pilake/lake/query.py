"""A person's own SQL over the lake."""

import re

from pilake.errors import ConfigError
from pilake.lake.selection import select
from pilake.lake.session import Session
from pilake.lake.views import define_views, require_view
from pilake.pipeline.loading import load_plan
from pilake.pipeline.plan import Plan
from pilake.pipeline.references import BadSqlError, references
from pilake.pipeline.served import Served, served
from pilake.pipeline.serving import TIERS
from pilake.pipeline.steps import all_loads_name, stored_name

_SCHEMAS = ("bronze", "bronze_all", "silver", "gold")
_ABOUT = re.compile(r"(?is)\s*(?:DESCRIBE|DESC|SHOW|SUMMARIZE|EXPLAIN(?:\s+ANALYZE)?)\s+(?:TABLE\s+)?(.+)")
_TABLE = re.compile(r'"?\w+"?\."?\w+"?[\s;]*')


def define_tables(session: Session, sql: str, versions: dict[str, int] | None = None, plan: Plan | None = None) -> None:
    """Define the tables and views that a statement may read. Opening only those keeps a query cheap in a large lake."""
    lake = session.lake
    try:
        names = {reference.name for reference in references(_subject(sql))}
        exact = not any(re.match(r"information_schema\.|pg_|duckdb_", name) for name in names) and bool(names)
    except BadSqlError:  # SHOW TABLES, COPY and the like
        names, exact = set(), False
    words = "|".join((*_SCHEMAS, *TIERS))
    everything = not exact and bool(names or re.search(rf"(?i)\b({words}|show|describe|duckdb_\w+)\b", sql))

    views, offered = {name for name in names if name.partition(".")[0] in TIERS}, Served()
    if views or everything:
        plan = plan or load_plan(lake.workspace)
        offered = served(plan)
        for name in sorted(views):
            require_view(plan, offered, name)
    if everything:
        stored = [name for name in lake.names() if "__" not in name]
        names, views = {*stored, *map(all_loads_name, stored)}, set(offered.views)

    for name in offered.needed_by(names):
        if name.partition(".")[0] in _SCHEMAS:
            selection = select(lake, name, version=(versions or {}).get(stored_name(name)))
            if selection:
                session.define(name, session.selected(selection))
            elif exact:
                lake.require(stored_name(name))
                raise ConfigError(f"The lake has no table {name}.")
    define_views(session, offered, views, strict=exact)


def _subject(sql: str) -> str:
    """The query that DESCRIBE, SUMMARIZE or the like is about. Any other statement is its own subject."""
    if not (about := _ABOUT.fullmatch(sql)):
        return sql
    return f"FROM {about[1]}" if _TABLE.fullmatch(about[1]) else about[1]
