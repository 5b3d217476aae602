"""Turns an exception that no part of Pilake foresaw into an error that is safe to log and says whether to retry."""

import errno
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pilake.errors import PilakeError, TransientError
from pilake.network_errors import is_network_error
from pilake.pipeline.purposes import personal_of
from pilake.redaction import secrets_of, without_secrets
from pilake.tax_ids import with_cpfs_masked
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.pipeline.plan import Plan


@contextmanager
def explained(workspace: Workspace | None, what: str, *, personal: bool = False) -> Iterator[None]:
    """Let only Pilake's own errors leave a block. `personal` says that the work may touch personal data."""
    try:
        yield
    except PilakeError as error:
        if personal:
            error.args = error.message, error.hint = with_cpfs_masked(error.message), with_cpfs_masked(error.hint)
        raise
    except Exception as error:
        if full := full_disk(error):
            raise full from None
        kind = type(error).__name__
        if personal:
            said = "Its message is not shown, because it may quote personal data."
        else:
            said = without_secrets(str(error), secrets_of(workspace)) or "It gave no message."
        place = "".join(traceback.format_tb(error.__traceback__))
        # The original is left out of the chain, since a traceback would print its message in full.
        if is_network_error(error):
            raise TransientError(f"{what} met a network error, {kind}: {said}", f"\nTry again. At:\n{place}") from None
        raise PilakeError(f"{what} failed. Unexpected {kind}: {said}", f"\nAt:\n{place}") from None


def full_disk(error: BaseException) -> TransientError | None:
    """The error to show in place of the system's, if that says that a disk is full."""
    if not (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)):
        return None
    return TransientError(
        "A disk of this machine is full. `df -h` shows which.",
        "Free some space. On the lake's disk, `pilake maintain --retention 0 --yes` gives up every earlier version.",
    )


def has_personal_data(plan: "Plan") -> bool:
    """For work that may touch any table. A file with mistakes may hide a declaration, so it counts as one."""
    return any(map(personal_of, plan.sources)) or any(map(plan.errors, plan.files))
