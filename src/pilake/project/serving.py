"""Publishing to Superset and Dremio, and mailing reports."""

from typing import Any

from pilake.errors import ConfigError
from pilake.lake import readers
from pilake.lake.catalog import Lake
from pilake.lake.store import BucketStore, open_store
from pilake.pipeline.plan import Plan
from pilake.pipeline.served import served
from pilake.project.stacks import open_stacks
from pilake.project.unexpected import explained, has_personal_data
from pilake.serving import PRODUCT_STACKS
from pilake.serving import publish as publishing
from pilake.serving.published import Publication
from pilake.workspace import Workspace


def publish(workspace: Workspace, plan: Plan, pipeline: str | None = None) -> list[str]:
    """Gives the products that are up here. With a pipeline, only what shows its tables is refreshed."""
    with explained(workspace, "Publishing", personal=has_personal_data(plan)):
        return publishing.publish(workspace, plan, pipeline)


def publish_or_warn(workspace: Workspace, plan: Plan, pipeline: str | None = None) -> None:
    """Publish tables that have just been written."""
    with publishing.failure_as_warning():
        publish(workspace, plan, pipeline)


def publish_everywhere(workspace: Workspace, plan: Plan, pipeline: str) -> list[str]:
    """Publish after a task. It may have run on any worker, so those where the stacks are up are asked to as well."""
    try:
        return publish(workspace, plan, pipeline)
    finally:
        if workspace.settings.worker:
            _ask_other_workers(workspace, plan, pipeline)


def _ask_other_workers(workspace: Workspace, plan: Plan, pipeline: str) -> None:
    publication = Publication(Lake(workspace), plan, pipeline, "the other workers")
    if not publication.is_done():
        open_stacks(workspace).ask_others_to_publish(PRODUCT_STACKS)
        publication.mark_done()


def reader_policy(workspace: Workspace, plan: Plan) -> dict[str, Any]:
    """The S3 policy of a key that reads only the served tables."""
    if not isinstance(store := open_store(workspace), BucketStore):
        raise ConfigError("This lake is a folder, so it has no S3 policy.")
    return readers.policy(store, served(plan).tables)


def mail_report(workspace: Workspace, plan: Plan, name: str, holder: str, *, wait: bool = False) -> list[str]:
    """Gives the recipients. `holder` leases the analytics stack, if the report needs it."""
    from pilake.serving.mailing import send_report

    with explained(workspace, f"The report {name}", personal=has_personal_data(plan)):
        return send_report(workspace, plan, name, holder, wait=wait)
