"""How a Spark job asks the other workers for executors, and how each of them answers.

The job leaves a request on its own PC, which counts while the job's process holds a file lock. The PC's heartbeat
takes it to the master, and the master's answers take it to the other PCs. So a request ends by itself when the job or
its PC dies, and nobody waits for an answer.
"""

import hmac
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pilake.cluster.child import Child
from pilake.private_files import write_private

_FILE = "pool-request.json"


@dataclass(frozen=True, kw_only=True)
class Request:
    id: str
    borrower: str  # The worker that runs the job's driver.
    run: str
    table: str
    memory: int  # Bytes for each executor.
    port: int  # The first of the ports that each PC opens.
    addresses: dict[str, str]  # Every worker's, by its name.

    def secret(self, pool_key: str) -> str:
        """Spark's secret for this job. Each worker works it out, so it never crosses the network.

        A PC that was forgotten still has the key, but the master tells it no job's id.
        """
        return hmac.new(pool_key.encode(), f"spark pool {self.id}".encode(), "sha256").hexdigest()


@contextmanager
def asking(local: Path, request: Request) -> Iterator[None]:
    """Ask for executors for the length of a block. `local` is the worker's local folder."""
    write_private(local / _FILE, json.dumps(asdict(request)))
    with FileLock(local / f"{_FILE}.lock"):
        yield


def own_request(local: Path) -> dict[str, Any] | None:
    """What a live job on this PC asks for."""
    try:
        with FileLock(local / f"{_FILE}.lock", blocking=False):
            return None
    except Timeout:
        return dict(json.loads((local / _FILE).read_bytes()))


class Lender:
    """Keeps a process that lends to one request at a time, for as long as that request stands."""

    def __init__(self, command: tuple[str, ...] = (sys.executable, "-P", "-m", "pilake.runner.pool")) -> None:
        self._command = command
        self._process = Child()
        self._serving = ""
        self._refused: set[str] = set()

    @property
    def alive(self) -> bool:
        return self._process.alive

    def follow(self, requests: list[dict[str, Any]]) -> None:
        """Called at each heartbeat with the requests that this PC may serve. An empty list ends any loan."""
        standing = {request["id"]: request for request in requests}
        if self.alive:
            if self._serving not in standing:
                self._serving = ""
                self._process.stop()
            return
        # A process that has ended by itself could not lend, and has logged why.
        self._refused = (self._refused | {self._serving}) & standing.keys()
        self._serving = next((name for name in standing if name not in self._refused), "")
        if self._serving:
            self._process = Child(*self._command, json.dumps(standing[self._serving]))
            self._process.keep_up()
