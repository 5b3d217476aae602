"""What a rename would move and lock, and the renames that are refused before anything is changed."""

import re

from pilake.errors import ConfigError
from pilake.lake import management
from pilake.lake.catalog import Lake
from pilake.lake.layout import table_folder
from pilake.lake.rename_marker import Rename
from pilake.lake.snapshot import Snapshot
from pilake.lake.store import COPY_BYTES
from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import lineage
from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.pipeline.steps import SourceStep
from pilake.privacy.registry import Registry
from pilake.privacy.renaming import require_renamable
from pilake.units import format_size

_NAME = re.compile(r"(bronze|silver|gold)\.(?!.*__)[a-z][a-z0-9_]{0,99}(?<!_rejects)")


def require_usable_names(plan: Plan, old: str, new: str) -> None:
    for name in (old, new):
        if not _NAME.fullmatch(name):
            raise ConfigError(
                f"'{name}' is not a name that a pipeline can give a table.",
                "Write it as LAYER.NAME in lower case, such as gold.revenue. Rejects follow their table.",
            )
    if old == new:
        raise ConfigError(f"{old} has that name already.", "Give the new name second.")
    if old.startswith("bronze.") != new.startswith("bronze."):
        raise ConfigError(f"{old} cannot become {new}.", "Only silver and gold tables can change their layer.")
    if mistakes := [str(problem) for problem in plan.problems if not problem.warning]:
        raise ConfigError("\n".join(mistakes), "\nCorrect this first, so that no reader of the table is overlooked.")
    if old in plan.steps and new in plan.steps:
        raise ConfigError(
            f"The pipelines declare both {old} and {new}.", "Choose another name, or take one of them out of its file."
        )


def planned_rename(lake: Lake, plan: Plan, old: str, new: str) -> Rename | None:
    """None means that it has been done already."""
    step = plan.steps.get(old) or plan.steps.get(new)
    suffixes = [table.removeprefix(step.table) for table in step.outputs] if step else [""]
    members, taken = (_members(lake, name, suffixes) for name in (old, new))
    if not members:
        done = Rename(old=old, new=new, moves={}, locked=[]).operation
        if any(version.operation == done for table in taken for version in management.versions(lake, table)):
            return None
        lake.require(old)
    for member in members:
        if not f"{member.state.parent or old}_".startswith(f"{old}_") or not member.name.startswith(old):
            raise ConfigError(f"{old} is one of several tables of a source.", "Name the source, as its pipeline does.")
    moves = {member.name: new + member.name.removeprefix(old) for member in members}
    if clash := next((table for table in (*(one.name for one in taken), *moves.values()) if lake.stored(table)), None):
        raise ConfigError(
            f"The lake has a table {clash} already.",
            f"Choose another name. If a run has just made it, remove it with `pilake drop {clash}`.",
        )
    for table in (*moves, *moves.values()):
        if table in plan.owners and not (step and table in step.outputs):
            owner = plan.owners[table]
            raise ConfigError(
                f"{table} is one of the tables of another block, in {owner.file.path}.",
                "Name a source as its pipeline does, and choose a name that is free.",
            )
    if isinstance(step, SourceStep):
        _require_own_position(step)
    _require_movable(lake, moves)
    mains = [member.name for member in members if not member.state.parent] or [old + suffixes[0]]
    own = {*mains, *(new + table.removeprefix(old) for table in mains)}
    rename = Rename(old=old, new=new, moves=moves, locked=sorted(own | _readers(lake, plan, moves)))
    require_renamable(Registry(lake), rename)
    return rename


def _members(lake: Lake, name: str, suffixes: list[str]) -> list[Snapshot]:
    found = (member for suffix in suffixes for member in management.family(lake, name + suffix))
    return list({member.name: member for member in found}.values())


def _readers(lake: Lake, plan: Plan, moves: dict[str, str]) -> set[str]:
    """The tables that are made from these, and those with no pipeline that have once read them."""
    names = {*moves, *moves.values()}
    found = {s.table for s in plan.derived if any(names.intersection(o.outputs) for o in lineage(plan, s.table)[1:])}
    unowned = (lake.stored(table) for table in lake.names(("silver", "gold")) if table not in plan.owners)
    return found | {table.name for table in unowned if table and moves.keys() & table.state.seen.keys()}


def _require_own_position(step: SourceStep) -> None:
    spec, incremental = step.spec, any(part.spec.mode == "incremental" for part in step.parts or [step])
    if isinstance(spec, AirbyteSource) and spec.server and not spec.connection_id and incremental:
        raise ConfigError(
            f"The Airbyte server keeps the position of {step.table} in a connection that is named after the table.",
            "Under another name it would be read again from its start. Keep the name, and rename a silver table.",
        )


def _require_movable(lake: Lake, moves: dict[str, str]) -> None:
    entries = (entry for table in moves for entry in lake.store.entries(table_folder(table)))
    if lake.store.s3 and (large := next((entry for entry in entries if entry.size > COPY_BYTES), None)):
        raise ConfigError(
            f"{large.key} is over {format_size(COPY_BYTES)}, which is the most that is moved on S3.", "Keep the name."
        )
