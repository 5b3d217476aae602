"""A Spark job across the workers that are on: the job's side, which borrows, and the side that lends.

Only the job's own PC is waited for. The others join when they have room or not at all, so no two jobs can wait for
each other. A worker's agent runs this module, with a request as its argument, for as long as that request stands.
"""

import json
import logging
import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pilake.cluster.client import MasterClient, fetch
from pilake.cluster.loans import Request, asking
from pilake.cluster.roster import Worker
from pilake.errors import PilakeError, TransientError
from pilake.settings import Settings, environment
from pilake.stacks.ledger import POOL, NoRoomError
from pilake.stacks.manager import Stacks
from pilake.stacks.pool import BLOCKS, MASTER, STATUS_PORT, WORKER, Pool, resolving
from pilake.stored import from_stored
from pilake.units import format_size
from pilake.workspace import Workspace

log = logging.getLogger("pilake")
ASK_EVERY = 2  # Seconds between a lender's tries to find room, and between a job's tries to reach lenders.


@contextmanager
def borrowed(stacks: Stacks, others: Sequence[str], run: str, table: str, *, memory: int, wait: bool) -> Iterator[Pool]:
    """A pool for one job, with the job's `others` stacks up too. `memory` is what each executor needs."""
    workspace = stacks.machine.workspace
    master = MasterClient({**workspace.dotenv, **os.environ})
    workers = master.workers()
    request = Request(
        id=secrets.token_hex(16),
        borrower=stacks.worker,
        run=run,
        table=table,
        memory=memory,
        port=workspace.settings.pool_port,
        addresses={worker.name: worker.address for worker in workers},
    )
    pool = _pool(stacks, request)
    stacks.machine.define(pool.stack(stacks.machine, driver=socket.gethostbyname(socket.gethostname())))
    with (
        stacks.using([*others, POOL], run, table, wait=wait, meanwhile=_inviting(workspace, request, pool, master)),
        resolving(pool.elsewhere()),
    ):
        try:
            yield pool
        finally:
            with suppress(TransientError, ValueError):  # The job's own outcome matters more.
                _log_members(pool, workers)


@contextmanager
def _inviting(workspace: Workspace, request: Request, pool: Pool, master: MasterClient) -> Iterator[None]:
    """Ask for executors, and keep connecting to the workers that are up. A lender joins once it has been reached."""
    ended = threading.Event()

    def knock() -> None:
        while not ended.wait(ASK_EVERY):
            with suppress(PilakeError):
                for worker in master.workers():
                    if worker.state == "up" and worker.name != pool.own:
                        with suppress(OSError):
                            socket.create_connection((worker.address, pool.port(BLOCKS)), ASK_EVERY).close()

    threading.Thread(target=knock, daemon=True).start()
    try:
        with asking(workspace.local_dir, request):
            yield
    finally:
        ended.set()


def _log_members(pool: Pool, workers: list[Worker]) -> None:
    status = json.loads(fetch(f"http://{MASTER}:{STATUS_PORT}/json/", timeout=10)[1])
    joined = {member["host"].removeprefix(f"{WORKER}-"): member for member in status["workers"]}
    listed = (
        f"{name} ({member['cores']} cores{'' if member['state'] == 'ALIVE' else ', until it left'})"
        for name, member in sorted(joined.items())
    )
    log.info("The pool had %s", ", ".join(listed))
    for worker in workers:
        if worker.state == "up" and worker.name not in joined:
            log.warning(
                "%s lent nothing. If it had room and time to start, see `docker logs pilake-worker` there, and check "
                "that %s and %s reach each other's ports %d to %d.",
                *(worker.name, worker.address, pool.addresses[pool.own], pool.first_port, pool.port(BLOCKS)),
            )


def lend(workspace: Workspace, request: Request, ended: threading.Event) -> None:
    """Lend this PC's executors from when it has room until `ended` is set. It never passes a task that is waiting."""
    job = f"{request.table} on {request.borrower}"
    if request.memory > (offered := workspace.settings.spark_worker_memory):
        wanted = format_size(request.memory)
        log.info("Not lending to %s, which wants executors of %s: this PC offers %s", job, wanted, format_size(offered))
        return
    stacks = Stacks(workspace)
    stacks.machine.define(_pool(stacks, request).stack(stacks.machine))
    told = False
    while not ended.is_set():
        try:
            with stacks.using([POOL], request.run, job, queue=False):
                log.info("Lending executors to %s", job)
                ended.wait()
        except NoRoomError as error:
            if not told:
                log.info("Not lending to %s yet. %s", job, error)
            told = True
            ended.wait(ASK_EVERY)


def _pool(stacks: Stacks, request: Request) -> Pool:
    return Pool(
        own=stacks.worker,
        borrower=request.borrower,
        addresses=request.addresses,
        first_port=request.port,
        secret=request.secret(stacks.machine.workspace.settings.required(Settings.pool_key)),
    )


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    _ended = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: _ended.set())
    try:
        lend(Workspace(environment.required(Settings.workspace)), from_stored(Request, json.loads(sys.argv[1])), _ended)
    except PilakeError as _error:
        log.warning("This PC cannot lend executors. %s", _error)
