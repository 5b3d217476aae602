"""The containers with which PCs run one Spark job together: a standalone worker on each, and a master on the job's own.

Spark listens on the address that it gives to others, and a container cannot listen on its PC's. So each part goes by
a name, which means the container itself on its own PC and that PC's published ports everywhere else.

The Compose file is made here and runs the worker's own image, so an upgraded worker has it with nothing to build.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from pilake.stacks.definition import Stack
from pilake.stacks.ledger import POOL
from pilake.stacks.machine import Machine

MASTER, DRIVER, WORKER = "pilake-spark-master", "pilake-spark-driver", "pilake-spark-worker"
BLOCKS = "executor's blocks"
PORTS = ("master", "driver", "driver's blocks", "worker", BLOCKS)  # They are numbered in this order.
STATUS_PORT = 8080  # Spark's own web pages, which are never published.
_HOSTS = Path("/etc/hosts")
_HOSTS_MARK = b"\n# Spark's pool\n"
# The driver sends the lake's keys to the executors, so what crosses the network is encrypted too.
_SECURITY = {
    "spark.authenticate": "true",
    "spark.network.crypto.enabled": "true",
    "spark.network.crypto.authEngineVersion": "2",
    "spark.network.crypto.saslFallback": "false",
    "spark.port.maxRetries": "0",  # The next port is not published.
}


@dataclass(frozen=True, kw_only=True)
class Pool:
    """One job's pool, as one of its PCs sees it."""

    own: str
    borrower: str
    addresses: Mapping[str, str]  # Each worker's PC, by the worker's name.
    first_port: int
    secret: str = field(repr=False)

    def port(self, use: str) -> int:
        return self.first_port + PORTS.index(use)

    @property
    def url(self) -> str:
        return f"spark://{MASTER}:{self.port('master')}"

    def conf(self) -> dict[str, str]:
        """The settings with which a driver uses the pool."""
        return {
            **_SECURITY,
            "spark.authenticate.secret": self.secret,
            "spark.driver.host": DRIVER,
            "spark.driver.bindAddress": "0.0.0.0",
            "spark.driver.port": str(self.port("driver")),
            "spark.driver.blockManager.port": str(self.port("driver's blocks")),
            "spark.blockManager.port": str(self.port(BLOCKS)),
            "spark.ui.enabled": "false",
        }

    def elsewhere(self) -> dict[str, str]:
        """The address of each part that is on another PC, by its name."""
        hosts = {f"{WORKER}-{name}": address for name, address in self.addresses.items() if name != self.own}
        return hosts | (
            {} if self.own == self.borrower else dict.fromkeys((MASTER, DRIVER), self.addresses[self.borrower])
        )

    def stack(self, machine: Machine, driver: str = "") -> Stack:
        """This PC's part. On the job's own PC, `driver` is the host at which containers reach the job's process."""
        settings = machine.workspace.settings
        services = {"spark-worker": self._worker(machine)}
        if self.own == self.borrower:
            services |= {"spark-master": self._master(), "spark-driver": self._relay(driver)}
        shared = {
            "image": settings.worker_image,
            "user": "nobody",
            "working_dir": "/tmp",
            "init": True,
            "stop_grace_period": "2s",
            "extra_hosts": [f"{name}:{address}" for name, address in self.elsewhere().items()],
            "logging": {"driver": "json-file", "options": {"max-size": "5m", "max-file": "2"}},
        }
        document = {
            "services": {name: shared | service for name, service in services.items()},
            "networks": {"default": {"name": machine.network, "external": True}},
        }
        return Stack(
            name=POOL,
            project=machine.outline(POOL).project,
            memory=sum(service["mem_limit"] for service in services.values()),
            content=yaml.safe_dump(document),
            variables={"SPARK_SECRET": self.secret},
            secrets=(self.secret,),
            replicas=dict.fromkeys(services, 1),
        )

    def _master(self) -> dict[str, Any]:
        command = _daemon("master.Master", MASTER, self.port("master"))
        return {
            **self._service(MASTER, "master"),
            "command": ["bash", "-c", command],
            "environment": _daemon_environment(),
            "healthcheck": _status_says('"status" : "ALIVE"'),
            "mem_limit": 384 << 20,
        }

    def _worker(self, machine: Machine) -> dict[str, Any]:
        settings, name = machine.workspace.settings, f"{WORKER}-{self.own}"
        steps = ["set -e"]
        if self.own != self.borrower:
            # Behind a firewall, a worker could still join and run tasks, and the job would wait for data that nobody
            # can fetch. So it joins only after the job's PC has reached the port that will serve its data.
            listen = f"import socket; socket.create_server(('', {self.port(BLOCKS)})).accept()"
            steps.append(f'python -c "{listen}"')
        # A worker that finds no master waits up to 15 s before it tries again.
        steps.append(f"until (: </dev/tcp/{MASTER}/{self.port('master')}) 2>/dev/null; do sleep 0.2; done")
        offer = f"--memory {settings.spark_worker_memory >> 20}m --cores {settings.spark_worker_cores or '$$(nproc)'}"
        steps.append(f"{_daemon('worker.Worker', name, self.port('worker'))} {offer} --work-dir /tmp/work {self.url}")
        service = {
            **self._service(name, "worker", BLOCKS),
            "command": ["bash", "-c", "; ".join(steps)],
            "environment": _daemon_environment(),
            "mem_limit": settings.spark_worker_limit,
        }
        # A lender does not wait to be accepted by the master, because a short job may have ended by then.
        return service | ({"healthcheck": _status_says('"masterurl" : "spark://')} if self.own == self.borrower else {})

    def _relay(self, driver: str) -> dict[str, Any]:
        uses = ("driver", "driver's blocks")
        return {
            **self._service(DRIVER, *uses),
            "command": ["python", "-m", "pilake.stacks.relay", driver, *(str(self.port(use)) for use in uses)],
            "mem_limit": 64 << 20,
        }

    def _service(self, name: str, *uses: str) -> dict[str, Any]:
        return {
            "hostname": name,
            "networks": {"default": {"aliases": [name]}},
            "ports": [f"{self.port(use)}:{self.port(use)}" for use in uses],
        }


def _daemon(kind: str, host: str, port: int) -> str:
    return f"exec spark-class org.apache.spark.deploy.{kind} --host {host} --port {port} --webui-port {STATUS_PORT}"


def _daemon_environment() -> dict[str, str]:
    # The REST port would take jobs with no secret, and the web page could end them.
    conf = _SECURITY | {"spark.master.rest.enabled": "false", "spark.ui.killEnabled": "false"}
    options = [*(f"-D{name}={value}" for name, value in conf.items()), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    return {
        "_SPARK_AUTH_SECRET": "${SPARK_SECRET:?}",
        "SPARK_DAEMON_JAVA_OPTS": " ".join(options),
        "SPARK_DAEMON_MEMORY": "192m",
        "HOME": "/tmp",
    }


def _status_says(text: str) -> dict[str, Any]:
    test = f"wget --no-proxy -qO- http://127.0.0.1:{STATUS_PORT}/json/ | grep -qF '{text}'"
    return {"test": test, "interval": "2s", "timeout": "10s", "retries": 30, "start_period": "5m"}


@contextmanager
def resolving(hosts: Mapping[str, str], path: Path = _HOSTS) -> Iterator[None]:
    """Let the worker's container resolve these names for a block, since the driver fetches large results itself.

    Docker mounts the file, so it is changed in place. Only its end changes, and other processes may go on reading it.
    """
    with path.open("r+b", buffering=0) as file:
        length = len(file.read().partition(_HOSTS_MARK)[0])  # A job that was killed has left its names.
        file.truncate(length)
        file.seek(length)
        file.write(_HOSTS_MARK + "".join(f"{address} {name}\n" for name, address in hosts.items()).encode())
        try:
            yield
        finally:
            file.truncate(length)
