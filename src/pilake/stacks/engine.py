"""A stack's containers, as the Docker API shows them, directly or through Portainer."""

import logging
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from docker.api import APIClient
from docker.errors import APIError, NotFound

from pilake.containers import GUEST_OF, docker_errors
from pilake.errors import ConfigError, TransientError
from pilake.stacks.definition import Stack

log = logging.getLogger("pilake")
PROJECT = "com.docker.compose.project"
SERVICE = "com.docker.compose.service"
LAST_LINES = 30
Container = dict[str, Any]


def name_of(container: Container) -> str:
    return container["Names"][0].lstrip("/")


class Engine:
    def __init__(self, client: APIClient) -> None:
        self.client = client

    def containers(self, stack: Stack) -> list[Container]:
        return self._list(name=f"^/?{stack.container}$") if stack.container else self.labelled(PROJECT, stack.project)

    def labelled(self, label: str, value: str) -> list[Container]:
        return self._list(label=f"{label}={value}")

    def projects(self) -> set[str]:
        return {container["Labels"][PROJECT] for container in self._list(label=PROJECT)}

    def _list(self, **filters: str) -> list[Container]:
        with docker_errors("list containers"):
            return sorted(self.client.containers(all=True, filters=filters), key=name_of)

    def is_running(self, stack: Stack) -> bool:
        """Whether any of its containers runs."""
        return any(container["State"] == "running" for container in self.containers(stack))

    def is_ready(self, stack: Stack) -> bool:
        containers = self.containers(stack)
        return _complete(stack, containers) and all(_state(stack, container) == "ready" for container in containers)

    def wait_ready(self, stack: Stack, deadline: float) -> None:
        """Called once every container has been started."""
        while True:
            containers = self.containers(stack)
            states = {name_of(container): _state(stack, container) for container in containers}
            for container in containers:
                if states[name_of(container)] == "failed":
                    raise TransientError(self._failure(container))
            if not _complete(stack, containers):
                raise TransientError("some of its containers are missing.")
            if not (waiting := [name for name, state in states.items() if state != "ready"]):
                return
            if time.monotonic() > deadline:
                raise TransientError(f"{', '.join(waiting)} was not healthy after {stack.timeout:g} s.")
            time.sleep(0.2)

    def _failure(self, container: Container) -> str:
        with docker_errors("inspect a container"):
            state = self.client.inspect_container(container["Id"])["State"]
        if state["OOMKilled"]:
            return f"{name_of(container)} was killed for going over its memory limit."
        if state["ExitCode"] == 137:  # Docker may report the exit before the kernel's word on the memory reaches it.
            return f"{name_of(container)} was killed (status 137), most likely for going over its memory limit."
        if state["Status"] != "running":
            return f"{name_of(container)} exited with status {state['ExitCode']}."
        probes = (state.get("Health") or {}).get("Log") or [{"Output": ""}]
        return f"{name_of(container)} is unhealthy. {probes[-1]['Output'][-300:]}".strip()

    def last_lines(self, stack: Stack) -> dict[str, bytes]:
        lines = {}
        for container in self.containers(stack):
            with docker_errors("read a container's log"), suppress(NotFound):
                lines[name_of(container)] = self.client.logs(container["Id"], tail=LAST_LINES)
        return lines

    @contextmanager
    def recording(self, stack: Stack, lines: dict[str, bytes]) -> Iterator[None]:
        """Keep each container's last lines in `lines`, for a block in which the containers may be removed."""
        done = threading.Event()
        streams: dict[str, Any] = {}

        def follow(name: str, stream: Any) -> None:
            last: deque[bytes] = deque(maxlen=LAST_LINES)
            with suppress(Exception):  # Closing a stream from another thread breaks it in many ways.
                for line in stream:
                    last.append(line)
                    lines[name] = b"".join(last)

        def watch() -> None:
            while not done.wait(0.1):
                with suppress(TransientError), docker_errors("follow a container's log"):
                    for container in self.containers(stack):
                        if container["State"] != "created" and container["Id"] not in streams:
                            stream = self.client.logs(container["Id"], stream=True, follow=True, tail=LAST_LINES)
                            streams[container["Id"]] = stream
                            threading.Thread(target=follow, args=(name_of(container), stream), daemon=True).start()

        def watch_then_close() -> None:
            watch()
            for stream in streams.values():
                with suppress(Exception):
                    stream.close()

        threading.Thread(target=watch_then_close, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def provide_network(self, name: str) -> None:
        with docker_errors(f"make the network {name}"):
            if not any(network["Name"] == name for network in self.client.networks(names=[name])):
                self.client.create_network(name, check_duplicate=True)

    def take_off_network(self, stack: Stack, network: str) -> None:
        """Disconnect the stack's stopped containers from a network."""
        for container in self.containers(stack):
            if container["State"] != "running" and network in container["NetworkSettings"]["Networks"]:
                with docker_errors(f"disconnect {name_of(container)} from {network}"):
                    self.client.disconnect_container_from_network(container["Id"], network, force=True)

    def start_container(self, name: str) -> None:
        with docker_errors(f"start {name}"):
            try:
                self.client.start(name)
            except NotFound:
                raise ConfigError(
                    f"This machine has no container {name}.",
                    "Install Airbyte here with `abctl local install`, or name a worker that has it with `worker:`.",
                ) from None

    def stop_container(self, stack: Stack) -> None:
        """Stop the stack's containers, and remove none."""
        for container in self.containers(stack):
            with docker_errors(f"stop {name_of(container)}"):
                self.client.stop(container["Id"], timeout=60)

    def remove_guests(self, project: str) -> None:
        self._remove(self.labelled(GUEST_OF, project), gently=False)

    def remove_leftovers(self, project: str) -> None:
        """Remove a project's containers without Compose. Volumes stay."""
        if containers := self.labelled(PROJECT, project):
            self._remove(containers, gently=True)
            if left := self.labelled(PROJECT, project):
                raise TransientError(f"Docker could not remove {name_of(left[0])}.")

    def _remove(self, containers: list[Container], *, gently: bool) -> None:
        for container in containers:
            with docker_errors(f"remove {name_of(container)}"):
                try:
                    if gently:
                        self.client.stop(container["Id"])
                    self.client.remove_container(container["Id"], force=True)
                except APIError as error:
                    if error.status_code not in (404, 409):  # These mean that it is gone, or being removed.
                        raise

    def memory_used(self, stack: Stack) -> int:
        def used(container: Container) -> int:
            with docker_errors("read a container's memory"), suppress(NotFound):
                memory = self.client.stats(container["Id"], stream=False).get("memory_stats", {})
                cache = memory.get("stats", {})
                return memory.get("usage", 0) - cache.get("total_inactive_file", cache.get("inactive_file", 0))
            return 0

        with ThreadPoolExecutor(8) as pool:  # Docker takes a second or two over each
            return sum(pool.map(used, [item for item in self.containers(stack) if item["State"] == "running"]))


def _complete(stack: Stack, containers: list[Container]) -> bool:
    counts = Counter(container["Labels"].get(SERVICE) for container in containers)
    return bool(containers) and all(counts[service] >= count for service, count in stack.replicas.items())


def _state(stack: Stack, container: Container) -> str:
    status = container["Status"]
    is_job = container["Labels"].get(SERVICE) in stack.jobs
    if container["State"] == "running" and "(unhealthy)" not in status:
        return "starting" if is_job or "(health: starting)" in status else "ready"
    if (is_job or stack.external) and re.match(r"Exited \(0\)", status):
        return "ready"
    return "starting" if container["State"] == "created" else "failed"
