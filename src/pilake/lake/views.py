"""The staging, business and application views in a DuckDB session."""

from collections.abc import Iterable

from pilake.errors import ConfigError
from pilake.lake.session import Session
from pilake.pipeline.plan import Plan
from pilake.pipeline.problems import suggestion
from pilake.pipeline.served import Served


def require_view(plan: Plan, served: Served, name: str) -> None:
    """Say why a name is not a view, unless it is one."""
    if name in served.views:
        return
    tier, _, own = name.partition(".")
    table = own.replace("_", ".", 1)
    mistakes = "\n".join(str(problem) for problem in plan.problems if not problem.warning)
    if mistakes:
        raise ConfigError(
            f"There is no view {name}. A file with mistakes serves nothing, and these have some:\n{mistakes}"
        )
    if tier == "staging" and table in plan.owners:
        raise ConfigError(
            f"There is no view {name}, because {table} is not served.",
            "Bronze and rejects never are, and a table with a purpose needs `serve: true`.",
        )
    raise ConfigError(f"There is no view {name}.", suggestion(name, served.views, "Declare it under `views`."))


def define_views(session: Session, served: Served, names: Iterable[str], *, strict: bool = True) -> None:
    """The tables that they read must be defined. Unless `strict`, a view that cannot be made is left out."""
    needed = served.needed_by(names)
    for name in filter(needed.__contains__, served.views):
        try:
            with session.explained(f"The view {name} of {served.views[name].pipeline}"):
                session.define(name, served.views[name].sql)
        except ConfigError:
            if strict:
                raise
