"""Debian 12 for arm64 with Pilake's libraries, and QEMU to run it. This is emulation, and no board is involved."""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from pilake.cluster import images
from tests.support.debian import unpacked
from tests.support.tools import CACHE, ROOT, missing

PYTHON = "3.11"  # Debian 12's, as in the images and on Raspberry Pi OS of that release
PACKAGES = ("python3", "bash", "coreutils", "libstdc++6", "busybox", "postgresql-15", "redis-server", "tzdata")


def system():
    """The files of Debian's arm64 Python, PostgreSQL and Redis."""
    root = unpacked(*PACKAGES, release="bookworm", architecture="arm64", dependencies=True)
    _compile(root / f"usr/lib/python{PYTHON}")
    return root


def master_libraries():
    """What the master's image holds, as arm64 wheels."""
    return _wheels([item for item in images.requirements("", "cluster") if item.name not in images.DATA_LIBRARIES])


def data_libraries():
    """What `pip install pilake` has beyond that."""
    return _wheels([item for item in images.requirements("") if item.name in images.DATA_LIBRARIES])


def emulator(processor):
    """The start of a command that runs an arm64 program of `system()` on this machine's kernel."""
    return [unpacked("qemu-user") / "usr/bin/qemu-aarch64", "-cpu", processor, "-L", system()]


def _wheels(requirements):
    wanted = sorted(map(str, requirements))
    digest = hashlib.sha256(repr(wanted).encode() + (ROOT / "constraints.txt").read_bytes()).hexdigest()[:12]
    folder = CACHE / f"arm64-wheels-{digest}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                command = [sys.executable, "-m", "uv", "pip", "install", "--system-certs", f"--target={scratch}/new"]
                command += ["--python-platform=aarch64-manylinux_2_36", f"--python-version={PYTHON}"]
                command += ["--only-binary=:all:", f"--constraints={ROOT / 'constraints.txt'}", *wanted]
                done = subprocess.run(command, capture_output=True, text=True)
                if done.returncode:
                    missing(f"the libraries could not be installed for arm64: {done.stderr[-2000:]}")
                Path(scratch, "new").rename(folder)
    _compile(folder)
    return folder


def _compile(folder):
    """Bytecode is the same on every processor, and the emulated Python would take six times as long to make it."""
    marker = folder / ".compiled"
    if not marker.exists() and sys.version.startswith(f"{PYTHON}."):
        command = [sys.executable, "-m", "compileall", "-qq", "-x", "/tests?/", folder]
        subprocess.run(command, env={**os.environ, "PYTHONWARNINGS": "ignore"})
        marker.touch()
