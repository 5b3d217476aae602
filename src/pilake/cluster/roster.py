"""The master's list of workers. What a heartbeat changes stays in memory, to spare the SD card."""

import json
import threading
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pilake
from pilake.errors import ConfigError
from pilake.private_files import write_private
from pilake.stored import from_stored

SILENCE = 30  # seconds without a heartbeat, after which a worker is off


@dataclass(frozen=True, kw_only=True)
class Worker:
    name: str
    id: str  # tells two PCs with one name apart
    version: str
    slots: int = 0
    mac: str = ""
    address: str = ""
    flower: str = ""  # its address, which is on localhost unless the PC has opened it to the network
    drained: bool = False
    outdated: bool = False  # its version is not the master's
    taking: bool = False  # Celery is running, or it lends executors
    running: int = 0
    idle: float = 0  # seconds since its last task
    skew: float = 0  # seconds that its clock is ahead of the master's
    silent: float | None = None  # seconds since its last heartbeat; None if there was none since the master started

    @property
    def online(self) -> bool:
        return self.silent is not None and self.silent < SILENCE

    @property
    def usable(self) -> bool:
        """It takes tasks whenever it is on."""
        return not (self.drained or self.outdated)

    @property
    def state(self) -> str:
        if not self.online:
            return "off, drained" if self.drained else "off"
        if self.drained:
            return "draining" if self.taking else "drained"
        if not self.usable:
            return "needs upgrade"
        return "up" if self.taking else "starting"


class Roster:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._heard: dict[str, float] = {}
        self._requests: dict[str, dict[str, Any] | None] = {}
        self._saved = path.read_text() if path.exists() else "[]"
        self._workers = {fields["name"]: from_stored(Worker, fields) for fields in json.loads(self._saved)}

    def workers(self) -> list[Worker]:
        with self._lock:
            return [self._get(name) for name in sorted(self._workers)]

    def hear(self, name: str, report: dict[str, Any], address: str) -> Worker:
        with self._lock:
            known = self._get(name) if name in self._workers else None
            if known and known.online and known.id != report["id"]:
                raise ConfigError(f"Another PC, at {known.address}, is the worker '{name}'.", "Join with --name OTHER.")
            fields = {key: report[key] for key in ("id", "version", "slots", "mac", "taking", "running", "idle")}
            drained = bool(known and known.drained)
            self._heard[name] = time.monotonic() - (SILENCE if report.get("leaving") else 0)
            self._requests[name] = report.get("request")
            address = report.get("address") or address
            fields["flower"] = _flower(report, address)
            self._workers[name] = Worker(
                name=name, address=address, drained=drained, skew=report["time"] - time.time(), **fields
            )
            self._save()
            return self._get(name)

    def requests_for(self, lender: Worker) -> list[dict[str, Any]]:
        """The requests for executors that a worker may serve. One ends when its own worker falls silent."""
        with self._lock:
            on = [name for name in self._workers if name != lender.name and self._get(name).online]
            requests = filter(None, map(self._requests.get, on)) if lender.usable else []
            return [request for request in requests if lender.name in request["addresses"]]

    def set_drained(self, name: str, drained: bool) -> None:
        with self._lock:
            self._workers[name] = replace(self._get(name), drained=drained)
            self._save()

    def expect(self, name: str, pc: str) -> None:
        """List a PC as soon as it has keys, so that none holds any unseen."""
        with self._lock:
            if name not in self._workers:
                self._workers[name] = Worker(name=name, id=pc, version=pilake.__version__)
            self._workers[name] = replace(self._workers[name], id=pc)
            self._save()

    def find(self, name: str) -> Worker | None:
        with self._lock:
            return self._get(name) if name in self._workers else None

    def forget(self, name: str) -> None:
        with self._lock:
            for record in (self._workers, self._heard, self._requests):
                record.pop(name, None)
            self._save()

    def _get(self, name: str) -> Worker:
        if name not in self._workers:
            raise ConfigError(f"There is no worker '{name}'.", "`pilake worker ls` lists them.")
        worker, heard = self._workers[name], self._heard.get(name)
        silent = None if heard is None else time.monotonic() - heard
        return replace(worker, silent=silent, outdated=worker.version != pilake.__version__)

    def _save(self) -> None:
        lasting = ("name", "id", "version", "slots", "mac", "address", "flower", "drained")
        text = json.dumps([{key: asdict(worker)[key] for key in lasting} for worker in self._workers.values()])
        if text != self._saved:
            write_private(self._path, text)
            self._saved = text


def _flower(report: dict[str, Any], address: str) -> str:
    """A worker of an older release says nothing of its Flower."""
    if "flower_port" not in report:
        return ""
    host = {"127.0.0.1": "localhost", "0.0.0.0": address}.get(report["bind"], report["bind"])
    return f"http://{host}:{report['flower_port']}"
