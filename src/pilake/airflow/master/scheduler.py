"""Airflow's scheduler, made to rest while nothing happens, and to give no task up for the master's own absence."""

import time
from functools import cached_property

from airflow.jobs.scheduler_job_runner import SchedulerJobRunner
from sqlalchemy.orm import Session

from pilake.airflow.master.signals import api_signals

# A change through the API ends a rest at once. What the clock alone brings, such as a schedule, waits at most this.
REST_SECONDS = 9
# One change can take several rounds to play out, so the scheduler keeps Airflow's own pace for this many after it.
BUSY_ROUNDS = 10


class RestingScheduler(SchedulerJobRunner):
    _quiet_rounds = 0

    def _do_scheduling(self, session: Session) -> int:
        """The session has no connection yet, so a rest holds nothing in the database."""
        changed = api_signals.wait_for_change(REST_SECONDS if self._quiet_rounds >= BUSY_ROUNDS else 0)
        queued = super()._do_scheduling(session)
        self._quiet_rounds = 0 if changed or queued else self._quiet_rounds + 1
        return queued

    def _find_and_purge_task_instances_without_heartbeats(self) -> None:
        """A task's silence counts only while somebody listened. After a restart it gets its whole grace again."""
        listened = min(api_signals.seconds_serving(), time.monotonic() - self._first_look)
        if listened >= self._task_instance_heartbeat_timeout_secs:
            super()._find_and_purge_task_instances_without_heartbeats()

    @cached_property
    def _first_look(self) -> float:
        """An outage of the database restarts the scheduler, while the API server stays up and takes no heartbeat."""
        return time.monotonic()
