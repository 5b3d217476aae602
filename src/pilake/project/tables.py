"""The lake's tables by name: what they hold, their versions, and the ways back from a mistake."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pilake.errors import ConfigError
from pilake.lake import management
from pilake.lake.catalog import Lake
from pilake.lake.scratch import scratch_folder
from pilake.lake.summaries import read_summary
from pilake.pipeline.loading import is_declared, load_plan
from pilake.workspace import Workspace


@dataclass(frozen=True)
class TableFacts:
    name: str
    rows: int
    size: int
    version: int
    changed: datetime
    unowned: bool  # No pipeline file declares it.


def list_tables(workspace: Workspace) -> list[TableFacts]:
    """Every table but Pilake's own working tables, and the rejects that are empty."""
    lake, plan = Lake(workspace), load_plan(workspace)
    snapshots = filter(None, (lake.snapshot(name) for name in lake.names() if "__" not in name))
    return [
        TableFacts(
            one.name,
            one.rows,
            one.size,
            one.version,
            changed=management.versions(lake, one, 1)[0].time,
            unowned=not is_declared(plan, one.state.parent or one.name),
        )
        for one in snapshots
        if one.rows or not one.name.endswith("_rejects")
    ]


def list_versions(workspace: Workspace, table: str) -> list[management.Version]:
    lake = Lake(workspace)
    return management.versions(lake, lake.require(table))


def restore_version(workspace: Workspace, table: str, version: int) -> tuple[int, int]:
    """Gives the table's new version and its number of rows."""
    from pilake.runner.summaries import renew_previews

    lake = Lake(workspace)
    restored = management.restore_table(lake, table, version)
    renew_previews(lake, load_plan(workspace), [table])
    return restored.version, restored.rows


def matching_rows(workspace: Workspace, table: str, condition: str) -> tuple[int, int]:
    """How many stored rows a rebuild in part would replace, and how many there are. It raises if it is refused."""
    from pilake.lake.session import Session
    from pilake.runner.partial_rebuild import require_partial_rebuild

    lake, plan = Lake(workspace), load_plan(workspace)
    stored = lake.stored(plan.step(table).outputs[0])
    require_partial_rebuild(plan, plan.step(table), stored, condition)
    assert stored is not None
    with scratch_folder(workspace) as scratch, Session(lake, scratch) as session, session.explained("--where"):
        rows = session.scan(stored, stored.files, stored.schema)
        return session.count(f"({rows}) t WHERE ({condition}\n)"), stored.rows


def dropped_with(workspace: Workspace, table: str) -> dict[str, int]:
    """The rows of each table that `drop_table` would remove: the table itself and its side tables."""
    lake = Lake(workspace)
    members = management.family(lake, table)
    if not members and read_summary(lake.store, table):  # Its runs have all failed.
        return {table: 0}
    if not members:
        lake.require(table)
    if members[0].name == table:
        management.refuse_side_table(members[0])
    return {member.name: member.rows for member in members}


def drop_table(workspace: Workspace, table: str) -> None:
    management.drop_table(Lake(workspace), table)


def progress(workspace: Workspace, table: str) -> dict[str, Any]:
    """How far a table has read its source, or else the last load that it has read of each input."""
    state = management.main_table(Lake(workspace), table).state
    read = state.source if table.startswith("bronze.") else {name: seen["load"] for name, seen in state.seen.items()}
    return {"load_id": state.load_id, "state": read}


def require_resettable(workspace: Workspace, table: str) -> None:
    management.main_table(Lake(workspace), table)
    if not table.startswith("bronze."):
        raise ConfigError("Only a bronze table's state can be reset.", f"Use `pilake rebuild {table}`.")


def reset_progress(workspace: Workspace, table: str) -> None:
    management.reset_state(Lake(workspace), table)
