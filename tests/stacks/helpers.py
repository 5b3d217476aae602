"""Tiny stacks that start in a second, and ways to look at them."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.support.servers import answers
from tests.support.tools import conda_bin, free_port, running

IMAGE = os.environ.get("PILAKE_TEST_PORTAINER_IMAGE", "debian:bookworm-slim")
SETUP_TOKEN = "a-token-for-tests"


def service(script="touch /ready; exec sleep infinity", memory="64m", retries=600, **more):
    probe = {"test": ["CMD", "test", "-e", "/ready"], "interval": "300ms", "retries": retries}
    return {
        "image": IMAGE,
        "init": True,
        "command": ["sh", "-c", script],
        "mem_limit": memory,
        "healthcheck": probe,
    } | more


def write_stack(project, name, document=None, **services):
    content = {"services": services or {"main": service()}, **(document or {})}
    project.write(f"stacks/{name}/docker-compose.yml", yaml.safe_dump(content))


def ids(host, project, running_only=False):
    filters = [f"--filter=label=com.docker.compose.project={project}"]
    return host.docker("ps", "-q" if running_only else "-aq", *filters).stdout.split()


@contextmanager
def stack_events(host, prefix):
    """A list that, after the block, has the time, action and stack of each start, end and removal of a container.

    It listens as they come, because the engine remembers only 256 events, and each health check makes three.
    """
    events = []
    line = '{{.TimeNano}},{{.Action}},{{.Actor.ID}},{{index .Actor.Attributes "com.docker.compose.project"}}'
    command = ["docker", "events", f"--since={time.time():.9f}", f"--format={line}"]
    command += [f"--filter=event={action}" for action in ("start", "die", "destroy")]
    with subprocess.Popen(command, env={**os.environ, **host.env}, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            yield events
            last = host.docker("volume", "create").stdout.strip()
            host.docker("volume", "rm", last)  # once this event is read, so are all of the block's
            for event in watcher.stdout:
                when, action, subject, project = event.strip().split(",")
                if subject == last:
                    return
                if project.startswith(f"{prefix}-"):
                    events.append((int(when), action, project.removeprefix(f"{prefix}-")))
            raise RuntimeError("`docker events` ended early")
        finally:
            watcher.terminate()


@contextmanager
def portainer_standin(host, folder, generation, port=None):
    """The address of a Portainer that nobody has set up yet, for the host's engine."""
    port = port or free_port()
    command = [sys.executable, Path(__file__).with_name("portainer_standin.py"), "--bind", f"127.0.0.1:{port}"]
    command += ["--data", folder, "-H", host.env["DOCKER_HOST"], "--generation", generation]
    command += ["--setup-token", SETUP_TOKEN]
    env = {**os.environ, "PATH": f"{conda_bin('docker-compose')}{os.pathsep}{os.environ['PATH']}"}
    url = f"http://127.0.0.1:{port}"
    with running(command, folder / "log", lambda: answers(f"{url}/api/system/status"), env=env):
        yield url
