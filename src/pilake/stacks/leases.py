"""Keeps a worker's ledger in Redis, where other workers can end a run's leases, and in a local file.

The file is the only copy when there is no Redis, and it wins when Redis comes back from a restart with less.
A task is alive for as long as its process holds a file lock, so no clock or network can take its stack away.
"""

import json
import logging
import secrets
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock, Timeout

from pilake.private_files import write_private
from pilake.stacks.ledger import Lease, Ledger, Ticket
from pilake.stored import from_stored

if TYPE_CHECKING:
    from redis import Redis

log = logging.getLogger("pilake")
T = TypeVar("T")
WORKERS = "pilake:stacks:workers"


def ledger_key(worker: str) -> str:
    """Also the channel on which the worker's sweeper hears that its ledger has changed."""
    return f"pilake:stacks:ledger:{worker}"


def connect_redis(url: str) -> "Redis":
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    return Redis.from_url(url, socket_timeout=10, socket_connect_timeout=3, retry=Retry(NoBackoff(), 1))


class Leases:
    def __init__(
        self, folder: Path, worker: str, redis: "Redis | None", idle: float, clock: Callable[[], float] = time.time
    ) -> None:
        self.folder, self.worker, self.idle, self.clock = folder, worker, idle, clock
        self.redis: Any = redis
        self._tasks = folder / "tasks"
        self._tasks.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(folder / "ledger.lock")
        self._warned = False

    def read(self) -> Ledger:
        return self.update(lambda ledger: ledger)

    def update(self, change: Callable[[Ledger], T]) -> T:
        """Apply a change to this worker's ledger. It may be called more than once."""
        path = self.folder / "ledger.json"
        with self._lock:
            saved, live = path.read_text(errors="replace") if path.exists() else "", self._live()

            def apply(shared: bytes | None) -> tuple[str, T]:
                ledger = max(Ledger.load(shared), Ledger.load(saved), key=lambda copy: copy.revision)
                before = ledger.dump()
                ledger.tidy(self.clock(), self.idle, live)
                result = change(ledger)
                ledger.revision += ledger.dump() != before
                return ledger.dump(), result

            text, result = self._shared(lambda: self._transact(self.worker, apply)) or apply(None)
            if text != saved:
                write_private(path, text)
            return result

    def acquire(
        self, holder: str, task: str, needs: dict[str, int], budget: int, *, queue: bool = True
    ) -> FileLock | None:
        """A lock that keeps the stacks up until it is released or the process ends, or None if it must wait."""
        with self._lock:
            ticket = Ticket(holder, task, needs, self.clock() + self.idle)
            if not self.update(lambda ledger: ledger.admit(ticket, budget, queue=queue)):
                return None
            token = secrets.token_hex(8)
            alive = FileLock(self._tasks / f"{token}.lock", thread_local=False)
            alive.acquire()
            leases = [asdict(Lease("task", name, memory, holder, task)) for name, memory in needs.items()]
            (self._tasks / f"{token}.json").write_text(json.dumps(leases))
            return alive

    def others(self) -> dict[str, Ledger]:
        """The other workers' ledgers, as they last wrote them."""

        def read() -> dict[str, Ledger]:
            names = sorted({name.decode() for name in self.redis.smembers(WORKERS)} - {self.worker})
            return {name: Ledger.load(self.redis.get(ledger_key(name))) for name in names}

        return self._shared(read) or {}

    def update_others(self, change: Callable[[Ledger], None]) -> list[str]:
        """Take something out of the other workers' ledgers. Returns those that changed and whose sweeper heard."""

        def apply(shared: bytes | None) -> tuple[str, bool]:
            ledger = Ledger.load(shared)
            before = ledger.dump()
            change(ledger)
            return ledger.dump(), ledger.dump() != before

        def everywhere() -> list[str]:
            changed = [worker for worker in self.others() if self._transact(worker, apply)[1]]
            return [worker for worker in changed if self.redis.publish(ledger_key(worker), "")]

        return self._shared(everywhere) or []

    def tell(self, worker: str, message: str) -> None:
        """Send a word to another worker's sweeper, if it is listening."""
        self._shared(lambda: self.redis.publish(ledger_key(worker), message))

    def _transact(self, worker: str, apply: Callable[[bytes | None], tuple[str, T]]) -> tuple[str, T]:
        def attempt(pipe: Any) -> tuple[str, T]:
            shared = pipe.get(ledger_key(worker))
            text, result = apply(shared)
            if text.encode() != shared:  # an idle worker writes nothing to the master's SD card
                pipe.multi()
                pipe.set(ledger_key(worker), text).sadd(WORKERS, worker)
            return text, result

        return self.redis.transaction(attempt, ledger_key(worker), value_from_callable=True)

    def _shared(self, action: Callable[[], T]) -> T | None:
        if self.redis is None:
            return None
        from redis import RedisError

        try:
            result = action()
        except RedisError as error:
            if not self._warned:
                log.warning("Redis does not answer, so leases are kept on this worker until it does: %s", error)
            self._warned = True
            return None
        self._warned = False
        return result

    def _live(self) -> list[Lease]:
        leases = []
        for path in sorted(self._tasks.glob("*.json")):
            try:
                with FileLock(path.with_suffix(".lock"), blocking=False):
                    path.unlink()
                path.with_suffix(".lock").unlink(missing_ok=True)
            except Timeout:
                leases += [from_stored(Lease, item) for item in json.loads(path.read_text())]
        return leases
