"""Says which lake a command acts on, in a workspace that belongs to a cluster."""

import sys
from contextlib import suppress
from urllib.parse import urlsplit

from pilake.errors import PilakeError
from pilake.settings import Settings
from pilake.workspace import Workspace

_NO_LAKE = {"init", "schema", "connect", "disconnect", "master", "worker", "stack", "doctor"}
_NO_PIPELINES = {"upload", "backup", "recover"}


def say_which_lake(command: str | None) -> None:
    """It goes to standard error, so that a query's result stays alone on standard output."""
    with suppress(PilakeError, OSError):  # The command itself reports what is wrong.
        if command in _NO_LAKE:
            return
        workspace = Workspace.find()
        own = Settings(workspace.dotenv)
        if not (own.master_address or workspace.settings.laptop):
            return
        server = urlsplit(workspace.setting("AWS_ENDPOINT_URL")).hostname or "AWS"
        where = f"at {server}" if workspace.lake_url.startswith("s3://") else "on this machine"
        print(f"Lake: {workspace.lake_url} {where}", file=sys.stderr)
        if own.master_address and command not in _NO_PIPELINES:
            _warn_of_other_code(workspace)


def _warn_of_other_code(workspace: Workspace) -> None:
    from pilake.cluster.deployment import from_laptop

    if last := from_laptop(workspace.root / Settings(workspace.dotenv).master_data / "airflow"):
        print(
            f"Warning: the deployed code is from {last['laptop']}. This command goes by the pipeline files here, "
            "which may be older.",
            file=sys.stderr,
        )
