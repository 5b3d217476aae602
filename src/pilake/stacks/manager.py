"""A stack is up while somebody holds a lease on it."""

import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from filelock import FileLock, Timeout

from pilake.errors import ConfigError, TransientError
from pilake.stacks.definition import Stack
from pilake.stacks.leases import Leases, connect_redis
from pilake.stacks.ledger import POOL, Ledger, Needs, NoRoomError
from pilake.stacks.machine import Machine
from pilake.units import format_size
from pilake.workspace import Workspace

log = logging.getLogger("pilake")
REMOTE_STOP_SECONDS = 180
PUBLISH = "publish"


class Stacks:
    """`after_start` is called with each stack that was not up, before anybody else gets to use it."""

    def __init__(self, workspace: Workspace, after_start: Callable[[Machine, Stack], None] | None = None) -> None:
        self.machine = Machine(workspace)
        self.worker = workspace.settings.worker or socket.gethostname()
        self._after_start = after_start
        idle = workspace.settings.stack_idle
        # A laptop may have the master's address, to look at the cluster, without being one of its workers.
        url = workspace.settings.redis_url if workspace.settings.worker else ""
        self.leases = Leases(self.machine.folder, self.worker, connect_redis(url) if url else None, idle)

    @contextmanager
    def using(
        self,
        names: Sequence[str],
        run: str,
        task: str,
        *,
        wait: bool = False,
        queue: bool = True,
        meanwhile: AbstractContextManager[object] | None = None,
    ) -> Iterator[None]:
        """Have the stacks up for a block. Afterwards the run keeps them until `release`, or until it goes idle.

        Without `queue`, stacks that do not fit now keep no place. `meanwhile` is entered as soon as there is room,
        before anything starts, and is left before anything stops.
        """
        stacks = [self.machine.stack(name) for name in dict.fromkeys(names)]
        alive = self._acquire({stack.name: stack.memory for stack in stacks}, run, task, wait, queue)
        started = False
        try:
            with meanwhile or nullcontext():
                self.leases.update_others(lambda ledger: ledger.leave_queue(run, task))
                self._ensure_sweeper()
                self.sweep()  # what nobody holds must give its memory back first
                for stack in stacks:
                    self._start(stack)
                started = True
                yield
        finally:
            alive.release()
            if not started and queue:
                self.leases.update(lambda ledger: ledger.release(run, names))
            self._sweep_or_warn()

    def release(self, run: str, names: Sequence[str] | None = None) -> None:
        """End a run's leases on every worker, and wait for the stacks that nobody else holds to stop."""
        workers = self.leases.update_others(lambda ledger: ledger.release(run, names))
        self.leases.update(lambda ledger: ledger.release(run, names))
        self.sweep()
        deadline = time.monotonic() + REMOTE_STOP_SECONDS
        while workers and time.monotonic() < deadline:
            time.sleep(0.5)
            others = self.leases.others()
            workers = [name for name in workers if name in others and others[name].unheld()]
        for name in workers:
            log.warning("Worker %s has not stopped its stacks yet. Its sweeper keeps trying.", name)

    def hold(self, name: str, person: str, seconds: float) -> None:
        """Keep a stack up for a person."""
        memory = self.machine.stack(name).memory
        self._check_fit({name: memory})
        if (needed := self.leases.read().beside_people({name: memory})) > self.machine.budget:
            raise ConfigError(
                f"Stack '{name}' and those already held by hand need {format_size(needed)}, "
                f"and the budget is {format_size(self.machine.budget)}.",
                "Free one with `pilake stack down NAME`.",
            )
        try:
            with self.using([name], person, f"stack up {name}", wait=True):
                until = self.leases.clock() + seconds
                self.leases.update(lambda ledger: ledger.keep_for_person(name, memory, person, until))
        finally:
            self.leases.update(lambda ledger: ledger.release(person, [name]))

    def let_go(self, name: str) -> None:
        """End people's hold on a stack. It stays up for any run that holds it."""
        self.leases.update(lambda ledger: ledger.release_people(name))
        self.adopt()
        self.sweep()

    def ask_others_to_publish(self, names: Sequence[str]) -> None:
        """Have `pilake publish` run on each other worker where one of these stacks is up."""
        for worker, ledger in self.leases.others().items():
            if set(names) & set(ledger.up):
                self.leases.tell(worker, PUBLISH)

    def adopt(self) -> None:
        """Take charge of stacks that the ledger does not know, such as one started in Portainer's own pages."""
        for name in self.machine.present():
            self._mark(name, up=True)

    def sweep(self) -> None:
        """Stop every stack that nobody holds."""
        failure = None
        for name in self.leases.read().unheld():
            with self._changing(name):
                if name not in self.leases.read().unheld():
                    continue
                try:
                    self.machine.stop(name)
                except TransientError as error:
                    failure = error
                    continue
                self._mark(name, up=False)
                log.info("Stack '%s' is stopped", name)
        if failure:
            raise failure

    def _sweep_or_warn(self) -> None:
        try:
            self.sweep()
        except TransientError as error:  # the task's own outcome matters more, and the sweeper will try again
            log.warning("%s", error)

    def _acquire(self, needs: Needs, run: str, task: str, wait: bool, queue: bool) -> FileLock:
        self._check_fit(needs)
        told = False
        while (alive := self.leases.acquire(run, task, needs, self.machine.budget, queue=queue)) is None:
            self.sweep()  # the run has given up whatever else it held
            message = self._why_waiting(needs)
            if not wait:
                raise NoRoomError(message, min(15, self.leases.idle / 4))
            if not told:
                print(message, file=sys.stderr)  # only a command waits, and it hides the log
                told = True
            time.sleep(1)
        return alive

    def _check_fit(self, needs: Needs) -> None:
        if sum(needs.values()) > self.machine.budget:
            raise ConfigError(
                f"{_listed(needs)} can never fit on {self.worker}: that is {format_size(sum(needs.values()))}, "
                f"and its budget for stacks is {format_size(self.machine.budget)}.",
                "Lower the memory limits, raise PILAKE_STACK_MEMORY, or name a larger worker with `worker:`.",
            )

    def _why_waiting(self, needs: Needs) -> str:
        ledger = self.leases.read()
        if POOL in needs and (jobs := [lease.task for lease in ledger.leases if lease.stack == POOL]):
            return f"Waiting for {jobs[0]}, since {self.worker} serves one job of the pool at a time."
        return (
            f"Waiting for room for {_listed(needs)} in the {format_size(self.machine.budget)} of {self.worker}. "
            f"Held: {_listed(ledger.held()) or 'nothing'}. In the queue: {len(ledger.queue)}."
        )

    def _start(self, stack: Stack) -> None:
        with self._changing(stack.name):
            self._mark(stack.name, up=True)
            if stack.name != POOL and self.machine.engine.is_ready(stack):  # A pool that is up is an earlier job's.
                log.info("Stack '%s' is already up on %s", stack.name, self.worker)
                return
            users = [lease for lease in self.leases.read().leases if (lease.kind, lease.stack) == ("task", stack.name)]
            if not stack.container and self.machine.engine.containers(stack):
                if len(users) > 1:  # deploying again could remove containers under the other task
                    self.machine.await_recovery(stack)
                    return
                self.machine.stop(stack.name)  # Compose would leave an unhealthy container as it is
            log.info("Starting stack '%s' on %s (%s)", stack.name, self.worker, format_size(stack.memory))
            began = time.monotonic()
            self.machine.start(stack)
            if self._after_start:
                self._after_start(self.machine, stack)
            log.info("Stack '%s' is ready after %.1f s", stack.name, time.monotonic() - began)

    def _mark(self, name: str, *, up: bool) -> None:
        def change(ledger: Ledger) -> None:
            ledger.up = sorted({*ledger.up, name} if up else set(ledger.up) - {name})

        self.leases.update(change)

    def _changing(self, name: str) -> FileLock:
        return FileLock(self.machine.folder / f"stack-{name}.lock")

    def _ensure_sweeper(self) -> None:
        """A worker has its sweeper. Elsewhere one is started, and it ends with the last stack."""
        if self.leases.redis is not None:
            return
        try:
            with FileLock(self.machine.folder / "sweeper.lock", blocking=False):
                pass
        except Timeout:
            return
        with open(self.machine.folder / "sweeper.log", "wb") as output:
            subprocess.Popen(
                [sys.executable, "-m", "pilake", "stack", "sweep", "--while-needed"],
                env={**os.environ, "PILAKE_WORKSPACE": str(self.machine.workspace.root)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
            )


def _listed(needs: Needs) -> str:
    return " and ".join(f"'{name}' ({format_size(memory)})" for name, memory in needs.items())
