"""Backups and recovery. They take a workspace and join nothing else, so the commands get them as they are."""

from pilake.upkeep.backup import SECRETS, back_up
from pilake.upkeep.recover import Recovery

__all__ = ["SECRETS", "Recovery", "back_up"]
