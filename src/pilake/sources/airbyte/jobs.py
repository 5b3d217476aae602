"""Jobs on an Airbyte server: start one or follow the one under way, and never leave one running unwatched."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.sources.airbyte.api import AlreadyRunning, Api, StateConflict

log = logging.getLogger("pilake")
Job = dict[str, Any]

FINAL = ("succeeded", "failed", "cancelled")  # `incomplete` is a pause between attempts
FIRST_POLL, SLOWEST_POLL = 0.2, 10.0
OUTAGE = 300.0  # seconds for which a silent server is waited for during a job


@dataclass(frozen=True)
class Jobs:
    api: Api
    connection_id: str
    redact: Callable[[str], str]

    def newest(self) -> Job | None:
        found = self.api.call("GET", "/jobs", connectionId=self.connection_id, orderBy="createdAt|DESC", limit=1)
        return next(iter(found.get("data") or []), None)

    def active(self) -> Job | None:
        job = self.newest()
        return job if job and job["status"] not in FINAL else None

    def run(self, kind: str, *, follow: bool = True, streams: list[str] | None = None) -> Job:
        """A job of this kind that succeeded. With `follow`, one that is already under way counts.

        `streams` limits a reset to those streams.
        """
        job: Job | None = None
        try:
            for _ in range(5):
                job, started = self._start(kind, streams)
                if job:
                    log.info(
                        "%s Airbyte %s job %s", "Started" if started else "Following", job["jobType"], job["jobId"]
                    )
                    job = self._wait(job)
                    if started or (follow and job["jobType"] == kind):
                        break
                job = None
        except PilakeError:
            raise  # the server is out of reach; the next try follows the job
        except BaseException:  # a timeout, a signal or Ctrl-C
            self._cancel(job)
            raise
        if not job:
            raise TransientError(
                f"{self.api.name} did not start a job for connection {self.connection_id}.",
                "It is still starting, or is busy with other jobs. Try again.",
            )
        if job["status"] != "succeeded":
            raise self._failure(job)
        return job

    def _start(self, kind: str, streams: list[str] | None) -> tuple[Job | None, bool]:
        try:
            if streams:
                return self.api.call("GET", f"/jobs/{self.api.reset_streams(self.connection_id, streams)}"), True
            return self.api.call("POST", "/jobs", {"connectionId": self.connection_id, "jobType": kind}), True
        except AlreadyRunning:
            return self.active(), False
        except StateConflict:
            # The server answers `/health` before it can run a job, and gives up on one that takes a minute to start.
            status = self.api.call("GET", f"/connections/{self.connection_id}")["status"]
            if status != "active":
                raise ConfigError(
                    f"Airbyte connection {self.connection_id} is {status}. The server disables a connection that "
                    "keeps failing, or whose source has changed its key or cursor.",
                    "Mend the cause, and enable the connection in Airbyte's own UI.",
                ) from None
            return self.active(), False

    def _wait(self, job: Job) -> Job:
        pause, heard = FIRST_POLL, time.monotonic()
        while job["status"] not in FINAL:
            time.sleep(pause)
            pause = min(pause * 1.3, SLOWEST_POLL)
            try:
                job, heard = self.api.call("GET", f"/jobs/{job['jobId']}"), time.monotonic()
            except TransientError:
                if time.monotonic() - heard > OUTAGE:
                    raise
        return job

    def _cancel(self, ours: Job | None) -> None:
        """The server cancels by connection, so a stale id would end somebody's newer job.

        We have no job's id if the interruption came while the server was answering the request to start it.
        """
        try:
            job = self.active()
            if job and (not ours or job["jobId"] == ours["jobId"]):
                self.api.call("DELETE", f"/jobs/{job['jobId']}")
                log.warning("Cancelled Airbyte job %s", job["jobId"])
        except PilakeError as error:
            log.warning("The Airbyte job could not be cancelled: %s", error)

    def _failure(self, job: Job) -> PilakeError:
        if job["status"] == "cancelled":
            return PilakeError(f"Airbyte job {job['jobId']} was cancelled on the server.", "Run the pipeline again.")
        failures = self.api.failures(job["jobId"])
        reasons = (f"{item.get('failureOrigin') or 'unknown'}: {item.get('externalMessage')}" for item in failures)
        reason = self.redact("; ".join(dict.fromkeys(reasons)))[:2000] or "its log on the server says why"
        message = f"Airbyte job {job['jobId']} failed: {reason}"
        if any(item.get("failureType") == "config_error" for item in failures):
            return ConfigError(message, "Correct the connector's settings.")
        return TransientError(message)
