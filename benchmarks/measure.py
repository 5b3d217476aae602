"""Shared by the benchmarks: measure a whole process, and print figures beside their targets."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.tools import CACHE

QUIET = {"DO_NOT_TRACK": "1", "AWS_EC2_METADATA_DISABLED": "true", "RUNTIME__DLTHUB_TELEMETRY": "false"}
PILAKE = [sys.executable, "-m", "pilake"]

# A child's peak starts at its parent's size when it forks, so a small launcher stands between them.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
open(sys.argv[1], "w").write(f"{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss / 1024}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    cpu: float  # user + system seconds, children included
    wall: float
    peak_mib: float  # resident memory of the largest process

    def __str__(self):
        return f"{self.cpu:.1f} CPU-s, {self.wall:.1f} s, {self.peak_mib:.0f} MiB"


def measure(command, cwd=None, env=None):
    """The cost of a command, start-up included."""
    with tempfile.NamedTemporaryFile("r") as figures:
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, figures.name, *map(str, command)],
            cwd=cwd,
            env={**os.environ, **QUIET, **(env or {})},
            capture_output=True,
            text=True,
        )
        wall = time.perf_counter() - start
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
        cpu, peak = map(float, figures.read().split())
    return Cost(cpu, wall, peak)


def peer_python(name, *requirements):
    """The interpreter of an environment that holds a peer, made on first use."""
    folder = CACHE / f"peer-{name}"
    python = folder / "bin" / "python"
    if not (folder / ".complete").exists():
        uv = [sys.executable, "-m", "uv", "--quiet", "--native-tls"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", python, *requirements], check=True)
        Path(folder, ".complete").touch()
    return python


def target(label, value, *, at_most=None, at_least=None):
    """Print a figure beside its target, and say whether it is met."""
    met = value <= at_most if at_most is not None else value >= at_least
    bound = f"at most {at_most:.3g}" if at_most is not None else f"at least {at_least:.3g}"
    print(f"{'met   ' if met else 'MISSED'} {label}: {value:.3g} ({bound})", flush=True)
    return met
