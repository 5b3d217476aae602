"""A worker's first process. It runs Celery and lends executors while the master wants that, and ships task logs."""

import logging
import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import pilake
from pilake.cluster import code
from pilake.cluster.child import Child
from pilake.cluster.client import MasterClient, RefusedError
from pilake.cluster.files import point
from pilake.cluster.loans import Lender, own_request
from pilake.cluster.logs import Shipper
from pilake.errors import PilakeError
from pilake.settings import Settings, environment

HEARTBEAT = 3  # seconds
CUT_OFF = 60  # seconds without an answer from the master, after which connections and loans are given up
STOPPING_STACKS = 240  # seconds; Docker gives the container 300 to end
ALIVE = Path("/tmp/pilake-alive")  # for the health check
log = logging.getLogger("pilake.agent")


class Agent:
    def __init__(self) -> None:
        self.name = environment.required(Settings.worker)
        self.local = Path(environment.local_dir)
        self.master = MasterClient(os.environ, timeout=15)
        self.celery = Child(
            *("airflow", "celery", "worker", "--skip-serve-logs", "--without-mingle", "--without-gossip"),
            *(f"--queues=default,{self.name}", f"--celery-hostname={self.name}"),
        )
        self.sweeper = Child("pilake", "stack", "sweep", "--watch", patience=STOPPING_STACKS)
        self.lender = Lender()
        self.requests: list[dict[str, Any]] = []  # those for executors that this PC may serve
        self.shipper = Shipper(self.local / "logs", self._send_log)
        self.ending = threading.Event()
        self.last_busy = time.monotonic()
        self.last_heard = 0.0
        self.boot = ""
        self.cut_off = False
        self.refused = False
        self.said = ""

    def run(self) -> None:
        while not self.ending.is_set() or self.celery.alive or self.lender.alive:
            ALIVE.touch()
            try:
                self._follow(self.master.tell(f"/workers/{self.name}", self._report()))
                if self.shipper.ship():
                    self.last_busy = time.monotonic()
            except RefusedError:
                self._stand_down()
            except (PilakeError, OSError) as error:
                self._say(str(error))
            in_touch = time.time() - self.last_heard < CUT_OFF and not self.ending.is_set()
            self.lender.follow(self.requests if in_touch else [])
            if self.ending.is_set():
                self.celery.stop()
                time.sleep(0.5)
            else:
                if not self.refused:
                    self.sweeper.keep_up()
                self.ending.wait(HEARTBEAT)
        while self.sweeper.alive:  # It stops the stacks before it ends, and the container must last until then.
            self.sweeper.stop()
            time.sleep(0.2)
        with suppress(PilakeError, OSError):
            self.shipper.ship()
            self.master.tell(f"/workers/{self.name}", self._report() | {"leaving": True})

    def _report(self) -> dict[str, Any]:
        running = self.celery.busy()
        if running or self.lender.alive:
            self.last_busy = time.monotonic()
        return {
            "id": environment.required(Settings.worker_id),
            "version": pilake.__version__,
            "slots": int(os.environ["AIRFLOW__CELERY__WORKER_CONCURRENCY"]),
            "mac": environment.worker_mac,
            "address": environment.worker_address,
            "bind": environment.worker_bind,
            "flower_port": environment.flower_port,
            "taking": self.celery.alive or self.lender.alive,
            "request": own_request(self.local),
            "running": running,
            "idle": time.monotonic() - self.last_busy,
            "time": time.time(),
        }

    def _follow(self, orders: dict[str, Any]) -> None:
        # After a power cut on the master or a sleep here, Celery can wait for ever on a connection that is gone.
        self.cut_off |= orders["boot"] != self.boot or time.time() - self.last_heard > CUT_OFF
        self.boot, self.last_heard, self.refused = orders["boot"], time.time(), False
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
        self.requests = orders.get("requests", [])
        self._use_code(orders["code"])

    def _stand_down(self) -> None:
        """Stop the tasks' queue and then the stacks. Heartbeats go on, since a recovery may bring the key back."""
        self._say(
            "The master refuses this PC's key, so it takes no tasks. Run a new join command, or remove the worker "
            "with `docker compose -p pilake-worker down -v`."
        )
        self.refused, self.requests = True, []
        self.celery.stop()
        if not self.celery.alive:
            self.sweeper.stop()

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
