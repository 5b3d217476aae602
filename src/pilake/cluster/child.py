"""A program that a worker's first process looks after."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import psutil

PATIENCE = 30  # seconds that a program may take to stop once no task runs


class Child:
    """A program that is started again when it dies."""

    def __init__(self, *command: str, patience: float = PATIENCE) -> None:
        self._command, self._patience = command, patience
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = False
        self._deadline = 0.0

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def keep_up(self) -> None:
        if self.alive:
            return
        self._kill()  # what a dead one left running
        self._process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, start_new_session=True)
        self._stopping = False

    def stop(self) -> None:
        """Ask it to end, without waiting. Celery finishes its tasks first."""
        if not (self._process and self.alive):
            return
        if not self._stopping or self.busy():
            self._deadline = time.monotonic() + self._patience
        if not self._stopping:
            self._stopping = True
            self._process.terminate()
        elif time.monotonic() > self._deadline:
            self._kill()

    def busy(self) -> int:
        """How many of its children have children. In Celery's pool, that is a running task."""
        with suppress(psutil.Error):
            if self._process and self.alive:
                return sum(bool(slot.children()) for slot in psutil.Process(self._process.pid).children())
        return 0

    def _kill(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
