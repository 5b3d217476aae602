"""Who holds which stack on one worker, who is waiting, and what fits in its memory. It does no I/O.

There is no deadlock, because nobody waits while holding: a request gets all its stacks or none, a run that must
wait gives up the stacks that it is not using, and a running task never asks for more.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from pilake.errors import TransientError
from pilake.stored import from_stored

Needs = dict[str, int]  # bytes, by stack
POOL = "spark-pool"  # This stack is made for one job. One task holds it at a time, and no run keeps it afterwards.


class NoRoomError(TransientError):
    """The stacks do not fit yet. Asking again in time keeps the place in the queue."""

    def __init__(self, message: str, ask_again_in: float) -> None:
        super().__init__(message)
        self.ask_again_in = ask_again_in


@dataclass(frozen=True)
class Lease:
    """A task's lease lasts as long as its process. A run's covers the gaps between its tasks."""

    kind: Literal["task", "run", "person"]
    stack: str
    memory: int
    holder: str
    task: str = ""
    until: float = 0


@dataclass(frozen=True)
class Ticket:
    """A place in the queue, lost unless its task asks again in time."""

    holder: str
    task: str
    needs: Needs
    until: float


@dataclass
class Ledger:
    leases: list[Lease] = field(default_factory=list)
    queue: list[Ticket] = field(default_factory=list)
    up: list[str] = field(default_factory=list)  # stacks that may have containers
    revision: int = 0

    @classmethod
    def load(cls, text: str | bytes | None) -> "Ledger":
        """An empty ledger, if a power cut has left the text unreadable: live tasks and containers are found again."""
        try:
            data = json.loads(text or "")
            leases = [from_stored(Lease, item) for item in data["leases"]]
            queue = [from_stored(Ticket, item) for item in data["queue"]]
            return cls(leases, queue, data["up"], data["revision"])
        except (ValueError, KeyError, TypeError):
            return cls()

    def dump(self) -> str:
        return json.dumps(asdict(self))

    def held(self) -> Needs:
        return _needs(self.leases)

    def unheld(self) -> list[str]:
        return [name for name in self.up if name not in self.held()]

    def tidy(self, now: float, idle: float, live: list[Lease]) -> None:
        """Take `live` as the leases of running tasks, and drop what has expired."""
        ended = {(lease.stack, lease.holder) for lease in self.leases if lease.kind == "task" and lease not in live}
        working = {(lease.stack, lease.holder) for lease in live}
        kept = []
        for lease in self.leases:
            if lease.kind == "run" and (lease.stack, lease.holder) in ended:
                kept.append(replace(lease, until=now + idle))
            elif lease.kind != "task" and (lease.until > now or (lease.stack, lease.holder) in working):
                kept.append(lease)
        self.leases = kept + live
        self.queue = [ticket for ticket in self.queue if ticket.until > now]

    def admit(self, ticket: Ticket, budget: int, *, queue: bool = True) -> bool:
        """Give the ticket's run and task their leases, or keep its place in the queue.

        Without `queue`, it gets only what nobody holds or waits for, and a refusal changes nothing.
        """
        if not (queue or self._fits(ticket, self.queue, budget)):
            return False
        places = [(waiting.holder, waiting.task) for waiting in self.queue] + [(ticket.holder, ticket.task)]
        place = places.index((ticket.holder, ticket.task))
        if not self._fits(ticket, self.queue[:place], budget):
            self._end_run_leases(ticket.holder)
        if not self._fits(ticket, self.queue[:place], budget):
            self.queue[place : place + 1] = [ticket]
            return False
        del self.queue[place : place + 1]
        self._end_run_leases(ticket.holder, ticket.needs)
        for name, memory in ticket.needs.items():
            if name != POOL:
                self.leases.append(Lease("run", name, memory, ticket.holder, until=ticket.until))
            self.leases.append(Lease("task", name, memory, ticket.holder, ticket.task))
        return True

    def release(self, holder: str, names: Iterable[str] | None = None) -> None:
        """End a run's leases and its waiting. Its tasks keep theirs while they are alive."""
        chosen = None if names is None else set(names)
        self._end_run_leases(holder, chosen)
        self.queue = [t for t in self.queue if t.holder != holder or (chosen is not None and not chosen & set(t.needs))]

    def leave_queue(self, holder: str, task: str) -> None:
        self.queue = [ticket for ticket in self.queue if (ticket.holder, ticket.task) != (holder, task)]

    def keep_for_person(self, name: str, memory: int, holder: str, until: float) -> None:
        self.release_people(name)
        self.leases.append(Lease("person", name, memory, holder, until=until))

    def release_people(self, name: str) -> None:
        self.leases = [lease for lease in self.leases if (lease.kind, lease.stack) != ("person", name)]

    def beside_people(self, needs: Needs) -> int:
        """The memory of these stacks together with those that people hold."""
        return _total(needs, _needs(lease for lease in self.leases if lease.kind == "person"))

    def _fits(self, ticket: Ticket, ahead: list[Ticket], budget: int) -> bool:
        # Room is kept for those ahead, except for one that must wait for a person, which can take hours.
        kept = [other.needs for other in ahead if self.beside_people(other.needs) <= budget]
        if POOL in ticket.needs and any(POOL in needs for needs in (self.held(), *kept)):
            return False
        own = _needs(lease for lease in self.leases if lease.holder == ticket.holder)
        if all(own.get(name, -1) >= memory for name, memory in ticket.needs.items()):
            return True
        return _total(self.held(), ticket.needs, *kept) <= budget

    def _end_run_leases(self, holder: str, names: Iterable[str] | None = None) -> None:
        chosen = self.held() if names is None else names
        self.leases = [x for x in self.leases if not (x.kind == "run" and x.holder == holder and x.stack in chosen)]


def _needs(leases: Iterable[Lease]) -> Needs:
    return {lease.stack: lease.memory for lease in sorted(leases, key=lambda lease: lease.memory)}


def _total(*wanted: Needs) -> int:
    """The memory of these stacks together. A stack that several want is counted once."""
    return sum(max(needs.get(name, 0) for needs in wanted) for name in set().union(*wanted))
