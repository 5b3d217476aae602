"""What one publishing hands to Superset and Dremio: the served tables that exist, their views and their keys."""

from dataclasses import dataclass

import pyarrow as pa

from pilake.lake.catalog import Lake
from pilake.lake.store import BucketStore
from pilake.lake.traits import is_still_personal
from pilake.pipeline.plan import Plan
from pilake.pipeline.served import Served, served
from pilake.serving.access import ReaderKey, provide_keys


@dataclass(frozen=True)
class Offer:
    lake: Lake
    plan: Plan
    served: Served
    schemas: dict[str, pa.Schema]
    keys: list[ReaderKey]  # none for a lake in a folder
    pipeline: str | None  # the one that has just run, if the others need no refresh

    def stale_tables(self) -> set[str]:
        return {table for table in self.served.tables if self.pipeline in (None, self.plan.steps[table].pipeline)}

    def stale_views(self) -> set[str]:
        own = {name for name, view in self.served.views.items() if self.pipeline in (None, view.pipeline)}
        return self.served.showing(own)

    @property
    def endpoint(self) -> str:
        """The S3 server as a container reaches it."""
        s3 = self.lake.store.s3
        return (self.lake.workspace.settings.reader_endpoint or (s3.endpoint if s3 else "")).rstrip("/")


def make_offer(lake: Lake, plan: Plan, pipeline: str | None = None) -> Offer:
    declared = served(plan)
    # The keys cover tables that have no rows yet too, so that a first run does not replace them.
    stored = {table: lake.stored(table) for table in declared.tables}
    keys, tables = [], [table for table, snapshot in stored.items() if not is_still_personal(plan, snapshot)]
    if isinstance(lake.store, BucketStore):
        keys = provide_keys(lake.workspace, lake.store, tables)
        tables = [table for key in keys for table in key.tables]
    schemas = {table: snapshot.schema for table in tables if (snapshot := stored[table])}
    return Offer(lake, plan, declared.within(schemas), schemas, keys, pipeline)
