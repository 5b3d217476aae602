"""Runs the suite as three pytest processes. The Docker tests often wait, and the others use the processor meanwhile."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack

SHOWN, BESIDE = "not docker", ("docker and not cluster", "docker and cluster")
NO_TESTS = 5


def main():
    pytest = [sys.executable, "-m", "pytest", "-q", "--durations=10", "-p", "no:cacheprovider", *sys.argv[1:]]
    with ExitStack() as stack:
        outputs = {lane: stack.enter_context(tempfile.TemporaryFile("w+")) for lane in BESIDE}
        running = {
            lane: subprocess.Popen([*pytest, "-m", lane], stdout=output, stderr=subprocess.STDOUT)
            for lane, output in outputs.items()
        }
        statuses = {subprocess.call([*pytest, "-m", SHOWN])}
        for lane, output in outputs.items():
            print(f"Waiting for the tests marked '{lane}'...", flush=True)
            statuses.add(running[lane].wait())
            output.seek(0)
            print(output.read(), flush=True)
    return int(statuses - {NO_TESTS} != {0})


if __name__ == "__main__":
    sys.exit(main())
