"""The stacks of this machine: where they are, and starting and stopping them, whoever holds them."""

import hashlib
import logging
import re
import time
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from pilake.containers import docker_errors, local_docker, provide_image
from pilake.errors import ConfigError, TransientError
from pilake.settings import Settings
from pilake.stacks.backend import Backend, Compose
from pilake.stacks.definition import AIRBYTE_CONTAINER, Stack, load_stack, stack_file, state_folder
from pilake.stacks.engine import SERVICE, Container, Engine
from pilake.stacks.portainer import Portainer
from pilake.workspace import Workspace

log = logging.getLogger("pilake")


class Machine:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.folder = state_folder(workspace)
        self._stacks: dict[str, Stack] = {}
        # Outside a worker each workspace has stacks of its own, since it cannot see another one's leases.
        own = f"pilake-{hashlib.sha256(bytes(self.folder)).hexdigest()[:8]}"
        self.prefix = workspace.settings.stack_prefix or ("pilake-stack" if workspace.settings.worker else own)
        self.network = workspace.settings.network or self.prefix
        self.on_network = bool(workspace.settings.network)

    @cached_property
    def engine(self) -> Engine:
        return Engine(local_docker())

    def backend(self) -> Backend:
        if self.workspace.settings.portainer_url:
            return Portainer.of_worker(self.workspace, self.folder)
        return Compose(self.engine, self.folder)

    @cached_property
    def budget(self) -> int:
        if budget := self.workspace.settings.stack_memory:
            return budget
        with docker_errors("tell its memory"):
            return self.engine.client.info()["MemTotal"] * 3 // 4

    def stack(self, name: str) -> Stack:
        if name not in self._stacks:
            self._stacks[name] = self._load(name)
        return self._stacks[name]

    def define(self, stack: Stack) -> None:
        """Add a stack that has no folder, for this process."""
        self._stacks[stack.name] = stack

    def _load(self, name: str) -> Stack:
        given = {"PILAKE_NETWORK": self.network}
        if "://" not in (lake := self.workspace.lake_url):
            given["PILAKE_LAKE_FOLDER"] = lake
        return load_stack(self.workspace, name, f"{self.prefix}-{name}", given)

    def outline(self, name: str) -> Stack:
        """Enough to find a stack's containers, even if its file is broken or gone."""
        if name == "airbyte" and not stack_file(self.workspace, name):
            return Stack(name=name, container=AIRBYTE_CONTAINER, memory=0)
        return Stack(name=name, project=f"{self.prefix}-{name}", memory=0)

    def present(self) -> list[str]:
        """The Compose stacks that have containers."""
        start = f"{self.prefix}-"
        return sorted(project.removeprefix(start) for project in self.engine.projects() if project.startswith(start))

    def is_up(self, name: str) -> bool:
        """Whether the stack is running here and healthy. False where there is no Docker."""
        try:
            return self.engine.is_ready(self.stack(name))
        except TransientError:
            return False

    def start(self, stack: Stack) -> None:
        for image in stack.images:
            provide_image(self.workspace, image)
        if lake := stack.variables.get(Settings.lake_folder.name):
            Path(lake).mkdir(parents=True, exist_ok=True)  # Otherwise Docker would make it, owned by root.
        # Older engines let two networks have one name if they are made at the same moment.
        with FileLock(self.folder / "network.lock"):
            self.engine.provide_network(self.network)
        if stack.container:
            # A scraper that was killed leaves Airbyte on this network, and kind does not start with two addresses.
            self.engine.take_off_network(stack, self.network)
        self.backend().start(stack)

    def await_recovery(self, stack: Stack) -> None:
        try:
            self.engine.wait_ready(stack, time.monotonic() + stack.timeout)
        except TransientError as error:
            raise TransientError(
                stack.mask(f"Stack '{stack.name}' is broken: {error.message}"),
                "Another task is using it, so it is started again once that task has ended.",
            ) from None

    def stop(self, name: str) -> None:
        stack = self.outline(name)
        try:
            self.backend().stop(stack)
        except (TransientError, ConfigError) as error:
            log.warning("%s Stack '%s' is stopped through Docker instead.", error.message, name)
            if stack.container:
                self.engine.stop_container(stack)
            else:
                self.engine.remove_guests(stack.project)
                self.engine.remove_leftovers(stack.project)

    def container(self, name: str, service: str) -> Container:
        for container in self.engine.containers(self.outline(name)):
            if container["Labels"].get(SERVICE) == service and container["State"] == "running":
                return container
        raise TransientError(f"Stack '{name}' has no running service '{service}'.")

    def address(self, name: str, service: str, port: int) -> str:
        """HOST:PORT at which this process reaches a service."""
        networks = self.container(name, service)["NetworkSettings"]["Networks"]
        if self.on_network and self.network in networks:
            return f"{networks[self.network]['IPAddress']}:{port}"
        return self.published(name, service, port)

    def published(self, name: str, service: str, port: int) -> str:
        """HOST:PORT at which a person at this machine reaches a service."""
        for item in self.container(name, service)["Ports"]:
            if item["PrivatePort"] == port and item.get("PublicPort") and ":" not in item["IP"]:
                return f"{item['IP'].replace('0.0.0.0', '127.0.0.1')}:{item['PublicPort']}"
        raise ConfigError(
            f"Service '{service}' of stack '{name}' does not publish port {port}.",
            f'Add "127.0.0.1::{port}" to its ports.',
        )

    def describe(self, stack: Stack) -> dict[str, str]:
        """The lines of the stack's `show`, with each {service:port} as an address."""
        return {
            label: re.sub(r"\{([\w.-]+):(\d+)\}", lambda m: self.published(stack.name, m[1], int(m[2])), text)
            for label, text in stack.show.items()
        }
