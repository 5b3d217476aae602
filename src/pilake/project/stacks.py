"""This machine's stacks. Docker's client and the rest are imported on use, so that `pilake stack up` is quick."""

import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pilake.errors import ConfigError
from pilake.serving import PRODUCT_STACKS
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.stacks.definition import Stack
    from pilake.stacks.ledger import Lease
    from pilake.stacks.machine import Machine
    from pilake.stacks.manager import Stacks

BY_HAND = "by hand"  # The holder of a stack that a person started.


@dataclass(frozen=True)
class StackStatus:
    name: str
    worker: str
    state: str
    used: int | None  # Bytes of memory, if it runs on this machine.
    limit: int
    holders: list[str]


@dataclass(frozen=True, kw_only=True)
class MachineStatus:
    worker: str
    held: int
    budget: int
    stacks: list[StackStatus]  # Those that other workers hold come last.
    waiting: list[str]
    mistakes: list[str]


def open_stacks(workspace: Workspace) -> "Stacks":
    """The stack manager, set to publish the lake in Superset and Dremio whenever it starts one of them."""
    from pilake.stacks.manager import Stacks

    return Stacks(workspace, after_start)


def after_start(machine: "Machine", stack: "Stack") -> None:
    """What the stack manager calls with each stack that it has just started."""
    if stack.name in PRODUCT_STACKS:
        from pilake.serving.publish import publish_on_start

        publish_on_start(machine, stack)


def hold(workspace: Workspace, name: str, seconds: float) -> dict[str, str]:
    """Start a stack for a person, and give its addresses and logins by their labels."""
    stacks = open_stacks(workspace)
    stacks.hold(name, BY_HAND, seconds)
    return stacks.machine.describe(stacks.machine.stack(name))


def let_go(workspace: Workspace, name: str) -> list[str]:
    """End a person's hold on a stack, and give the runs that keep it up."""
    stacks = open_stacks(workspace)
    if name not in stacks.leases.read().up and name not in stacks.machine.present():
        stacks.machine.stack(name)  # This raises for a mistyped name.
    stacks.let_go(name)
    return sorted({lease.holder for lease in stacks.leases.read().leases if lease.stack == name})


def status(workspace: Workspace) -> MachineStatus:
    from pilake.stacks.definition import stack_names
    from pilake.stacks.ledger import POOL

    stacks = open_stacks(workspace)
    machine, ledger = stacks.machine, stacks.leases.read()
    rows, mistakes = [], []
    for name in sorted({*stack_names(workspace), *ledger.up, *machine.present()}):
        try:
            # The pool's stack has no file, and only its lease says how large it is.
            pool = replace(machine.outline(name), memory=ledger.held().get(name, 0))
            found = pool if name == POOL else machine.stack(name)
        except ConfigError as error:
            found = machine.outline(name)
            mistakes.append(str(error))
        running = any(container["State"] == "running" for container in machine.engine.containers(found))
        state = "down" if not running else "up" if machine.engine.is_ready(found) else "not ready"
        used = machine.engine.memory_used(found) if running else None
        rows.append(StackStatus(name, stacks.worker, state, used, found.memory, _holders(name, ledger.leases)))
    for worker, other in stacks.leases.others().items():
        for name, memory in other.held().items():
            rows.append(StackStatus(name, worker, "held", None, memory, _holders(name, other.leases)))
    return MachineStatus(
        worker=stacks.worker,
        held=sum(ledger.held().values()),
        budget=machine.budget,
        stacks=rows,
        waiting=[f"{' and '.join(ticket.needs)}: {ticket.holder} ({ticket.task})" for ticket in ledger.queue],
        mistakes=mistakes,
    )


def _holders(stack: str, every_lease: "list[Lease]") -> list[str]:
    leases = [lease for lease in every_lease if lease.stack == stack]
    lines = []
    for lease in leases:
        tasks = [other.task for other in leases if (other.kind, other.holder) == ("task", lease.holder)]
        minutes = max(0, round((lease.until - time.time()) / 60))
        lines.append(f"{lease.holder} ({', '.join(tasks)})" if tasks else f"{lease.holder} ({minutes} min left)")
    return list(dict.fromkeys(lines))


def sweep(workspace: Workspace, *, forever: bool = False, while_needed: bool = False) -> None:
    """Stop the stacks that nobody holds: once, for ever, or until the last stack is down."""
    from pilake.stacks.sweeper import Sweeper

    stacks = open_stacks(workspace)
    if forever:
        Sweeper(stacks).run_forever()
    elif while_needed:
        Sweeper(stacks).run_while_needed()
    else:
        stacks.adopt()
        stacks.sweep()


def provide_images(workspace: Workspace, names: list[str]) -> list[str]:
    """Build or pull the images of these stacks or, given none, all that the pipelines need. Returns the new ones."""
    from pilake.containers import provide_image
    from pilake.pipeline.loading import load_plan
    from pilake.pipeline.sources.scraper import ScraperSource
    from pilake.sources.scraper_container import scraper_image
    from pilake.stacks.machine import Machine
    from pilake.stacks.needs import stacks_of

    machine = Machine(workspace)
    steps = [] if names else list(load_plan(workspace).steps.values())
    stacks = dict.fromkeys(names or (name for step in steps for name in stacks_of(step, workspace)))
    images = [image for name in stacks for image in machine.stack(name).images]
    images += [scraper_image(step.spec, workspace) for step in steps if isinstance(step.spec, ScraperSource)]
    return [image.name for image in images if provide_image(workspace, image)]
