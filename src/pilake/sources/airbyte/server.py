"""A sync on an Airbyte server, and the files that it lands, committed to bronze exactly once.

Each table's state names the files that it holds. They are removed after the commit, or else by the next run.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pilake.connections import Connection
from pilake.errors import ConfigError, TransientError
from pilake.lake.store import Entry
from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.sources.airbyte import provision
from pilake.sources.airbyte.api import Api
from pilake.sources.airbyte.config import Config
from pilake.sources.airbyte.jobs import Job, Jobs
from pilake.sources.airbyte.landed import Record, read_landed, stamp
from pilake.sources.airbyte.landing import Landing
from pilake.sources.airbyte.parts import Part
from pilake.sources.base import Event, PartEvent, Reject, Restart, SourceContext
from pilake.sources.records import Records

START_SECONDS = 1200  # abctl's container runs long before the Kubernetes cluster inside it answers


@dataclass
class _Stream:
    spec: AirbyteSource
    context: SourceContext
    landing: Landing
    before: set[str] = field(default_factory=set)  # The files that were there before the job.
    files: list[Entry] = field(default_factory=list)  # Those that are there after it.

    @property
    def incremental(self) -> bool:
        return self.spec.mode == "incremental"

    @property
    def fresh(self) -> list[Entry]:
        return [entry for entry in self.files if entry.key not in self.before]


def sync(
    spec: AirbyteSource,
    name: str,
    parts: list[Part],
    *,
    secrets: Connection | None = None,
    follow: bool = True,
    reshape: Callable[[Record], Record] = lambda record: record,
) -> Iterator[PartEvent]:
    """Run one job on `spec.server`, and yield the rows of each part. The last event of each is a checkpoint.

    `secrets` stands for `spec.connection`. Without `follow`, a job that is under way is waited for and a new one is
    started, so that the rows include everything that the source held when this was called.
    """
    workspace, report = parts[0][1].workspace, parts[0][1].report
    server = workspace.connection(spec.server or "")
    config = Config(spec.config, secrets or (workspace.connection(spec.connection) if spec.connection else None))
    config.hide(server.password)
    api = Api(server, config.redact)
    if workspace.settings.network:
        api.refuse_loopback()
    api.wait_until_up(START_SECONDS if spec.start_server else 0)
    if spec.connection_id:
        route = provision.existing(api, spec)
    else:
        route = provision.managed(api, server, spec, name, config, workspace, report)
    jobs = Jobs(api, route.connection_id, config.redact)
    streams = [
        _Stream(part, context, Landing(route.folders[part.stream], route.connection_id, context))
        for part, context in parts
    ]

    _start_over(spec, jobs, streams)
    for stream in streams:
        stream.before = {entry.key for entry in stream.landing.files()}
    under_way = jobs.active()
    job = jobs.run("sync", follow=follow and not route.changed)
    for stream in streams:
        stream.files = stream.landing.files()
    followed = under_way is not None and under_way["jobId"] == job["jobId"]
    arrived = any(stream.files if followed else stream.fresh for stream in streams)
    if job.get("rowsSynced") and len(streams) == route.streams and not arrived:
        raise ConfigError(
            f"Airbyte job {job['jobId']} synced {job['rowsSynced']} rows, but none landed in "
            f"{route.folders[streams[0].spec.stream]}.",
            "The server and Pilake must reach the same S3 server: check `s3_endpoint` in the connection's extra.",
        )
    keyless = [f"bronze.{one.context.name}" for one in streams if one.incremental and not one.spec.key]
    if keyless and api.attempts(job["jobId"]) > 1:
        report.warn(
            f"Airbyte job {job['jobId']} needed several attempts, and may have sent rows of {', '.join(keyless)} "
            "twice. Set `key`, and readers see each once."
        )
    for stream in streams:
        # The server's cursor may have moved past the files of a job that failed, so an incremental load takes them all.
        wanted = stream.files if stream.incremental else _snapshot(stream, job, followed)
        yield from ((stream.context.name, event) for event in _load(stream, wanted, reshape))


def _load(stream: _Stream, wanted: list[Entry], reshape: Callable[[Record], Record]) -> Iterator[Event]:
    context, landing = stream.context, stream.landing
    if stream.incremental and landing.restarts and context.state:
        context.report.warn(f"The server's cursor did not match bronze.{context.name}, so it is read from its start.")
        yield Restart()
    records, origin = Records(context.stored_types()), f"airbyte:{stream.spec.stream}"
    for done, entry in enumerate(wanted, 1):
        for item in read_landed(landing.store, entry.key, context.report):
            yield item if isinstance(item, Reject) else records.rows(list(map(reshape, item)), origin)
        context.report.progress(done, len(wanted))
        if stream.incremental and done < len(wanted):
            yield landing.checkpoint(wanted[:done])
    yield from records.finish()
    yield landing.checkpoint(stream.files)


def _start_over(spec: AirbyteSource, jobs: Jobs, streams: list[_Stream]) -> None:
    """Clear the server's cursor of each stream whose table has gone back, and of no other."""
    rewound = [stream for stream in streams if stream.incremental and stream.landing.rewound]
    has_synced = bool(rewound and jobs.newest())
    if spec.connection_id:
        for stream in rewound:
            if has_synced:
                stream.context.report.warn(
                    f"The Airbyte connection has synced rows that bronze.{stream.context.name} may lack. "
                    "Clear its stream in Airbyte to read them."
                )
            stream.landing.accept_gap()
        return
    if has_synced:
        others = sum(stream.incremental for stream in streams) > len(rewound)
        jobs.run("reset", follow=False, streams=[stream.spec.stream for stream in rewound] if others else None)
    for stream in rewound:
        stream.landing.restart()


def _snapshot(stream: _Stream, job: Job, followed: bool) -> list[Entry]:
    """The files of this job's last reading of the stream.

    The others are older snapshots, or parts of one that failed: a later attempt of a job reads a whole stream again
    under a higher generation, and leaves the files of the earlier attempt where they are.
    """
    files = stream.files if followed else stream.fresh
    stamps = {entry.key: found for entry in files if (found := stamp(stream.landing.store, entry.key))}
    if followed and job.get("rowsSynced") == 0:
        return []
    if followed and any(found.sync is None for found in stamps.values()):
        raise TransientError(
            f"The files of Airbyte job {job['jobId']}, which was already running, cannot be told from older ones.",
            "Run again.",
        )
    ours = {key: found for key, found in stamps.items() if not followed or found.sync == job["jobId"]}
    newest = max((found.generation for found in ours.values()), default=0)
    # A file with no readable record has no stamp. It is read all the same, so that its lines are kept as rejects.
    unstamped = {entry.key for entry in stream.fresh} - set(stamps)
    return [one for one in files if one.key in unstamped or (one.key in ours and ours[one.key].generation == newest)]
