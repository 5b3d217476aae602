"""Keeps a step's stacks up while it runs, and tells the step where they are.

Docker's client is imported only when a step has a stack, since most have none.
"""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from pilake.connections import Connection
from pilake.errors import ConfigError
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.plan import load_plan
from pilake.pipeline.sources.scraper import STACK as INGESTION
from pilake.pipeline.sources.scraper import STAGING, ScraperSource
from pilake.pipeline.steps import Step
from pilake.runner.stack_hooks import open_stacks
from pilake.stacks.needs import SPARK, runs_on_spark_stack, stacks_of
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.runner.context import Run
    from pilake.stacks.machine import Machine


@contextmanager
def with_stacks(run: "Run", step: Step, *, holder: str | None = None, wait: bool = False) -> Iterator["Run"]:
    """The run, pointed at the step's stacks. They stay leased to the holder afterwards, until it releases them."""
    names = stacks_of(step, run.workspace)
    if not names:
        yield run
        return
    on_spark = runs_on_spark_stack(step, run.workspace)
    if on_spark and isinstance(step.spec, DerivedSpec):
        _check_spark(run.workspace, step.table, step.spec)
    stacks = open_stacks(run.workspace)
    with stacks.using(names, holder or run.id, step.table, wait=wait):
        if isinstance(step.spec, ScraperSource):
            run = _with_staging(run, stacks.machine)
        yield _with_spark(run, stacks.machine) if on_spark else run


@contextmanager
def stacks_in_turn(run: "Run") -> Iterator[Callable[[Step], AbstractContextManager["Run"]]]:
    """For steps that run one after another: a stack stays up until the first step that does not need it."""
    holder = f"{run.id} (process {os.getpid()})"  # overlapping runs can share an id
    held: set[str] = set()

    def keep_only(names: list[str]) -> None:
        if spare := held - set(names):
            open_stacks(run.workspace).release(holder, sorted(spare))
        held.clear()
        held.update(names)

    def enter(step: Step) -> AbstractContextManager["Run"]:
        keep_only(stacks_of(step, run.workspace))
        return with_stacks(run, step, holder=holder, wait=True)

    try:
        yield enter
    finally:
        keep_only([])


def _with_staging(run: "Run", machine: "Machine") -> "Run":
    stack, container = machine.stack(INGESTION), machine.container(INGESTION, "mongodb")
    host, _, port = machine.address(INGESTION, "mongodb", 27017).rpartition(":")
    staging = Connection(
        id=STAGING,
        type="mongodb",
        host=host,
        port=int(port),
        login="pilake",
        password=stack.variables["STAGING_PASSWORD"],
        extra={
            "project": stack.project,
            "image": container["ImageID"],
            "network": machine.network,
            "address": container["NetworkSettings"]["Networks"][machine.network]["IPAddress"],
        },
    )
    usual = run.workspace.connection
    return replace(
        run,
        workspace=Workspace(run.workspace.root, connections=lambda name: staging if name == STAGING else usual(name)),
    )


def _check_spark(workspace: Workspace, table: str, spec: DerivedSpec) -> None:
    from pilake.units import format_size, parse_size, size_setting

    if not (workspace.setting("PILAKE_NETWORK") and workspace.lake_url.startswith("s3://")):
        raise ConfigError(
            f"{table} asks for the spark stack, which runs only on a worker, with the lake on S3.",
            "Here, leave out `master: stack` and `stacks: [spark]`, and Spark runs in this machine's own Java.",
        )
    # Spark would wait for ever for a worker that is large enough.
    offered, wanted = size_setting(workspace, "PILAKE_SPARK_WORKER_MEMORY", "2g"), parse_size(spec.spark.memory or "1g")
    if wanted > offered:
        raise ConfigError(
            f"{table} wants executors of {format_size(wanted)}, and a Spark worker offers {format_size(offered)}.",
            "Lower `spark.memory`, or raise PILAKE_SPARK_WORKER_MEMORY and PILAKE_SPARK_WORKER_LIMIT.",
        )


def _with_spark(run: "Run", machine: "Machine") -> "Run":
    address = machine.address(SPARK, "spark-master", 7077)
    with socket.socket(type=socket.SOCK_DGRAM) as probe:  # sends nothing: it only asks for the route
        probe.connect((address.rpartition(":")[0], 7077))
        own_address = probe.getsockname()[0]
    conf = {
        "spark.authenticate": "true",
        "spark.authenticate.secret": machine.stack(SPARK).variables["SPARK_SECRET"],
        "spark.driver.host": own_address,
        "spark.executor.extraClassPath": f"{run.workspace.spark_jars_dir}/*",  # the stack has the worker's image
        "spark.ui.killEnabled": "false",
    }
    return replace(run, spark=replace(run.spark, master=f"spark://{address}", conf={**conf, **run.spark.conf}))


def provide_images(workspace: Workspace, names: list[str]) -> list[str]:
    """Build or pull the images of these stacks or, given none, all that the pipelines need. Returns the new ones."""
    from pilake.containers import provide_image
    from pilake.sources.scraper_container import scraper_image
    from pilake.stacks.machine import Machine

    machine = Machine(workspace)
    steps = [] if names else list(load_plan(workspace).steps.values())
    stacks = dict.fromkeys(names or (name for step in steps for name in stacks_of(step, workspace)))
    images = [image for name in stacks for image in machine.stack(name).images]
    images += [scraper_image(step.spec, workspace) for step in steps if isinstance(step.spec, ScraperSource)]
    return [image.name for image in images if provide_image(machine.engine.client, image)]


def stack_mistakes(workspace: Workspace) -> list[str]:
    """What is wrong in the files of the workspace's stacks. It needs no Docker."""
    from pilake.stacks.definition import stack_names
    from pilake.stacks.machine import Machine

    mistakes = []
    for name in stack_names(workspace):
        try:
            Machine(workspace).stack(name)
        except ConfigError as error:
            mistakes.append(str(error))
    return mistakes
