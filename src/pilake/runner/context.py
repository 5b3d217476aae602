"""What one run of a pipeline is given."""

from dataclasses import dataclass, field

from pilake.engines.spark.engine import SparkRunner
from pilake.pipeline.plan import Plan
from pilake.runner.policy import Policy
from pilake.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class Run:
    workspace: Workspace
    plan: Plan
    id: str  # the same when a run is tried again, so that an append is not repeated
    policy: Policy
    spark: SparkRunner = field(default_factory=SparkRunner)
    rebuild: bool = False
    allow_deletes: bool = False
