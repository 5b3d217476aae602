"""Pilake: pipeline files become Airflow DAGs that fill a Delta lakehouse.

`pilake.open()` gives the workspace as a `Project`. Neither it nor `import pilake` imports a data library.
"""

from os import PathLike
from typing import TYPE_CHECKING, Any

from pilake.errors import PilakeError

if TYPE_CHECKING:
    from pilake.project import Project

__version__ = "0.2.0"
__all__ = ["PilakeError", "Project", "open"]


def open(path: str | PathLike[str] | None = None) -> "Project":
    """The workspace that holds a path. The default is PILAKE_WORKSPACE, or else the current folder."""
    from pilake.project import Project

    return Project(path)


def __getattr__(name: str) -> Any:
    if name != "Project":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pilake.project import Project

    return Project
