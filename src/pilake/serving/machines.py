"""The workers on the Lake page. The master says which there are and how they stand, and their summaries add figures."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from pilake.cluster.client import local_workers
from pilake.cluster.roster import Worker
from pilake.errors import PilakeError
from pilake.serving.overview import Machine


@dataclass(frozen=True)
class WorkerCard:
    name: str
    worker: Worker | None  # None where there is no master to ask.
    machine: Machine | None  # None until its first task.

    @property
    def tone(self) -> str:
        state = self.worker.state if self.worker else ""
        return "ok" if state == "up" else "off" if state.startswith("off") else "warned"

    @property
    def flower(self) -> str:
        address = self.worker.flower if self.worker else ""
        return address if address.startswith(("http://", "https://")) else ""

    @property
    def flower_is_local(self) -> bool:
        return urlsplit(self.flower).hostname in ("localhost", "127.0.0.1")


def worker_cards(machines: list[Machine]) -> tuple[list[WorkerCard], str]:
    """Also gives why the workers' states are not known, if the master did not answer."""
    try:
        workers, trouble = local_workers(), ""
    except PilakeError as error:
        workers, trouble = None, error.message
    if workers is None:
        return [WorkerCard(machine.name, None, machine) for machine in machines], trouble
    figures = {machine.name: machine for machine in machines}
    return [WorkerCard(worker.name, worker, figures.get(worker.name)) for worker in workers], ""
