"""A cluster for tests, set up with the commands that a user runs: one master and its workers, each on its own host.

Import the `cluster` fixture where it is needed; all who do share one cluster. A test leaves it as it found it,
with both workers up, and gives its pipelines and tables names of their own.
"""

import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import pytest

from pilake.cluster.client import MasterClient
from pilake.cluster.settings import MasterSettings, update_dotenv
from pilake.errors import TransientError
from pilake.workspace import Workspace
from tests.support import manual
from tests.support.cluster_api import Airflow
from tests.support.docker import Network, run
from tests.support.docker_images import build
from tests.support.packages import installed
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
print(*map(images.image, sys.argv[3:]))
"""


@cache
def role_images(package, *roles):
    """The shipped images with these roles, of a package from `tests.support.packages`."""
    with tempfile.TemporaryDirectory() as folder:
        context, environment = Path(folder, "context"), {**os.environ, "PYTHONPATH": str(package)}
        staged = run([sys.executable, "-c", _STAGE, package / "pilake/_template", context, *roles], env=environment)
        return [
            build(tag, context, context / "services.Dockerfile")
            if role == "services"
            else build(tag, context, target=role)
            for role, tag in zip(roles, staged.stdout.split(), strict=True)
        ]


def master_images(package):
    return role_images(package, "services", "master")


@cache
def worker_images():
    """All that a worker runs. Portainer's image cannot be had without a registry, so a stand-in takes its name."""
    from tests.stacks.images import stack_images

    (worker,) = role_images(installed(), "worker")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "portainer.py").write_bytes((ROOT / "tests/stacks/portainer_standin.py").read_bytes())
        Path(folder, "Dockerfile").write_text(
            f'FROM {worker.tag}\nCOPY portainer.py /\nENTRYPOINT ["python", "/portainer.py"]\nCMD []\n'
        )
        return [worker, build(PORTAINER, folder), *stack_images(worker.tag)]


class Cluster(ExitStack):
    """`master` and each of `workers` is a `tests.support.docker.Host`. `root` is the workspace on the master."""

    def __init__(self, package=None):
        super().__init__()
        self.package = package or installed()  # the Pilake that runs the master's commands

    def __enter__(self):
        super().__enter__()
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="pilake-cluster-")), "lakehouse")
        self.network = self.enter_context(Network())
        self.master = self.network.host("pi", master_images(self.package))
        self.workers = {}
        self.airflow = Airflow(self)
        self._make_workspace()
        return self

    def _make_workspace(self):
        self.pilake("init", self.root, cwd=self.root.parent)

    @property
    def env(self):
        """What the master's commands run with. Its limits are those of a 1 GB board, whatever this machine has."""
        return {"PYTHONPATH": str(self.package), "PILAKE_MASTER_MEMORY": "1g"}

    def start(self, *options):
        self.pilake("master", "init", "--address", self.master.address, *options)
        return self.pilake("master", "up")

    @property
    def settings(self):
        return Workspace(self.root).dotenv

    def pilake(self, *arguments, env=None, **options):
        """Run the command in the master's workspace."""
        env = self.env | (env or {})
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


class DocumentedCluster(Cluster):
    """Set up by typing step 2 of docs/cluster.md into `terminal`, and pasting the join command that it ends with."""

    def _make_workspace(self):
        self.terminal = manual.Terminal(self.master, self.root.parent, self.env)
        self._to_type = manual.commands(2)
        while not self._to_type[0].startswith("pilake master"):
            self.terminal.type(self._to_type.pop(0))
        update_dotenv(self.root, SHORT_WAITS | SHORT_JOBS)

    def set_up(self):
        with ThreadPoolExecutor() as pool:
            building = pool.submit(worker_images)
            # The master finds its own address by its default route. Later, the tests need there to be none.
            self.master.run("ip", "route", "add", "default", "dev", "eth0")
            for command in self._to_type:
                self.terminal.type(command)
            self.master.run("ip", "route", "del", "default")
            first, second = (self.network.host(name, building.result()) for name in ("pc1", "pc2"))
            self.workers |= {"pc1": first, "pc2": second}
            join = self.terminal.printed["pilake master up"].splitlines()[-1]
            pasted = [(first, f"{join} --mac {first.mac}"), (second, join)]
            self.joins = [done.result() for done in [pool.submit(pc.run, "sh", "-ec", line) for pc, line in pasted]]


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    """A master with the example workspace, and the workers pc1 and pc2. pc1 has a MAC address set."""
    if _SHARED not in pytestconfig.stash:
        shared = DocumentedCluster()
        pytestconfig.add_cleanup(shared.close)
        shared.__enter__().set_up()
        pytestconfig.stash[_SHARED] = shared
    return pytestconfig.stash[_SHARED]
