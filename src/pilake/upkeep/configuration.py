"""The files outside the lake that a backup holds: code, settings, and what makes a master the one its workers know."""

import hashlib
import io
import shutil
import time
from pathlib import Path

from dotenv.parser import parse_stream

from pilake.cluster import code, deployment, members
from pilake.cluster.files import files_below
from pilake.cluster.settings import MasterSettings, initialize, is_master
from pilake.cluster.users import USERS_FILE
from pilake.pipeline.loading import load_plan
from pilake.private_files import write_private
from pilake.settings import Settings
from pilake.workspace import Workspace

FOLDERS = (*code.FOLDERS, "docker", "plugins")
_FILES = ("constraints.txt", "docker-compose.master.yml", "docker-compose.worker.yml")
_MASTER_FILES = ("workers.json", members.FILE, deployment.LAPTOP_FILE)
_PRIVATE_FILES = (".env", "docker-compose.master.override.yml", "docker-compose.worker.override.yml")
# A new value of one of these would make part of the data useless.
KEYS = {
    "PILAKE_MASTER_FERNET_KEY": "the passwords of the connections that were entered in Airflow",
    "PILAKE_MASTER_ACCESS_KEY": "the keys that workers and laptops hold",
    "PILAKE_PRIVACY_KEY": "the consents and erasures in the privacy registry",
}


def places(workspace: Workspace) -> dict[str, Path]:
    """The folder behind the first part of a name in a backup."""
    found = {"workspace": workspace.root, "local": workspace.local_dir}
    return found | {"master": MasterSettings(workspace.root).data} if is_master(workspace.root) else found


def plain_files(workspace: Workspace) -> dict[str, Path]:
    root = workspace.root
    paths = [*(root / name for name in _FILES), *load_plan(workspace).code_files(root)]
    paths += [path for folder in FOLDERS for path in files_below(root / folder)]
    found = {f"workspace/{path.relative_to(root).as_posix()}": path for path in paths if path.is_relative_to(root)}
    if data := places(workspace).get("master"):
        # A run that is under way needs the code that it started with.
        for path in (*(data / "airflow/code").glob("*.tar.gz"), *(data / "airflow" / name for name in _MASTER_FILES)):
            found[f"master/{path.relative_to(data).as_posix()}"] = path
    return {name: path for name, path in found.items() if path.is_file()}


def private_files(workspace: Workspace) -> dict[str, bytes]:
    names = [f"workspace/{name}" for name in _PRIVATE_FILES]
    names += ["local/airflow/airflow.cfg", "master/ca.key", f"master/airflow/{USERS_FILE}", "master/tls/ca.crt"]
    paths = {name: place_of(workspace, name) for name in names}
    return {name: path.read_bytes() for name, path in paths.items() if path and path.is_file()}


def key_digests(workspace: Workspace) -> dict[str, str]:
    values = {name: workspace.settings.value_of(Settings.fields()[name]) for name in KEYS}
    return {name: hashlib.sha256(f"{name}={value}".encode()).hexdigest()[:8] for name, value in values.items() if value}


def place_of(workspace: Workspace, name: str) -> Path | None:
    place, _, rest = name.partition("/")
    folder = places(workspace).get(place)
    return folder / rest if folder else None


def put_back(workspace: Workspace, name: str, content: bytes, *, executable: bool = False) -> Path | None:
    """Write one file. Gives where the different one that it replaces has gone, if there was one."""
    target, kept = place_of(workspace, name), None
    if target is None or (target.is_file() and target.read_bytes() == content):
        return None
    if target.is_file():
        kept = workspace.local_dir / "replaced" / time.strftime("%Y%m%d-%H%M") / name
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(target, kept)
    target.parent.mkdir(parents=True, exist_ok=True)
    write_private(target, content)
    if name.startswith("workspace/") and name.removeprefix("workspace/") not in _PRIVATE_FILES:
        target.chmod(0o755 if executable else 0o644)
    return kept


def put_back_settings(root: Path, saved: bytes) -> None:
    """With no `.env` here, the saved one. Otherwise this machine's stays, and gains the keys and connections."""
    path = root / ".env"
    if path.is_file():
        present, earlier = _lines(path.read_bytes()), _lines(saved)
        connections = {name for name in earlier if name.startswith("AIRFLOW_CONN_")} - present.keys()
        taken = {name: line for name, line in earlier.items() if name in KEYS or name in connections}
        write_private(path, "".join((present | taken).values()))
        return
    write_private(path, saved)
    if is_master(root):
        # The new machine may have other user ids, and its data folder is still to be made.
        data, lines = MasterSettings(root).data, _lines(saved)
        kept = [line for name, line in lines.items() if name not in ("PILAKE_MASTER_DATA", "PILAKE_MASTER_USER")]
        write_private(path, "".join(kept))
        try:
            initialize(root, address="", data=data, tls=None, own_s3=False)
        except BaseException:
            path.unlink()  # so that the next try starts as this one did
            raise


def _lines(dotenv: bytes) -> dict[str, str]:
    """Each setting as it is written, by its name, and each comment by its place."""
    bindings = parse_stream(io.StringIO(dotenv.decode("utf-8-sig").rstrip("\n") + "\n"))
    return {binding.key or f"#{number}": binding.original.string for number, binding in enumerate(bindings)}
