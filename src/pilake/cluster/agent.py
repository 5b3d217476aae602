"""A worker's first process. It keeps Celery running while the master wants that, and ships the task logs."""

import logging
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

import pilake
from pilake.cluster import code
from pilake.cluster.client import MasterClient
from pilake.cluster.files import point
from pilake.cluster.logs import Shipper
from pilake.errors import PilakeError
from pilake.settings import Settings, environment

HEARTBEAT = 3  # seconds
PATIENCE = 30  # seconds that Celery may take to stop once no task runs
ALIVE = Path("/tmp/pilake-alive")  # for the health check
log = logging.getLogger("pilake.agent")


class Child:
    """A program that is started again when it dies."""

    def __init__(self, *command: str) -> None:
        self._command = command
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
            self._deadline = time.monotonic() + PATIENCE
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


class Agent:
    def __init__(self) -> None:
        self.name = environment.required(Settings.worker)
        self.local = Path(environment.local_dir)
        self.master = MasterClient(os.environ, timeout=15)
        self.celery = Child(
            *("airflow", "celery", "worker", "--skip-serve-logs", "--without-mingle", "--without-gossip"),
            *(f"--queues=default,{self.name}", f"--celery-hostname={self.name}"),
        )
        self.sweeper = Child("pilake", "stack", "sweep", "--watch")
        self.shipper = Shipper(self.local / "logs", self._send_log)
        self.ending = threading.Event()
        self.last_busy = time.monotonic()
        self.last_heard = 0.0
        self.boot = ""
        self.cut_off = False
        self.said = ""

    def run(self) -> None:
        while not self.ending.is_set() or self.celery.alive:
            ALIVE.touch()
            try:
                self._follow(self.master.tell(f"/workers/{self.name}", self._report()))
                if self.shipper.ship():
                    self.last_busy = time.monotonic()
            except (PilakeError, OSError) as error:
                self._say(str(error))
            if self.ending.is_set():
                self.celery.stop()
                time.sleep(0.5)
            else:
                self.sweeper.keep_up()
                self.ending.wait(HEARTBEAT)
        self.sweeper.stop()
        with suppress(PilakeError, OSError):
            self.shipper.ship()
            self.master.tell(f"/workers/{self.name}", self._report() | {"leaving": True})

    def _report(self) -> dict[str, Any]:
        if running := self.celery.busy():
            self.last_busy = time.monotonic()
        return {
            "id": environment.required(Settings.worker_id),
            "version": pilake.__version__,
            "slots": int(os.environ["AIRFLOW__CELERY__WORKER_CONCURRENCY"]),
            "mac": environment.worker_mac,
            "taking": self.celery.alive,
            "running": running,
            "idle": time.monotonic() - self.last_busy,
            "time": time.time(),
        }

    def _follow(self, orders: dict[str, Any]) -> None:
        # After a power cut on the master or a sleep here, Celery can wait for ever on a connection that is gone.
        self.cut_off |= orders["boot"] != self.boot or time.time() - self.last_heard > 60
        self.boot, self.last_heard = orders["boot"], time.time()
        if orders["version"] != pilake.__version__:
            self._say(
                f"This worker has Pilake {pilake.__version__} and the master has {orders['version']}, so it takes "
                "no tasks. Run `docker exec pilake-worker pilake worker upgrade`."
            )
            self.celery.stop()
        elif orders["drained"]:
            self._say("Drained: taking no new tasks.")
            self.celery.stop()
        elif self.cut_off and self.celery.alive:
            if not self.celery.busy():
                self.celery.stop()
        elif not self.ending.is_set():
            self._say("Taking tasks.")
            self.celery.keep_up()
            self.cut_off = False
        self._use_code(orders["code"])

    def _use_code(self, version: str) -> None:
        """Keep the newest code where `pilake` finds it when a person runs it in this container."""
        link, folder = Path(environment.required(Settings.workspace)), self.local / "code" / version
        if link.resolve() != folder:
            old = link.resolve() if link.is_symlink() else None
            point(link, code.unpack(version, self.master.code, folder))
            code.remove_others(folder.parent, keep={folder, old})

    def _send_log(self, name: str, offset: int, content: bytes) -> int:
        return int(self.master.call("PUT", f"/logs/{offset}/{name}", content))

    def _say(self, text: str) -> None:
        if text != self.said:
            log.warning("%s", text)
        self.said = text


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    agent = Agent()
    signal.signal(signal.SIGTERM, lambda *_: agent.ending.set())
    agent.run()
