"""The mark on a lake that a recovery has only half filled."""

from pilake.errors import ConfigError
from pilake.lake.store import Store

RECOVERING = "_recovering.json"


def require_whole(store: Store) -> None:
    if store.get(RECOVERING) is not None:
        raise ConfigError(
            f"The recovery of {store.url} has not finished.", "Wait for it to end, or run `pilake recover` again."
        )
