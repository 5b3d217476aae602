"""Runs the suite as two pytest processes: the Docker tests mostly wait, so the others use the processor meanwhile."""

import subprocess
import sys
import tempfile

NO_TESTS = 5


def main():
    pytest = [sys.executable, "-m", "pytest", "-q", "--durations=10", "-p", "no:cacheprovider", *sys.argv[1:]]
    with tempfile.TemporaryFile("w+") as output:
        containers = subprocess.Popen([*pytest, "-m", "docker"], stdout=output, stderr=subprocess.STDOUT)
        statuses = [subprocess.call([*pytest, "-m", "not docker"])]
        print("Waiting for the Docker tests...", flush=True)
        statuses.append(containers.wait())
        output.seek(0)
        print(output.read())
    return int(set(statuses) - {NO_TESTS} != {0})


if __name__ == "__main__":
    sys.exit(main())
