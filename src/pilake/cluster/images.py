"""The build context of the cluster's images, gathered from the installed Pilake and the workspace's docker/ folder.

It holds no secret, and it is the same from a clone and from a wheel.
"""

from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import pilake
from pilake.cluster.files import archive, files_below
from pilake.errors import ConfigError

PACKAGE = Path(pilake.__file__).parent
HOME = "/opt/pilake"  # in an image
# The master never touches data, so these stay out of its image.
DATA_LIBRARIES = {"adbc-driver-postgresql", "deltalake", "duckdb", "lxml", "openpyxl", "pyarrow", "pymongo"}
WORKER_EXTRAS = ("cluster", "mysql", "mssql", "oracle", "pandas", "sail")


def image(role: str, version: str = pilake.__version__) -> str:
    return f"pilake-{role}:{version}"


def requirements(*extras: str) -> list[Requirement]:
    """What Pilake declares that it needs on Linux, for these extras. The extra "" is Pilake itself."""
    found = []
    for line in metadata.requires("pilake") or []:
        needed = Requirement(line)
        marker, needed.marker = needed.marker, None
        is_extra = marker is not None and "extra" in str(marker)
        for extra in extras:
            if is_extra == bool(extra) and (not marker or marker.evaluate({"extra": extra, "sys_platform": "linux"})):
                found.append(needed)
    return found


def context(root: Path, certificates: Mapping[str, Path] | None = None) -> bytes:
    """The context for docker/Dockerfile and docker/services.Dockerfile, as a .tar.gz."""
    for needed in ("docker/Dockerfile", "docker/airflow.cfg", "docker-compose.worker.yml", "constraints.txt"):
        if not (root / needed).is_file():
            raise ConfigError(f"{root} has no {needed}.", "Run `pilake master upgrade`, which adds it.")
    lists = {
        "master": [item for item in requirements("", "cluster") if item.name not in DATA_LIBRARIES],
        "spark": requirements("spark"),
        "worker": requirements("", *WORKER_EXTRAS),
    }
    files = {f"requirements-{name}.txt": "\n".join(sorted(map(str, found))).encode() for name, found in lists.items()}
    files["own/package/pilake.dist-info/METADATA"] = (
        f"Metadata-Version: 2.1\nName: pilake\nVersion: {pilake.__version__}\n".encode()
    )
    # The images copy Pilake's code and do not install it. Airflow finds a provider by its entry point.
    entry_points = metadata.distribution("pilake").read_text("entry_points.txt") or ""
    files["own/package/pilake.dist-info/entry_points.txt"] = entry_points.encode()

    paths = {path.relative_to(root / "docker").as_posix(): path for path in files_below(root / "docker")}
    paths["own/airflow.cfg"] = paths.pop("airflow.cfg")
    paths["own/docker-compose.worker.yml"] = root / "docker-compose.worker.yml"
    if (override := root / "docker-compose.worker.override.yml").is_file():
        paths[f"own/{override.name}"] = override
    paths |= {f"own/{path.relative_to(root).as_posix()}": path for path in files_below(root / "plugins")}
    paths |= {f"own/certificates/{name}": path for name, path in (certificates or {}).items()}
    for path in files_below(PACKAGE):
        if (name := path.relative_to(PACKAGE)).parts[0] != "_template":
            paths[f"own/package/pilake/{name.as_posix()}"] = path
    paths["constraints.txt"] = root / "constraints.txt"
    # What fetches Spark's jars, apart from the rest of the code, so that they are not fetched for every change.
    paths["jars/jars.py"] = PACKAGE / "engines" / "spark" / "jars.py"
    paths["jars/pilake/errors.py"] = PACKAGE / "errors.py"
    return archive(files | {name: path.read_bytes() for name, path in paths.items()})
