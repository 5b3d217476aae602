"""Remembers what was last published after each pipeline, so that a run that changed nothing publishes nothing."""

import hmac
import json

from pilake import __version__
from pilake.lake.catalog import Lake
from pilake.lake.contents import digest
from pilake.lake.layout import SERVING
from pilake.lake.readers import GRANTED
from pilake.lake.store import Store
from pilake.pipeline.plan import Plan
from pilake.pipeline.served import served

_FOLDER = f"{SERVING}/published"


class Publication:
    """What publishing after a pipeline would show to an audience, such as the products that are up on one machine."""

    def __init__(self, lake: Lake, plan: Plan, pipeline: str, audience: object) -> None:
        self._store = lake.store
        self._key = f"{_FOLDER}/{digest([pipeline, audience])}"
        self._signature = _signature(lake, plan, pipeline)

    def is_done(self) -> bool:
        return self._store.get(self._key) == self._signature

    def mark_done(self) -> None:
        self._store.put(self._key, self._signature)


def forget_publications(store: Store) -> None:
    """After a failure on any machine, each pipeline's next run publishes again."""
    store.delete([entry.key for entry in store.entries(_FOLDER)])


def _signature(lake: Lake, plan: Plan, pipeline: str) -> bytes:
    declared, settings, s3 = served(plan), lake.workspace.settings, lake.store.s3
    own = {table: lake.stored(table) for table in declared.tables if plan.steps[table].pipeline == pipeline}
    facts = [
        __version__,
        {table: [one.id, one.version] for table, one in own.items() if one},
        [declared.tables, declared.views],
        {name: file.pipeline.dashboards for name, file in plan.files.items() if not plan.errors(name)},
        [lake.store.get(GRANTED), settings.reader_key_id, settings.reader_endpoint, s3 and s3.access_key],
    ]
    # The read-only keys are made from these secrets, so a new secret must be published too.
    secrets = f"{s3 and s3.secret_key} {settings.reader_secret}"
    return hmac.digest(secrets.encode(), json.dumps(facts, sort_keys=True, default=repr).encode(), "sha256")
