"""Folders of a PC that its worker's container mounts, each under the path that it has on the PC."""

import csv
import io
import posixpath
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from pilake.cluster.engine import docker
from pilake.errors import ConfigError, PilakeError

# A mount on, above or inside one of these would hide a part of the container.
_CONTAINERS_OWN = "/bin /dev /etc /lib /opt/pilake /opt/spark-jars /opt/venv /proc /sbin /sys /tmp/airflow /usr"
_CONTAINERS_OWN += " /var/lib/pilake /var/run /run/docker.sock"
_WINDOWS_DRIVES = "/run/desktop/mnt/host"  # in Docker Desktop's own machine


@dataclass(frozen=True)
class Folder:
    source: str  # as Docker's engine sees it
    target: str  # as tasks see it
    read_only: bool


def parse_folder(given: str) -> Folder:
    path, prefix = given.removesuffix(":ro"), ""
    if drive := re.fullmatch(r"([A-Za-z]):[\\/](.*)", path):
        path, prefix = "/" + drive[1].lower() + "/" + drive[2].replace("\\", "/"), _WINDOWS_DRIVES
    if not path.startswith("/") or re.search(r"[:\x00-\x1f]", path):
        raise ConfigError(
            f"--folder {given} is not a folder's whole path.",
            "Write it as /mnt/nas or C:\\data, with no other colon. End it with :ro to make it read-only.",
        )
    target = PurePosixPath(posixpath.normpath("/" + path.lstrip("/")))
    if any(target.is_relative_to(own) or PurePosixPath(own).is_relative_to(target) for own in _CONTAINERS_OWN.split()):
        raise ConfigError(f"The worker's container needs {target} for itself.", "Choose a folder such as /mnt/nas.")
    return Folder(f"{prefix}{target}", str(target), given.endswith(":ro"))


def volume(folder: Folder, image: str) -> dict[str, Any]:
    """The folder as Compose mounts it. It is tried first, so that a mistake leaves a running worker as it is."""
    # With rslave, a share that the PC mounts later shows in the container too. Not every engine allows it.
    for propagation in ("rslave", "rprivate"):
        options = ["type=bind", f"source={folder.source}", f"target={folder.target}", f"bind-propagation={propagation}"]
        csv.writer(mount := io.StringIO(), lineterminator="").writerow(options)
        try:
            docker("run", "--rm", "--network=none", f"--mount={mount.getvalue()}", image, "test", "-d", folder.target)
        except PilakeError:
            continue
        paths = {"source": folder.source.replace("$", "$$"), "target": folder.target.replace("$", "$$")}
        bind = {"propagation": propagation, "create_host_path": False}
        return {"type": "bind", **paths, "read_only": folder.read_only, "bind": bind}
    raise ConfigError(
        f"Docker finds no folder {folder.target} on this PC.",
        "Make or mount it, or give the folders again with --folder; `--folder none` removes them all.",
    )
