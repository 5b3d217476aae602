"""Trims, compacts and prunes the lake's tables."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from pilake.errors import ConfigError
from pilake.pipeline.loading import load_plan
from pilake.project.unexpected import explained, has_personal_data
from pilake.upkeep import maintain as maintenance
from pilake.upkeep.maintain import SAFE_RETENTION, Upkeep, retention_of
from pilake.workspace import Workspace

__all__ = ["SAFE_RETENTION", "maintain", "maintain_unattended", "retention_of"]


def maintain(
    workspace: Workspace, retention: timedelta, *, tables: Sequence[str] = (), dry_run: bool = False
) -> Iterator[Upkeep]:
    """Yields each table's figures. One that fails does not hold up the others."""
    with explained(workspace, "Upkeep", personal=has_personal_data(load_plan(workspace))):
        yield from maintenance.maintain(workspace, retention, tables=tables, dry_run=dry_run)


def maintain_unattended(workspace: Workspace) -> Iterator[Upkeep]:
    """Maintain every table. A short retention is refused, since nobody is there to confirm it."""
    retention = retention_of(workspace)
    if retention < SAFE_RETENTION:
        raise ConfigError("PILAKE_RETENTION is under a day, which running tasks may need.", "Raise it.")
    return maintain(workspace, retention)
