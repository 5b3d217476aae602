"""What the containers of a test host use, read from their control groups."""

from contextlib import suppress
from pathlib import Path

from tests.support.docker import CGROUPS


def group(host, controller):
    """The folder of a host's containers, under either version of control groups."""
    return CGROUPS / controller / host.cgroup if (CGROUPS / controller).is_dir() else CGROUPS / host.cgroup


def oom_kills(host):
    """Processes that the kernel killed for memory, children included, which `docker inspect` does not count."""
    files = [
        path for name in ("memory.oom_control", "memory.events") for path in group(host, "memory").glob(f"*/{name}")
    ]
    assert files
    return sum(int(line.split()[1]) for path in files for line in _lines(path) if line.startswith("oom_kill "))


def processes(host, container="*"):
    return [int(pid) for path in group(host, "memory").glob(f"{container}/cgroup.procs") for pid in _lines(path)]


def memory_mib(host, container="*"):
    """Proportional set size: a page that processes share counts once."""
    lines = [line for pid in processes(host, container) for line in _lines(Path(f"/proc/{pid}/smaps_rollup"))]
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def held_mib(host):
    """What the kernel cannot take back: anonymous and shared memory, without the page cache."""
    figures = dict(map(str.split, _lines(group(host, "memory") / "memory.stat")))
    names = ("total_rss", "total_shmem") if "total_rss" in figures else ("anon", "shmem")
    return sum(int(figures[name]) for name in names) / (1 << 20)


def _lines(path):
    with suppress(OSError):  # it has just ended
        return path.read_text().splitlines()
    return []
