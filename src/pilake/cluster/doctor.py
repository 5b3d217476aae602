"""Checks of a machine and of its way to the master. Each gives what it saw, or raises what is wrong and what to do."""

import platform
import shutil
import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import redis

import pilake
from pilake.cluster import alerts, images, s3_checks
from pilake.cluster.client import MasterClient, fetch
from pilake.cluster.engine import docker, require_engine
from pilake.cluster.last_backup import BACKUP_FILE, BACKUP_KEY, LastBackup
from pilake.cluster.roster import Worker
from pilake.cluster.settings import MasterSettings, cluster_settings, is_master
from pilake.errors import ConfigError, PilakeError
from pilake.settings import Settings
from pilake.workspace import Workspace

MIB = 1 << 20
MIN_DISK = 1024 * MIB
MAX_SKEW = 10  # seconds
JOIN_AGAIN = "Run `pilake master invite` on the master, and what it prints on this PC."
Check = Callable[[], str]


class Advice(PilakeError):
    """A check found no fault, but something that is better done."""


def checks(workspace: Workspace) -> Iterator[tuple[str, Check]]:
    """The checks that apply here: on a worker, on the master, on a laptop, or in a workspace with no cluster."""
    on_worker = bool(workspace.settings.gateway_url) and not workspace.settings.laptop
    master = MasterSettings(workspace.root) if not on_worker and is_master(workspace.root) else None
    yield "64-bit system", _bits
    folder = master.data if master else workspace.local_dir if on_worker else workspace.root
    yield "free disk", partial(_disk, folder, master)
    yield "memory", partial(_memory, *((850, 32) if master else (1024, 256)))
    if master or on_worker:
        settings = master.for_this_machine() if master else cluster_settings()
        gateway = MasterClient(settings, timeout=15)
        yield "memory limits", partial(_limits, images.image("services" if master else "worker"))
        yield "Airflow", partial(_airflow, Settings(settings))
        yield "Redis", partial(_redis, Settings(settings).redis_url)
        yield "gateway", partial(_gateway, gateway)
        yield "clock", partial(_workers_clocks if master else _clock, gateway)
        yield "versions", partial(_versions, gateway, on_master=bool(master))
        yield from _workers(gateway)
    if workspace.settings.laptop:
        gateway = MasterClient(cluster_settings(), timeout=15)
        yield "master", partial(_laptops_master, gateway)
        yield from _workers(gateway)
    if master:
        yield "backup", partial(_backup, workspace, master.shared / BACKUP_FILE)
        yield "notices", partial(_notices, master)
    elif not on_worker and (record := Path(workspace.lake_url, BACKUP_KEY)).is_file():
        yield "backup", partial(_backup, workspace, record)
    if workspace.lake_url.startswith("s3://"):
        yield "S3", partial(s3_checks.round_trip, workspace, parquet=not master)
        yield "conditional PUT", partial(s3_checks.conditional_put, workspace)


def _bits() -> str:
    machine = platform.machine()
    if struct.calcsize("P") < 8 or "64" not in machine:
        raise ConfigError(
            f"This is a 32-bit system ({machine}), and Pilake's libraries exist only for 64 bits.",
            "Install a 64-bit one, such as Raspberry Pi OS Lite (64-bit).",
        )
    return machine


def _disk(folder: Path, master: MasterSettings | None) -> str:
    if not folder.is_dir():
        raise ConfigError(f"{folder} is missing.", "Mount its disk.")
    free = shutil.disk_usage(folder).free
    if free < MIN_DISK:
        raise ConfigError(
            f"{folder} has only {free // MIB} MiB free.",
            "Free some space with `pilake maintain` and `docker image prune`, or move the data to a larger disk.",
        )
    if master and (state := alerts.filling(folder, master.typed)):
        raise Advice(f"The disk of {folder} {state}.", "Run `pilake maintain` and `docker image prune`.")
    return f"{free / (1024 * MIB):.1f} GiB in {folder}"


def _memory(least_total: int, least_free: int) -> str:
    memory = psutil.virtual_memory()
    total = memory.total
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):  # in a container
        with suppress(OSError, ValueError):
            total = min(total, int(Path(limit).read_text()))
    free = min(total, memory.available)
    if total < least_total * MIB:
        raise ConfigError(
            f"There are {total // MIB} MiB of memory, and Pilake needs {least_total}.",
            "On a Pi, put gpu_mem=16 in /boot/firmware/config.txt. On a worker, raise PILAKE_WORKER_MEMORY "
            "and Docker Desktop's own limit.",
        )
    if free < least_free * MIB:
        raise ConfigError(f"Only {free // MIB} MiB of memory are free.", "Close other programs.")
    return f"{free // MIB} of {total // MIB} MiB free"


def _limits(image: str) -> str:
    require_engine()
    enforced = docker("info", "--format={{.MemoryLimit}}") == "true"
    if enforced and not docker("images", "--quiet", image):
        return "Docker supports them; they are tried once the images are built"
    if enforced:
        hog = "head -c 48m /dev/zero | tail >/dev/null; echo $?"  # tail holds a line in memory, and this one has no end
        limits = ("--memory=16m", "--memory-swap=16m", "--network=none")
        enforced = docker("run", "--rm", *limits, "--entrypoint=bash", image, "-c", hog) == "137"
    if not enforced:
        raise ConfigError(
            "Docker does not enforce memory limits here, so one service can take all the memory.",
            "On a Pi, add `cgroup_enable=memory cgroup_memory=1` to the line in /boot/firmware/cmdline.txt and reboot.",
        )
    return "a container that passed its limit was stopped"


def _airflow(settings: Settings) -> str:
    url = settings.api_url
    status, content = fetch(f"{url}/api/v2/monitor/health", ca_file=settings.ca_file, timeout=20)
    if status != 200 or b"unhealthy" in content:
        raise PilakeError(
            f"Airflow at {url} is not healthy.", "On the master, see `docker logs pilake-master-airflow-1`."
        )
    return url


def _redis(url: str) -> str:
    where = urlsplit(url).netloc.rpartition("@")[2]
    try:
        with redis.from_url(url, socket_timeout=15, socket_connect_timeout=15) as client:
            client.ping()
    except redis.AuthenticationError:
        raise ConfigError(f"Redis at {where} refused the password of {socket.gethostname()}.", JOIN_AGAIN) from None
    except redis.RedisError:
        raise PilakeError(
            f"Redis at {where} does not answer.", "Check that the master is up, and that no firewall blocks that port."
        ) from None
    return where


def _gateway(gateway: MasterClient) -> str:
    try:
        gateway.ask("/status")
    except ConfigError:
        raise ConfigError(f"{socket.gethostname()} holds another cluster key than the master.", JOIN_AGAIN) from None
    return gateway.url


def _clock(gateway: MasterClient) -> str:
    before = time.time()
    theirs = gateway.ask("/status")["time"]
    return _skews({socket.gethostname(): (before + time.time()) / 2 - theirs})


def _workers_clocks(gateway: MasterClient) -> str:
    return _skews({worker.name: worker.skew for worker in gateway.workers() if worker.online})


def _skews(ahead: dict[str, float]) -> str:
    wrong = [
        f"The clock of {name} is {abs(seconds):.0f} s {'ahead of' if seconds > 0 else 'behind'} the master's."
        for name, seconds in ahead.items()
        if abs(seconds) > MAX_SKEW
    ]
    if wrong:
        raise ConfigError(
            " ".join(wrong), "Turn on time synchronisation on both: `sudo timedatectl set-ntp true` on Linux."
        )
    return f"within {max(map(abs, ahead.values())):.1f} s of the master's" if ahead else "no worker is on"


def _versions(gateway: MasterClient, *, on_master: bool) -> str:
    version = gateway.ask("/status")["version"]
    upgrade = "Run `docker exec pilake-worker pilake worker upgrade` on the worker."
    if version != pilake.__version__:
        raise ConfigError(
            f"This is Pilake {pilake.__version__}, and the master runs {version}.",
            "Run `pilake master upgrade`." if on_master else upgrade,
        )
    if on_master and (others := [f"{w.name} has {w.version}" for w in gateway.workers() if w.version != version]):
        raise ConfigError(f"The master runs Pilake {version}, but {' and '.join(others)}.", upgrade)
    return version


def _laptops_master(gateway: MasterClient) -> str:
    if (version := gateway.ask("/status")["version"]) != pilake.__version__:
        raise ConfigError(f"This is Pilake {pilake.__version__}, and the master runs {version}.", "Install that here.")
    return gateway.url


def _workers(gateway: MasterClient) -> Iterator[tuple[str, Check]]:
    try:
        workers = gateway.workers()
    except PilakeError:  # The gateway's own check has said why.
        return
    if not workers:
        yield "workers", _no_worker
    for worker in workers:
        yield f"worker {worker.name}", partial(_worker, worker)


def _no_worker() -> str:
    raise Advice("None has joined, so tasks would wait.", "`pilake master invite` prints the command for a PC.")


def _worker(worker: Worker) -> str:
    """A worker that is off is no fault."""
    tasks = f", {worker.running} of {worker.slots} tasks" if worker.online else ""
    where = " on that PC" if "//localhost" in worker.flower else ""
    return f"{worker.state}{tasks}" + (f"; Flower is at {worker.flower}{where}" if worker.flower else "")


def _backup(workspace: Workspace, record: Path) -> str:
    last, limit = LastBackup.parse(record.read_bytes() if record.exists() else None), workspace.settings.backup_max_age
    if last is None and limit:
        raise Advice("None has been taken.", "Run `pilake backup DIR` every night, with a folder on another disk.")
    if last and last.is_older_than(limit):
        raise PilakeError(f"The last one is {last}.", "Run `pilake backup`, or raise PILAKE_BACKUP_MAX_AGE.")
    return str(last or "none, and none is expected")


def _notices(master: MasterSettings) -> str:
    hook, addresses = alerts.recipients(master.typed)
    if not (hook or addresses):
        raise Advice(
            "Nobody is told of a filling disk, an old backup or work that waits.",
            "Set PILAKE_NOTICE_EMAIL or PILAKE_NOTICE_WEBHOOK in .env, and run `pilake master up`.",
        )
    ping = (
        "a ping goes out" if master.typed.master_ping_url else "with no PILAKE_MASTER_PING_URL, a dead master is silent"
    )
    return f"to {', '.join(filter(None, [hook and f'the connection {hook}', *addresses]))}; {ping}"
