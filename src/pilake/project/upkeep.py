"""Trims, compacts and prunes the lake's tables."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta

from pilake.errors import ConfigError, PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.summaries import remove_hidden_previews
from pilake.pipeline.loading import load_plan
from pilake.project.unexpected import explained, has_personal_data
from pilake.runner.summaries import renew_previews
from pilake.upkeep import maintain as maintenance
from pilake.upkeep.full_disk import make_room
from pilake.upkeep.maintain import SAFE_RETENTION, Upkeep, retention_of
from pilake.workspace import Workspace

__all__ = ["SAFE_RETENTION", "maintain", "maintain_unattended", "retention_of"]


def maintain(
    workspace: Workspace, retention: timedelta, *, tables: Sequence[str] = (), dry_run: bool = False
) -> Iterator[Upkeep]:
    """Yields each table's figures. One that fails does not hold up the others."""
    plan, maintained = load_plan(workspace), []
    with explained(workspace, "Upkeep", personal=has_personal_data(plan)):
        if not dry_run and (freed := make_room(workspace, retention, list(tables))):
            yield freed
        for done in maintenance.maintain(workspace, retention, tables=tables, dry_run=dry_run):
            maintained.append(done.table)
            yield done
        if not dry_run:
            with suppress(PilakeError, OSError):  # On a full disk, what was freed matters more.
                lake = Lake(workspace)
                remove_hidden_previews(lake.store, plan, workspace.settings)
                renew_previews(lake, plan, maintained)


def maintain_unattended(workspace: Workspace) -> Iterator[Upkeep]:
    """Maintain every table. A short retention is refused, since nobody is there to confirm it."""
    retention = retention_of(workspace)
    if retention < SAFE_RETENTION:
        raise ConfigError("PILAKE_RETENTION is under a day, which running tasks may need.", "Raise it.")
    return maintain(workspace, retention)
