"""Makes a PC a worker. This runs in a container of the worker's image, so the PC needs nothing but Docker."""

import json
import os
import re
import secrets
import shutil
import tempfile
import time
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pilake
from pilake.cluster import images
from pilake.cluster.access import NAME
from pilake.cluster.client import MasterClient
from pilake.cluster.engine import docker, env_file, require_engine
from pilake.cluster.folders import Folder, parse_folder, volume
from pilake.cluster.roster import Worker
from pilake.cluster.settings import checked_address
from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.private_files import write_private
from pilake.settings import Settings, environment
from pilake.workspace import Workspace

CONTAINER = "pilake-worker"
UPGRADER = "pilake-worker-upgrade"
FOLDERS = "folders"  # among a PC's own settings, as they were typed, a line for each
SOCKET = "/var/run/docker.sock"
HOME = Path(images.HOME)


def prepare(
    url: str, chosen: Mapping[str, str], folders: list[str] | None, say: Callable[[str], None] = print
) -> dict[str, str]:
    """Get this PC's settings and keys, and let its tasks end. Its earlier choices are kept; `folders` replaces some."""
    if not (HOME / "docker-compose.worker.yml").exists():
        raise ConfigError("This command runs inside the worker's image.", "Run what `pilake master invite` prints.")
    if urlsplit(url).scheme not in ("http", "https"):
        raise ConfigError("The invitation must be the address that `pilake master invite` prints.")
    require_engine()
    authority = HOME / "certificates" / "master.crt"
    trusted = str(authority) if authority.exists() else ""
    door = MasterClient({**os.environ, "PILAKE_GATEWAY_URL": url, "PILAKE_CA_FILE": trusted}, timeout=300)
    if (version := door.ask("/settings")["version"]) != pilake.__version__:
        raise ConfigError(
            f"This image has Pilake {pilake.__version__}, and the master has {version}.",
            "Run the whole command that `pilake master invite` prints.",
        )
    earlier = _present_settings()
    own = _own_settings(earlier, chosen, folders)
    _volumes(own)  # This raises for a folder that Docker cannot mount, before anything has changed.
    name = Settings(own).worker
    asked = {"name": name, "kind": "worker", "id": Settings(own).worker_id, "key": earlier.cluster_key}
    given = door.tell("/members", asked)["settings"]
    settings = {
        **_passwords(earlier, given | own),
        **given,
        **{name: value for name, value in own.items() if name != FOLDERS},
        "PILAKE_WORKER_FOLDERS": ":".join(folder.target for folder in _folders(own)),
        "PILAKE_WORKER_OWN": json.dumps(own),
        "PILAKE_WORKER_IMAGE": images.image("worker"),
    }
    master = MasterClient(settings)
    if (known := master.worker(name)) and known.running and known.online:
        drain(master, name, say)
    return settings


def start(settings: Mapping[str, str]) -> None:
    """Start or replace this PC's worker. Its volumes are kept."""
    master, name = MasterClient(settings), Settings(settings).worker
    _compose_up(settings)
    master.set_drained(name, False)
    started = time.monotonic()

    def is_up(worker: Worker) -> bool:
        # The heartbeat must be from after the restart, since the master still has the old container's last one.
        return worker.state == "up" and (worker.silent or 0) < time.monotonic() - started - 3

    _wait(master, name, is_up, timeout=300)


def hand_over(settings: Mapping[str, str], arguments: list[str]) -> None:
    """Leave the restart to a container that nobody waits for, since it ends the one in which `worker upgrade` runs."""
    with suppress(PilakeError):
        docker("rm", "--force", UPGRADER)  # The last one stays, for its log.
    options = ("--detach", f"--name={UPGRADER}", f"--volume={SOCKET}:{SOCKET}", "--env=PILAKE_CLUSTER_KEY")
    key = {"PILAKE_CLUSTER_KEY": Settings(settings).cluster_key}
    docker("run", *options, images.image("worker"), "pilake", "worker", "join", *arguments, env=key)


def build_stacks(names: list[str]) -> None:
    docker("exec", CONTAINER, "pilake", "stack", "build", *names, show=True)


def upgrade(address: str, options: list[str]) -> None:
    """Build the master's present image, and let a container of it replace this one."""
    settings = dict(os.environ)
    if address:
        old = urlsplit(environment.gateway_url)
        settings["PILAKE_GATEWAY_URL"] = f"{old.scheme}://{checked_address(address)}:{old.port}"
    master = MasterClient(settings)
    tag = images.image("worker", master.ask("/status")["version"])
    docker("build", f"--tag={tag}", "-", stdin=master.call("GET", "/image"), show=True)
    helper = ("run", "--rm", f"--volume={SOCKET}:{SOCKET}", "--env=PILAKE_CLUSTER_KEY", tag)
    docker(*helper, "pilake", "worker", "join", master.url, *options, show=True)


def drain(master: MasterClient, name: str, say: Callable[[str], None] = print) -> None:
    """Return once the worker runs no task and takes none."""
    master.set_drained(name, True)
    if (worker := master.worker(name)) and worker.online and worker.running:
        say(f"Waiting for the tasks that {name} is running: {worker.running}.")
    _wait(master, name, lambda worker: not (worker.online and worker.taking))


def wait_until_idle(master: MasterClient, name: str, seconds: float) -> None:
    """Return once this worker has had no task for that long since now, and no stack is up."""
    started = time.monotonic()
    stacks = f"--filter=name={environment.stack_prefix or 'pilake-stack'}"

    def is_idle(worker: Worker) -> bool:
        quiet = min(worker.idle, time.monotonic() - started)
        return worker.online and not worker.running and quiet >= seconds and not docker("ps", "--quiet", stacks)

    _wait(master, name, is_idle)


def remove_summary(workspace: Workspace, name: str) -> None:
    """Remove what a worker has left in the lake about itself."""
    from pilake.lake.store import open_store
    from pilake.lake.workers import WORKERS

    open_store(workspace).delete([f"{WORKERS}/{name}.json"])


def checked_name(name: str) -> str:
    if name == "default" or not re.fullmatch(NAME, name):
        raise ConfigError(
            "A PC's name has up to 40 lower-case letters, digits and hyphens, and is not 'default'.",
            "Choose one such as desk-pc.",
        )
    return name


def name_from_host(host: str, unique: str) -> str:
    plain = unicodedata.normalize("NFKD", host.partition(".")[0]).encode("ascii", "ignore").decode().lower()
    name = re.sub(r"[^a-z0-9]+", "-", plain)[:32].strip("-")
    return f"pc-{unique[:4]}" if name in ("", "default", "docker-desktop", "localhost") else name


def _present_settings() -> Settings:
    """Those of the worker that this PC has already, if it has one."""
    if not docker("ps", "--all", "--quiet", f"--filter=name=^{CONTAINER}$"):
        return Settings()
    variables = json.loads(docker("container", "inspect", "--format={{json .Config.Env}}", CONTAINER))
    return Settings(dict(line.partition("=")[::2] for line in variables))


def _passwords(earlier: Settings, given: Mapping[str, str]) -> dict[str, str]:
    """Each PC makes its own, so that one that is forgotten has no login to the others."""
    portainer = earlier.portainer_password or Settings(given).portainer_password
    if not portainer and docker("volume", "ls", "--quiet", f"--filter=name=^{CONTAINER}_portainer$"):
        raise ConfigError(
            "This PC has the Portainer data of an earlier worker, whose password went with its container.",
            f"Add --set PILAKE_PORTAINER_PASSWORD=THAT_ONE, or run `docker volume rm {CONTAINER}_portainer`.",
        )
    # A worker with no key for tasks is of an older release, in which every Flower had the same password.
    flower = earlier.flower_password if earlier.tasks_key else ""
    passwords = {"PILAKE_FLOWER_PASSWORD": flower, "PILAKE_PORTAINER_PASSWORD": portainer}
    return {name: password or secrets.token_hex(10) for name, password in passwords.items()}


def _folders(own: Mapping[str, str]) -> list[Folder]:
    parsed = map(parse_folder, filter(None, own.get(FOLDERS, "").split("\n")))
    return list({folder.target: folder for folder in parsed}.values())


def _volumes(own: Mapping[str, str]) -> list[dict[str, Any]]:
    return [volume(folder, images.image("worker")) for folder in _folders(own)]


def _own_settings(earlier: Settings, chosen: Mapping[str, str], folders: list[str] | None) -> dict[str, str]:
    own: dict[str, str] = json.loads(earlier.worker_own) | chosen
    if folders is not None:
        own[FOLDERS] = "\n".join(folders)
    own.setdefault("PILAKE_WORKER_ID", secrets.token_hex(8))
    own.setdefault("PILAKE_WORKER", name_from_host(docker("info", "--format={{.Name}}"), Settings(own).worker_id))
    checked_name(Settings(own).worker)
    Settings(own).value_of(Settings.worker_address)  # A wrong one would stop every heartbeat.
    return own


def _compose_up(settings: Mapping[str, str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_private(Path(folder, "worker.env"), env_file(settings))
        shipped = sorted(HOME.glob("docker-compose.worker*.yml"), reverse=True)  # the override comes last
        files = [f"--file={shutil.copy(path, folder)}" for path in shipped]
        if volumes := _volumes(json.loads(Settings(settings).worker_own)):
            Path(folder, "folders.yml").write_text(json.dumps({"services": {"worker": {"volumes": volumes}}}))
            files.append(f"--file={folder}/folders.yml")
        docker("compose", *files, "up", "--detach", "--remove-orphans", env=settings, show=True)


def _wait(master: MasterClient, name: str, condition: Callable[[Worker], bool], timeout: float = float("inf")) -> None:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(TransientError):
            if (worker := master.worker(name)) and condition(worker):
                return
        time.sleep(2)
    raise PilakeError(f"The worker {name} did not come up.", f"See `docker logs {CONTAINER}`.")
