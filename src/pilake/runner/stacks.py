"""Keeps a step's stacks up while it runs, and tells the step where they are.

Docker's client is imported only when a step has a stack, since most have none.
"""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from pilake.connections import Connection
from pilake.errors import ConfigError
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.sources.scraper import STACK as INGESTION
from pilake.pipeline.sources.scraper import STAGING, ScraperSource
from pilake.pipeline.steps import Step
from pilake.stacks.needs import SPARK, runs_on_spark_stack, stacks_of
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.runner.context import Run
    from pilake.stacks.definition import Stack
    from pilake.stacks.machine import Machine


@contextmanager
def with_stacks(
    run: "Run",
    step: Step,
    *,
    holder: str | None = None,
    wait: bool = False,
    after_start: "Callable[[Machine, Stack], None] | None" = None,
) -> Iterator["Run"]:
    """The run, pointed at the step's stacks. They stay leased to the holder afterwards, until it releases them.

    `after_start` is called with each stack that had to be started.
    """
    names = stacks_of(step, run.workspace)
    if not names:
        yield run
        return
    on_spark = runs_on_spark_stack(step, run.workspace)
    if on_spark and isinstance(step.spec, DerivedSpec):
        _check_spark(run.workspace, step.table, step.spec)
    from pilake.stacks.manager import Stacks

    stacks = Stacks(run.workspace, after_start)
    with stacks.using(names, holder or run.id, step.table, wait=wait):
        if isinstance(step.spec, ScraperSource):
            run = _with_staging(run, stacks.machine)
        yield _with_spark(run, stacks.machine) if on_spark else run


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
    return replace(run, workspace=run.workspace.with_connection(staging))


def _check_spark(workspace: Workspace, table: str, spec: DerivedSpec) -> None:
    from pilake.units import format_size, parse_size

    if not (workspace.settings.network and workspace.lake_url.startswith("s3://")):
        raise ConfigError(
            f"{table} asks for the spark stack, which runs only on a worker, with the lake on S3.",
            "Here, leave out `master: stack` and `stacks: [spark]`, and Spark runs in this machine's own Java.",
        )
    # Spark would wait for ever for a worker that is large enough.
    offered, wanted = workspace.settings.spark_worker_memory, parse_size(spec.spark.memory or "1g")
    if wanted > offered:
        raise ConfigError(
            f"{table} wants executors of {format_size(wanted)}, and a Spark worker offers {format_size(offered)}.",
            "Lower `spark.memory`, or raise PILAKE_SPARK_WORKER_MEMORY and PILAKE_SPARK_WORKER_LIMIT.",
        )


def _with_spark(run: "Run", machine: "Machine") -> "Run":
    address = machine.address(SPARK, "spark-master", 7077)
    with socket.socket(type=socket.SOCK_DGRAM) as probe:  # This sends nothing, and only finds the route.
        probe.connect((address.rpartition(":")[0], 7077))
        own_address = probe.getsockname()[0]
    conf = {
        "spark.authenticate": "true",
        "spark.authenticate.secret": machine.stack(SPARK).variables["SPARK_SECRET"],
        "spark.driver.host": own_address,
        "spark.executor.extraClassPath": f"{run.workspace.spark_jars_dir}/*",  # The stack has the same image.
        "spark.ui.killEnabled": "false",
    }
    return replace(run, spark=replace(run.spark, master=f"spark://{address}", conf={**conf, **run.spark.conf}))
