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
from urllib.parse import urlsplit

import pilake
from pilake.cluster import images
from pilake.cluster.client import MasterClient
from pilake.cluster.engine import docker, env_file, require_engine
from pilake.cluster.roster import Worker
from pilake.cluster.settings import checked_address
from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.private_files import write_private
from pilake.settings import Settings, environment

CONTAINER = "pilake-worker"
SOCKET = "/var/run/docker.sock"
HOME = Path(images.HOME)


def join(url: str, chosen: Mapping[str, str], say: Callable[[str], None] = print) -> dict[str, str]:
    """Start or replace this PC's worker, and give its settings. Its volumes and earlier choices are kept."""
    if not (HOME / "docker-compose.worker.yml").exists():
        raise ConfigError("This command runs inside the worker's image.", "Run what `pilake master invite` prints.")
    if urlsplit(url).scheme not in ("http", "https"):
        raise ConfigError("The invitation must be the address that `pilake master invite` prints.")
    require_engine()
    authority = HOME / "certificates" / "master.crt"
    door = {**os.environ, "PILAKE_GATEWAY_URL": url, "PILAKE_CA_FILE": str(authority) if authority.exists() else ""}
    offer = MasterClient(door).ask("/settings")
    if offer["version"] != pilake.__version__:
        raise ConfigError(
            f"This image has Pilake {pilake.__version__}, and the master has {offer['version']}.",
            "Run the whole command that `pilake master invite` prints.",
        )
    own = _own_settings(chosen)
    settings = {
        **offer["settings"],
        **own,
        "PILAKE_WORKER_OWN": json.dumps(own),
        "PILAKE_WORKER_IMAGE": images.image("worker"),
    }
    master, name = MasterClient(settings), Settings(own).worker
    known = master.worker(name)
    if known and known.online and known.id != Settings(own).worker_id:
        raise ConfigError(f"Another PC, at {known.address}, is the worker '{name}'.", "Add --name OTHER.")
    if known and known.running and known.online:
        drain(master, name, say)
    _compose_up(settings)
    if known:
        master.set_drained(name, False)
    started = time.monotonic()

    def is_up(worker: Worker) -> bool:
        return worker.state == "up" and (worker.silent or 0) < time.monotonic() - started - 3

    _wait(master, name, is_up, timeout=300)
    return settings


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
    print("The worker restarts now, which ends this command. `pilake worker ls` shows when it is back.", flush=True)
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


def checked_name(name: str) -> str:
    if name == "default" or not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", name):
        raise ConfigError(
            "A worker's name has up to 40 lower-case letters, digits and hyphens, and is not 'default'.",
            "Choose one such as desk-pc.",
        )
    return name


def name_from_host(host: str, unique: str) -> str:
    plain = unicodedata.normalize("NFKD", host.partition(".")[0]).encode("ascii", "ignore").decode().lower()
    name = re.sub(r"[^a-z0-9]+", "-", plain)[:32].strip("-")
    return f"pc-{unique[:4]}" if name in ("", "default", "docker-desktop", "localhost") else name


def _own_settings(chosen: Mapping[str, str]) -> dict[str, str]:
    own: dict[str, str] = {}
    if docker("ps", "--all", "--quiet", f"--filter=name=^{CONTAINER}$"):
        variables = json.loads(docker("container", "inspect", "--format={{json .Config.Env}}", CONTAINER))
        own = json.loads(Settings(dict(line.partition("=")[::2] for line in variables)).worker_own)
    own |= chosen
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
        docker("compose", *files, "up", "--detach", "--remove-orphans", env=settings, show=True)


def _wait(master: MasterClient, name: str, condition: Callable[[Worker], bool], timeout: float = float("inf")) -> None:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(TransientError):
            if (worker := master.worker(name)) and condition(worker):
                return
        time.sleep(2)
    raise PilakeError(f"The worker {name} did not come up.", f"See `docker logs {CONTAINER}`.")
