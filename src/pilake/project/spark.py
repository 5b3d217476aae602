"""What Spark jobs need on this machine."""

from pilake.engines.spark import jars
from pilake.workspace import Workspace


def install_jars(workspace: Workspace) -> int:
    """Fetch the jars that match the installed Spark, and give their number."""
    return len(jars.install(workspace.spark_jars_dir))
