"""Real programs for the tests, installed from conda-forge on first use."""

import asyncio
import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from filelock import FileLock

ROOT = Path(__file__).resolve().parents[2]
# Outside the home folder, because PostgreSQL refuses to run as root and its user must be able to read it.
CACHE = Path(os.environ.get("PILAKE_TEST_CACHE") or Path(tempfile.gettempdir(), f"pilake-test-cache-{os.getuid()}"))


def missing(reason):
    """Skip on a developer's machine; fail in CI."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def sample(*parts):
    """A path under the outside samples, which are not part of the repository."""
    path = ROOT.parent.joinpath("shared", "samples", *parts)
    if not path.exists():
        pytest.skip("the outside samples are not beside the repository")
    return path


def conda_bin(spec):
    """The bin folder of an environment that holds this conda-forge package."""
    prefix = CACHE / spec.replace("=", "-").replace("*", "x")
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / ".complete").exists():
            try:
                asyncio.run(_install(spec, prefix))
            except Exception as error:
                missing(f"{spec} could not be installed from conda-forge: {error}")
            (prefix / ".complete").touch()
    return prefix / "bin"


async def _install(spec, prefix):
    import rattler

    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=CACHE / "packages", show_progress=False)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, what, timeout=120, every=0.2):
    """The first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(every)
    return value


def stop_tree(process, grace=10):
    """End a process that a test started, and its descendants."""
    try:
        children = psutil.Process(process.pid).children(recursive=True)
    except psutil.NoSuchProcess:
        children = []
    process.terminate()
    try:
        process.wait(grace)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    for child in children:
        try:
            child.kill()
        except psutil.NoSuchProcess:
            continue


@contextmanager
def running(command, log, ready=None, timeout=120, **options):
    """Run a server for the length of a block, with its output in the file `log`."""
    with open(log, "ab") as output:
        process = subprocess.Popen(
            [str(part) for part in command], stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )

    def up():
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} exited:\n{Path(log).read_text(errors='replace')[-3000:]}")
        return ready is None or ready()

    try:
        wait_for(up, command[0], timeout)
        yield process
    finally:
        stop_tree(process)
