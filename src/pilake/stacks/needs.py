"""Which stacks a step needs. The master imports this while it parses DAGs, so it stays light."""

from pilake.pipeline.code import SparkJob
from pilake.pipeline.steps import DerivedStep, Step
from pilake.workspace import Workspace

SPARK = "spark"


def runs_on_spark_stack(step: Step, workspace: Workspace) -> bool:
    if not (isinstance(step, DerivedStep) and isinstance(step.code, SparkJob)):
        return False
    default = "stack" if SPARK in step.stacks else workspace.settings.spark_master
    return (step.spec.spark.master or default) == "stack"


def stacks_of(step: Step, workspace: Workspace) -> list[str]:
    return list(dict.fromkeys([*step.stacks, *([SPARK] if runs_on_spark_stack(step, workspace) else [])]))
