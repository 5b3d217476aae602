"""The layer that joins all the others. `Project` is its public face.

The other modules hold what the commands and Airflow's operators need besides. They import data libraries, so the
front ends import each only when its work is asked for.
"""

from pilake.lake.report import Report
from pilake.project.api import Project
from pilake.project.result import Result

__all__ = ["Project", "Report", "Result"]
