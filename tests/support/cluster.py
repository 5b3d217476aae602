"""A cluster for tests, set up with the commands that a user runs: one master and its workers, each on its own host.

Import the `cluster` fixture where it is needed; all who do share one cluster. A test leaves it as it found it,
with both workers up, and gives its pipelines and tables names of their own.
"""

import atexit
import json
import os
import shutil
import sys
import tempfile
import tomllib
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import pytest

from pilake.cluster import images
from pilake.cluster.client import MasterClient
from pilake.cluster.settings import MasterSettings, update_dotenv
from pilake.errors import TransientError
from pilake.workspace import Workspace
from tests.support.cluster_api import Airflow
from tests.support.docker import Network, run
from tests.support.docker_images import build
from tests.support.spark import SHORT_JOBS
from tests.support.tools import ROOT, wait_for

PORTAINER = "portainer/portainer-ce:2.45.3-alpine"
SHORT_WAITS = {
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "50",
    "PILAKE_LOST_AFTER": "45",
    "PILAKE_LOCK_SECONDS": "30",
}
_SHARED = pytest.StashKey()
_STAGE = """
import pathlib, sys
from pilake.cluster import files, images
files.extract(images.context(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2]))
"""


@cache
def installed():
    """Pilake laid out as its wheel installs it, for PYTHONPATH. An edit cannot change a running test."""
    folder = Path(tempfile.mkdtemp(prefix="pilake-installed-"))
    atexit.register(shutil.rmtree, folder)
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    for source, target in {"src/pilake": "pilake", **wheel["force-include"]}.items():
        (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, folder / target)
    return folder


@cache
def cluster_images():
    """The shipped images by role. Portainer's cannot be had without a registry, so a stand-in takes its name."""
    with tempfile.TemporaryDirectory() as folder:
        context, standin = Path(folder, "context"), Path(folder, "standin")
        environment = {**os.environ, "PYTHONPATH": str(installed())}
        run([sys.executable, "-c", _STAGE, installed() / "pilake/_template", context], env=environment)
        built = {"services": build(images.image("services"), context, context / "services.Dockerfile")}
        built |= {role: build(images.image(role), context, target=role) for role in ("master", "worker")}
        standin.mkdir()
        (standin / "portainer.py").write_bytes((ROOT / "tests/stacks/portainer_standin.py").read_bytes())
        (standin / "Dockerfile").write_text(
            f'FROM {images.image("worker")}\nCOPY portainer.py /\nENTRYPOINT ["python", "/portainer.py"]\nCMD []\n'
        )
        return built | {"portainer": build(PORTAINER, standin)}


@cache
def worker_images():
    from tests.stacks.images import stack_images

    built = cluster_images()
    return [built["worker"], built["portainer"], *stack_images(built["worker"].tag)]


class Cluster(ExitStack):
    """`master` and each of `workers` is a `tests.support.docker.Host`. `root` is the workspace on the master."""

    def __enter__(self):
        super().__enter__()
        built = cluster_images()
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="pilake-cluster-")), "lakehouse")
        self.network = self.enter_context(Network())
        self.master = self.network.host("pi", [built["services"], built["master"]])
        self.workers = {}
        self.package = installed()
        self.airflow = Airflow(self)
        self.pilake("init", self.root, cwd=self.root.parent)
        return self

    def start(self, *options):
        self.pilake("master", "init", "--address", self.master.address, *options)
        return self.pilake("master", "up")

    @property
    def settings(self):
        return Workspace(self.root).dotenv

    def pilake(self, *arguments, env=None, **options):
        """Run the command in the master's workspace."""
        env = {"PYTHONPATH": str(self.package), **(env or {})}
        return self.master.run(sys.executable, "-m", "pilake", *arguments, env=env, **{"cwd": self.root, **options})

    def on_worker(self, name, *command, **options):
        """Run a program in a worker's container."""
        return self.workers[name].docker("exec", "pilake-worker", *command, **options)

    def join(self, name, options="", host=None):
        """Run the command that the master prints, on a new host unless that name has one."""
        if name not in self.workers:
            self.workers[name] = host or self.network.host(name, worker_images())
        command = self.pilake("master", "invite").stdout.splitlines()[-1]
        return self.workers[name].run("sh", "-ec", f"{command} {options}", cwd=self.root / ".pilake")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text, encoding="utf-8")

    def deploy(self, files=None):
        """Add files, given as {path: text}, and deploy. Airflow has parsed them when this returns."""
        for path, text in (files or {}).items():
            self.write(path, text)
        return self.pilake("master", "deploy")

    def sql(self, query):
        return json.loads(self.pilake("sql", query, "--format", "json").stdout)

    def worker_states(self):
        with self.master.inside(), suppress(TransientError):
            return {w.name: w.state for w in MasterClient(MasterSettings(self.root).for_this_machine()).workers()}
        return {}

    def wait_for_worker(self, name, state="up"):
        wait_for(lambda: self.worker_states().get(name) == state, f"{name} to be {state}", 300, 1)

    def container(self, service):
        """What `docker inspect` says of one of the master's services."""
        (found,) = self.master.containers(f"label=com.docker.compose.service={service}")
        return found

    def in_master(self, service, *command, **options):
        return self.master.docker("exec", "-i", self.container(service)["Id"], *command, **options)

    def logs(self, lines=40):
        """The last lines of every container, for a failure's message."""
        parts = []
        for host in (self.master, *self.workers.values()):
            for name in host.docker("ps", "-a", "--format={{.Names}}", check=False).stdout.split():
                done = host.docker("logs", f"--tail={lines}", name, check=False)
                parts.append(f"--- {host.name} {name}\n{done.stdout}{done.stderr}")
        return "\n".join(parts)


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    """A master with the example workspace, and the workers pc1 and pc2. pc1 has a MAC address set."""
    if _SHARED not in pytestconfig.stash:
        shared = Cluster()
        pytestconfig.add_cleanup(shared.close)
        update_dotenv(shared.__enter__().root, SHORT_WAITS | SHORT_JOBS)
        shared.start()
        first = shared.network.host("pc1", worker_images())
        shared.join("pc1", f"--mac {first.mac}", first)
        shared.join("pc2")
        pytestconfig.stash[_SHARED] = shared
    return pytestconfig.stash[_SHARED]
