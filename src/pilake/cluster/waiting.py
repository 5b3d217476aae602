"""What the master does about work that no worker is there to take: it wakes one, and after a while tells somebody."""

import logging
import re
import socket
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pilake.cluster.alerts import REMIND_EVERY, RETRY_AFTER, notify
from pilake.cluster.roster import Worker
from pilake.errors import ConfigError
from pilake.workspace import Workspace

WAKE_EVERY = 60  # seconds
log = logging.getLogger("pilake.waiting")


@dataclass(frozen=True)
class Queued:
    pipeline: str
    queue: str
    seconds: float


def parse_mac(text: str) -> str:
    digits = re.sub(r"[:.-]", "", text.strip()).lower()
    if not re.fullmatch(r"[0-9a-f]{12}", digits):
        raise ConfigError("A MAC address has six pairs of hexadecimal digits, as in 1c:69:7a:0b:22:9f.")
    return ":".join(re.findall("..", digits))


def wake(mac: str, broadcast: str) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        sender.sendto(b"\xff" * 6 + bytes.fromhex(parse_mac(mac).replace(":", "")) * 16, (broadcast, 9))


class Waiting:
    def __init__(self, workspace: Workspace, clock: Callable[[], float] = time.monotonic) -> None:
        self._workspace, self._clock = workspace, clock
        self._due: dict[tuple[str, str], float] = {}

    def attend(self, queued: Iterable[Queued], workers: list[Worker]) -> None:
        queues: dict[str, list[Queued]] = {}
        for task in queued:
            queues.setdefault(task.queue, []).append(task)
        self._due = {key: due for key, due in self._due.items() if key[1] in queues}
        for queue, tasks in queues.items():
            servers = [worker for worker in workers if worker.usable and queue in ("default", worker.name)]
            if any(worker.online for worker in servers):
                continue
            if self._is_due("wake", queue, WAKE_EVERY):
                self._wake(servers)
            minutes = max(task.seconds for task in tasks) / 60
            if minutes >= self._workspace.settings.wait_notice_minutes and self._is_due("notice", queue, REMIND_EVERY):
                self._tell(queue, sorted({task.pipeline for task in tasks}), minutes, workers)

    def _is_due(self, action: str, queue: str, interval: float) -> bool:
        if self._clock() < self._due.get((action, queue), 0):
            return False
        self._due[action, queue] = self._clock() + interval
        return True

    def _wake(self, workers: list[Worker]) -> None:
        for worker in workers:
            try:
                if worker.mac:
                    wake(worker.mac, self._workspace.settings.wake_broadcast)
            except (OSError, ConfigError) as error:
                log.warning("The worker %s could not be woken: %s", worker.name, error)

    def _tell(self, queue: str, pipelines: list[str], minutes: float, workers: list[Worker]) -> None:
        subject = f"Pilake: work is waiting for {'a worker' if queue == 'default' else f'the worker {queue}'}"
        states = ", ".join(f"{worker.name} is {worker.state}" for worker in workers) or "none has joined"
        details = f"Waiting for {minutes:.0f} minutes: {', '.join(pipelines)}.\nWorkers: {states}."
        if not notify(self._workspace, subject, details, queue=queue, pipelines=pipelines):
            self._due["notice", queue] = self._clock() + RETRY_AFTER
