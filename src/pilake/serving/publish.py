"""Brings Superset and Dremio up to date, where they are up. It starts neither: each publishes when it starts."""

import json
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from filelock import FileLock

from pilake.errors import PilakeError
from pilake.lake.catalog import Lake
from pilake.pipeline.loading import load_plan
from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import is_served
from pilake.pipeline.served import served
from pilake.serving import ANALYTICS, DREMIO, PRODUCT_STACKS
from pilake.serving.access import revoke_tables
from pilake.serving.overview import VIEWS
from pilake.serving.published import Publication, forget_publications
from pilake.settings import Settings
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.serving.http import Login
    from pilake.stacks.definition import Stack
    from pilake.stacks.machine import Machine


def publish(workspace: Workspace, plan: Plan, pipeline: str | None = None) -> list[str]:
    """Gives the products that are up to date.

    With a pipeline, only what shows its tables is refreshed, and nothing is if it is as it was last published.
    """
    lake = Lake(workspace)
    try:
        return _publish(lake, plan, pipeline)
    except BaseException:
        with suppress(PilakeError, OSError):
            forget_publications(lake.store)
        raise


def _publish(lake: Lake, plan: Plan, pipeline: str | None) -> list[str]:
    workspace = lake.workspace
    revoke_tables(workspace, {table for table in plan.steps if not is_served(plan, table)})
    _leave_views(lake, plan)
    machine, up = _running(workspace)
    dremio = _outside_dremio(workspace) or (stack_login(machine, DREMIO) if machine and DREMIO in up else None)
    if not dremio and ANALYTICS not in up:
        return []
    audience = [workspace.settings.worker or socket.gethostname(), sorted(up), dremio and dremio.url]
    publication = Publication(lake, plan, pipeline, audience) if pipeline else None
    if publication and publication.is_done() and not (dremio and _is_blank(dremio)):
        return [name for name, is_up in (("Dremio", dremio), ("Superset", ANALYTICS in up)) if is_up]

    from pilake.serving.dremio import publish_dremio
    from pilake.serving.dremio_api import Dremio
    from pilake.serving.offer import make_offer
    from pilake.serving.superset import publish_superset
    from pilake.serving.superset_api import Superset

    workspace.local_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(workspace.local_dir / "publish.lock"):
        offer, jobs = make_offer(lake, plan, pipeline), {}
        if dremio:
            jobs["Dremio"] = lambda: publish_dremio(Dremio(dremio), offer)
        if machine and ANALYTICS in up:
            flight = _flight(machine) if DREMIO in up and offer.keys else None
            jobs["Superset"] = lambda: publish_superset(Superset(stack_login(machine, ANALYTICS)), offer, flight)
        failures: list[PilakeError] = []
        for product, job in jobs.items():
            try:
                failures += [PilakeError(f"Not published in {product}: {problem}") for problem in job()]
            except PilakeError as error:
                failures.append(error)
    if failures:
        kind = next((type(failure) for failure in failures if failure.retryable), type(failures[0]))
        raise kind("\n".join(map(str, failures)))
    if publication:
        publication.mark_done()
    return list(jobs)


@contextmanager
def failure_as_warning() -> Iterator[None]:
    """For publishing that follows other work. That work is done, so it must not be reported as failed."""
    try:
        yield
    except (PilakeError, OSError) as error:
        print(f"Warning: {error}\nThe tables are not affected. `pilake publish` tries again.", file=sys.stderr)


def publish_on_start(machine: "Machine", _: "Stack") -> None:
    """A stack catches up with what was written while it was down. It stays up even if that fails."""
    with failure_as_warning():
        publish(machine.workspace, load_plan(machine.workspace))


def stack_login(machine: "Machine", stack: str) -> "Login":
    from pilake.serving.http import Login

    service, port = ("superset", 8088) if stack == ANALYTICS else ("dremio", 9047)
    setting = Settings.superset_password if stack == ANALYTICS else Settings.dremio_password
    password = machine.stack(stack).variables[setting.name]
    return Login(f"http://{machine.address(stack, service, port)}", "pilake", password)


def _is_blank(dremio: "Login") -> bool:
    """A Dremio of the user's own may have been set up anew, and Pilake does not see it start."""
    from pilake.serving.dremio_api import Dremio

    return not Dremio(dremio).at(["staging"], maxChildren=0)


def _flight(machine: "Machine") -> "Login":
    return replace(stack_login(machine, DREMIO), url="dremio:32010")  # The two stacks share a network.


def _outside_dremio(workspace: Workspace) -> "Login | None":
    if not (url := workspace.settings.dremio_url):
        return None
    from pilake.serving.http import Login

    return Login(url.rstrip("/"), workspace.settings.dremio_user, workspace.settings.dremio_password)


def _running(workspace: Workspace) -> "tuple[Machine | None, set[str]]":
    # With no ledger, no stack was ever started here, and Docker may not even be installed.
    if not (workspace.local_dir / "stacks" / "ledger.json").exists():
        return None, set()
    from pilake.stacks.definition import stack_file
    from pilake.stacks.machine import Machine

    machine = Machine(workspace)
    return machine, {name for name in PRODUCT_STACKS if stack_file(workspace, name) and machine.is_up(name)}


def _leave_views(lake: Lake, plan: Plan) -> None:
    """Store which views there are and what they read, for the Lake page."""
    views = {name: {"reads": view.reads, "pipeline": view.pipeline} for name, view in served(plan).views.items()}
    content, earlier = json.dumps(views).encode(), lake.store.get(VIEWS)
    if content != (earlier or b"{}"):
        lake.store.put(VIEWS, content)
