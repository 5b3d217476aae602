"""What a deployment is, whether it comes from the master's own workspace or from a laptop."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pilake.cluster import code
from pilake.errors import ConfigError
from pilake.private_files import write_private

PATIENCE = 1200  # seconds; the first start on a Pi migrates the database
LAPTOP_FILE = "deployed-by.json"  # present while the deployed code is a laptop's


def pack(root: Path) -> bytes:
    """A workspace's code, if its pipelines have no mistake."""
    from pilake.pipeline.loading import load_plan
    from pilake.workspace import Workspace

    plan = load_plan(Workspace(root))
    if mistakes := [str(problem) for problem in plan.problems if not problem.warning]:
        raise ConfigError("Nothing was deployed, because of these mistakes:\n" + "\n".join(mistakes))
    paths = plan.code_files(root)
    if outside := [path for path in paths if not path.is_relative_to(root)]:
        advice = f"Move it to {'sql' if outside[0].suffix == '.sql' else 'connectors'}/."
        raise ConfigError(f"{outside[0]} is outside the workspace, so no worker would have it.", advice)
    return code.pack(root, paths)


def publish(shared: Path, packed: bytes, laptop: str = "") -> str:
    """Make this the code of new runs, and give its version."""
    version = code.Shelf(shared).add(packed)
    if laptop:
        write_private(shared / LAPTOP_FILE, json.dumps({"laptop": laptop, "version": version}))
    else:
        (shared / LAPTOP_FILE).unlink(missing_ok=True)
    return version


def from_laptop(shared: Path) -> dict[str, str]:
    """The `laptop` that deployed last and that code's `version`. Empty if the master's own workspace did."""
    path = shared / LAPTOP_FILE
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def report(parsed: Mapping[str, Any], say: Callable[[str], None]) -> None:
    """Tell what Airflow made of a deployment, and raise if it could not load a file."""
    if parsed["errors"]:
        raise ConfigError("The code is deployed, but Airflow cannot load:\n" + "\n".join(parsed["errors"]))
    if new := ", ".join(parsed.get("new", [])):
        say(
            f"New DAGs arrive paused, and keep no schedule until they are switched on: {new}.\n"
            "Use the switch beside each name in Airflow's list of Dags. Triggering a DAG switches it on too."
        )
