"""Tiny stacks that start in a second, and ways to look at them."""

import os
import sys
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
