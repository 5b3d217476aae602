"""Which stacks a step needs. The master imports this while it parses DAGs, so it stays light."""

from pilake.pipeline.code import SparkJob
from pilake.pipeline.steps import DerivedStep, Step
from pilake.workspace import Workspace

SPARK = "spark"


def spark_master_of(step: Step, workspace: Workspace) -> str:
    """Where a Spark job is to run, such as `stack` or `pool`. It is empty for any other step, and for local Spark."""
    if not (isinstance(step, DerivedStep) and isinstance(step.code, SparkJob)):
        return ""
    default = "stack" if SPARK in step.stacks else workspace.settings.spark_master
    return step.spec.spark.master or default


def stacks_of(step: Step, workspace: Workspace) -> list[str]:
    """The stacks that a run keeps up for a step. A pool is not among them, since it lasts for one job."""
    return list(dict.fromkeys([*step.stacks, *([SPARK] if spark_master_of(step, workspace) == "stack" else [])]))
