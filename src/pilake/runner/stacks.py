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
from pilake.pipeline.derived import DerivedSpec, SparkSettings
from pilake.pipeline.sources.scraper import STACK as INGESTION
from pilake.pipeline.sources.scraper import STAGING, ScraperSource
from pilake.pipeline.steps import Step
from pilake.stacks.needs import SPARK, spark_master_of, stacks_of
from pilake.units import format_size, parse_size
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
    names, master = stacks_of(step, run.workspace), spark_master_of(step, run.workspace)
    if not names and master != "pool":
        yield run
        return
    settings = step.spec.spark if isinstance(step.spec, DerivedSpec) else SparkSettings()
    if master in ("stack", "pool"):
        _check_spark(run.workspace, step.table, master, settings)
    from pilake.stacks.manager import Stacks

    stacks, holder = Stacks(run.workspace, after_start), holder or run.id
    if master == "pool":
        from pilake.runner.pool import borrowed

        with borrowed(stacks, names, holder, step.table, memory=_executor_memory(settings), wait=wait) as pool:
            # The number of cores is not known yet. This is Spark's own default, and it merges small partitions.
            partitions = {} if settings.cores else {"spark.sql.shuffle.partitions": "200"}
            yield _on_standalone(run, pool.url, pool.conf() | partitions)
        return
    with stacks.using(names, holder, step.table, wait=wait):
        if isinstance(step.spec, ScraperSource):
            run = _with_staging(run, stacks.machine)
        yield _with_spark(run, stacks.machine) if master == "stack" else run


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


def _executor_memory(settings: SparkSettings) -> int:
    return parse_size(settings.memory or "1g")


def _check_spark(workspace: Workspace, table: str, master: str, settings: SparkSettings) -> None:
    if master == "pool" and not (workspace.settings.worker and workspace.settings.gateway_url):
        raise ConfigError(
            f"{table} asks for Spark's pool, which is made of a cluster's workers, and this machine is not one.",
            "Run it on the cluster, or leave `pool` out of `spark.master` and PILAKE_SPARK_MASTER to run it here.",
        )
    if not (workspace.settings.network and workspace.lake_url.startswith("s3://")):
        raise ConfigError(
            f"{table} asks for the spark stack, which runs only on a worker, with the lake on S3.",
            "Here, leave out `master: stack` and `stacks: [spark]`, and Spark runs in this machine's own Java.",
        )
    # Spark would wait for ever for a worker that is large enough.
    offered, wanted = workspace.settings.spark_worker_memory, _executor_memory(settings)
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
        "spark.ui.killEnabled": "false",
    }
    return _on_standalone(run, f"spark://{address}", conf)


def _on_standalone(run: "Run", master: str, conf: dict[str, str]) -> "Run":
    jars = {"spark.executor.extraClassPath": f"{run.workspace.spark_jars_dir}/*"}  # Executors have the worker's image.
    return replace(run, spark=replace(run.spark, master=master, conf={**conf, **jars, **run.spark.conf}))
