"""Stops the stacks that nobody holds any more. It runs beside the Celery worker, as `pilake stack sweep --watch`."""

import logging
import signal
import subprocess
import sys
import time
from contextlib import suppress
from threading import Thread
from typing import Any

from filelock import FileLock, Timeout

from pilake.errors import PilakeError
from pilake.stacks.leases import ledger_key
from pilake.stacks.ledger import Ledger, Needs
from pilake.stacks.manager import PUBLISH, Stacks

log = logging.getLogger("pilake")
EVERY = 2
ADOPT_EVERY = 60


class Sweeper:
    def __init__(self, stacks: Stacks) -> None:
        self.stacks = stacks
        self.stopping = False
        self._next_adoption = 0.0
        self._last_error = ""
        self._subscription: Any = None
        self._publish_due = False
        self._publishing: subprocess.Popen[bytes] | None = None
        self._reported: Needs | None = None
        self._reporter = Thread()
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stopping", True))

    def run_forever(self) -> None:
        while not self.stopping:
            self.sweep()
            self._publish_if_due()
            self._pause()
        self.stacks.leases.update(_keep_only_tasks)  # nobody will be here to see the other leases expire
        self.sweep()

    def run_while_needed(self) -> None:
        folder = self.stacks.machine.folder
        # The ledger is read again after the lock is let go, in case a stack was started by one who saw it taken.
        while self._needed():
            with suppress(Timeout), FileLock(folder / "sweeper.lock", timeout=EVERY):
                while self._needed():
                    self.sweep()
                    self._pause()
                self._report()
                continue
            return  # The lock timed out, so another sweeper is at work.

    def _needed(self) -> bool:
        if self.stopping or not self.stacks.machine.folder.exists():
            return False
        ledger = self.stacks.leases.read()
        return bool(ledger.up or ledger.leases)

    def sweep(self) -> None:
        try:
            if time.monotonic() > self._next_adoption:
                self._next_adoption = time.monotonic() + ADOPT_EVERY
                self.stacks.adopt()
            self.stacks.sweep()
            self._report()
        except PilakeError as error:
            if str(error) != self._last_error:
                log.warning("%s", error)
            self._last_error = str(error)

    def _report(self) -> None:
        """Leave word in the lake for the Lake page, from a thread: a lake that is away must not hold up a sweep."""
        held = self.stacks.leases.read().held()
        if held != self._reported and not self._reporter.is_alive():
            from pilake.lake.workers import leave_worker_summary

            arguments = (self.stacks.machine.workspace, held, self.stacks.machine.budget)
            self._reported, self._reporter = held, Thread(target=leave_worker_summary, args=arguments, daemon=True)
            self._reporter.start()
            self._reporter.join(EVERY)

    def _publish_if_due(self) -> None:
        busy = self._publishing is not None and self._publishing.poll() is None
        if self._publish_due and not busy:
            self._publish_due = False
            self._publishing = subprocess.Popen([sys.executable, "-m", "pilake", PUBLISH], stdin=subprocess.DEVNULL)

    def _pause(self) -> None:
        """Sleep, unless another worker says that it has ended a lease here."""
        leases = self.stacks.leases
        if leases.redis is not None:
            from redis import RedisError

            with suppress(RedisError):
                if self._subscription is None:
                    subscription = leases.redis.pubsub()
                    subscription.subscribe(ledger_key(leases.worker))
                    self._subscription = subscription
                message = self._subscription.get_message(timeout=EVERY)
                self._publish_due |= bool(message) and message["data"] == PUBLISH.encode()
                return
        time.sleep(EVERY)


def _keep_only_tasks(ledger: Ledger) -> None:
    ledger.leases = [lease for lease in ledger.leases if lease.kind == "task"]
