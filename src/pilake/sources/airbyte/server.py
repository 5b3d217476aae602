"""A sync on an Airbyte server, and the files that it lands, committed to bronze exactly once.

The table's state names the files that it holds. They are removed after the commit, or by the next run if this one dies.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pilake.connections import Connection
from pilake.errors import ConfigError, TransientError
from pilake.lake.store import BucketStore, Entry, open_store
from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.sources.airbyte import provision
from pilake.sources.airbyte.api import Api
from pilake.sources.airbyte.config import Config
from pilake.sources.airbyte.jobs import Job, Jobs
from pilake.sources.airbyte.landed import SUFFIXES, Record, read_landed, sync_id
from pilake.sources.base import Checkpoint, Event, Reject, SourceContext
from pilake.sources.records import Records

START_SECONDS = 1200  # abctl's container runs long before the Kubernetes cluster inside it answers


def sync(
    spec: AirbyteSource,
    context: SourceContext,
    *,
    secrets: Connection | None = None,
    follow: bool = True,
    reshape: Callable[[Record], Record] = lambda record: record,
) -> Iterator[Event]:
    """Sync `spec.stream` on `spec.server`, and yield its rows. The last event is a checkpoint.

    `secrets` stands for `spec.connection`. Without `follow`, a job that is under way is waited for and a new one is
    started, so that the rows include everything that the source held when this was called.
    """
    workspace = context.workspace
    server = workspace.connection(spec.server or "")
    config = Config(spec.config, secrets or (workspace.connection(spec.connection) if spec.connection else None))
    config.hide(server.password)
    api = Api(server, config.redact)
    api.wait_until_up(START_SECONDS if spec.start_server else 0)
    route = (
        provision.existing(api, spec) if spec.connection_id else provision.managed(api, server, spec, config, context)
    )
    jobs = Jobs(api, route.connection_id, config.redact)
    landing = _Landing(route, context)

    if spec.mode == "incremental" and landing.rewound():
        _start_over(spec, jobs, landing, context)
    before = {entry.key for entry in landing.files()}
    under_way = jobs.active()
    job = jobs.run("sync", follow=follow)
    files = landing.files()
    followed = under_way is not None and under_way["jobId"] == job["jobId"]
    if job.get("rowsSynced") and route.one_stream and not any(followed or entry.key not in before for entry in files):
        raise ConfigError(
            f"Airbyte job {job['jobId']} synced {job['rowsSynced']} rows, but none landed in {route.folder}.",
            "The server and Pilake must reach the same S3 server: check `s3_endpoint` in the connection's extra.",
        )
    # The server's cursor may have moved past the files of a job that failed, so an incremental load takes them all.
    wanted = files if spec.mode == "incremental" else _snapshot(landing.store, files, before, job, followed)

    records = Records(context.stored_types())
    for done, entry in enumerate(wanted, 1):
        for item in read_landed(landing.store, entry.key, context.report):
            yield item if isinstance(item, Reject) else records.rows(list(map(reshape, item)), f"airbyte:{spec.stream}")
        context.report.progress(done, len(wanted))
        if spec.mode == "incremental" and done < len(wanted):
            yield landing.checkpoint(wanted[:done])
    yield from records.finish()
    yield landing.checkpoint(files)


class _Landing:
    """The folder in which a stream's files land, and a count of the files that bronze has ever taken from it.

    The count is kept in the table's state and again beside the table. `drop`, `rebuild` and `restore` rewind only the
    first, which is how we learn that the server's cursor is ahead of the table.
    """

    def __init__(self, route: provision.Route, context: SourceContext) -> None:
        self.store = BucketStore(route.folder, context.workspace.s3())
        self._lake = open_store(context.workspace)
        self._marker = f"{provision.LANDING}/{context.name}/{route.connection_id}.count"
        self._connection_id = route.connection_id
        state = context.state if context.state.get("connection") == route.connection_id else {}
        self._count: int = state.get("count", 0)
        self._held: dict[str, str] = state.get("files", {})
        if left := [entry for entry in self._listing() if self._held.get(entry.key) == entry.etag]:
            self._committed(self._count, left)

    def files(self) -> list[Entry]:
        return sorted(self._listing(), key=lambda entry: (entry.modified, len(entry.key), entry.key))

    def rewound(self) -> bool:
        marker = self._lake.get(self._marker)
        return int(marker) > self._count if marker else not self._count

    def settle(self) -> None:
        self._lake.put(self._marker, str(self._count).encode())

    def checkpoint(self, files: list[Entry]) -> Checkpoint:
        count = self._count + len(files)
        held = {entry.key: entry.etag for entry in files} or self._held
        state: dict[str, Any] = {"connection": self._connection_id, "count": count, "files": held}
        return Checkpoint(state, partial(self._committed, count, files))

    def _committed(self, count: int, files: list[Entry]) -> None:
        self._lake.put(self._marker, str(count).encode())
        self.store.delete([entry.key for entry in files])

    def _listing(self) -> Iterator[Entry]:
        return (entry for entry in self.store.entries() if entry.key.endswith(SUFFIXES))


def _start_over(spec: AirbyteSource, jobs: Jobs, landing: _Landing, context: SourceContext) -> None:
    if jobs.newest() and spec.connection_id:
        context.report.warn(
            "The Airbyte connection has synced rows that this table may lack. Clear its stream in Airbyte to read them."
        )
    elif jobs.newest():
        context.report.warn("The server's cursor was ahead of this table, so the stream is read from its start.")
        jobs.run("reset")
        landing.store.delete([entry.key for entry in landing.files()])
    landing.settle()


def _snapshot(store: BucketStore, files: list[Entry], before: set[str], job: Job, followed: bool) -> list[Entry]:
    """The files of this job. The others are older snapshots, or parts of one that failed."""
    fresh = [entry for entry in files if entry.key not in before]
    if not followed:
        return fresh
    if job.get("rowsSynced") == 0:
        return []
    syncs = {entry.key: sync_id(store, entry.key) for entry in files}
    if None in syncs.values():
        raise TransientError(
            f"The files of Airbyte job {job['jobId']}, which was already running, cannot be told from older ones.",
            "Run again.",
        )
    newest = max((number or 0 for number in syncs.values()), default=0)
    return [entry for entry in files if syncs[entry.key] == newest]
