"""Runs a scraper's image, behind a gate that logs its MongoDB connections in (see stacks/ingestion/gate.py)."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from docker.api import APIClient
from docker.errors import APIError, DockerException

from pilake.connections import Connection
from pilake.containers import GUEST_OF, Image, docker_errors, local_docker, provide_image
from pilake.errors import PilakeError, TransientError
from pilake.pipeline.base import with_fields
from pilake.pipeline.sources.scraper import VARIABLES, ScraperSource
from pilake.workspace import Workspace

log = logging.getLogger("pilake")
SCRAPER_OF = "pilake.scraper-of"
LONGEST_LINE = 8192


def scraper_image(spec: ScraperSource, workspace: Workspace) -> Image:
    if spec.image:
        return Image(name=spec.image)
    folder = str(spec.build).replace("\\", "/")
    name = "-".join(["pilake", *re.findall("[a-z0-9]+", folder.lower())])
    return Image(name=name[:128].rstrip("-"), context=workspace.root / folder)


class Scraper:
    """`staging` is the stack's MongoDB. Its extra names the stack's project, network, image and address there."""

    def __init__(self, spec: ScraperSource, workspace: Workspace, name: str, staging: Connection) -> None:
        self._spec, self._workspace, self._name, self._stack = spec, workspace, name, staging.extra
        self._labels = {GUEST_OF: self._stack["project"], SCRAPER_OF: f"{self._stack['project']}/{name}"}
        self.docker = local_docker()

    def remove(self) -> None:
        """Remove this table's scraper and gate, including those that a killed task left running."""
        with docker_errors(f"remove the scraper of {self._name}"):
            for container in self.docker.containers(
                all=True, filters={"label": f"{SCRAPER_OF}={self._labels[SCRAPER_OF]}"}
            ):
                try:
                    self.docker.remove_container(container["Id"], force=True, v=True)
                except APIError as error:
                    if error.status_code not in (404, 409):  # These mean that it is gone, or being removed.
                        raise

    def run(self, login: Connection, collection: str) -> None:
        """Return once the scraper has exited with 0. It can reach only the database of `login`."""
        image = scraper_image(self._spec, self._workspace)
        env, hidden = self._variables()
        env |= dict(zip(VARIABLES, ("mongodb", "27017", login.schema, collection), strict=True))
        provide_image(self._workspace, image)
        with self._removing(), docker_errors(f"run the scraper {image.name}"):
            gate = self._open_gate(login)
            limits = {"mem_limit": self._spec.memory, "memswap_limit": self._spec.memory, "shm_size": self._spec.memory}
            scraper = self._start(image.name, self._spec.command, env, network_mode=f"container:{gate}", **limits)
            for line in _lines(self.docker, scraper):
                if not self._spec.personal:  # A line may quote a document, and erasure does not reach a log.
                    log.info("%s: %s", self._name, line.replace(hidden, "***") if hidden else line)
            status = self.docker.wait(scraper, timeout=None)["StatusCode"]
            out_of_memory = self.docker.inspect_container(scraper)["State"]["OOMKilled"]
        if status and out_of_memory:
            raise PilakeError(f"The scraper of {self._name} went over its {self._spec.memory}.", "Raise its `memory`.")
        if status:
            raise TransientError(
                f"The scraper of {self._name} exited with status {status}.",
                "Its output is not kept, since the table declares `personal`."
                if self._spec.personal
                else "Its output is in the log, or shown by --verbose.",
            )

    @contextmanager
    def _removing(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(TransientError):
                self.remove()
            raise
        self.remove()

    def _variables(self) -> tuple[dict[str, str], str]:
        """The table's `env`, and the password that it may hold."""
        found = self._workspace.connection(self._spec.connection) if self._spec.connection else None

        def text(value: object) -> str:
            return with_fields(str(value).lower() if isinstance(value, bool) else str(value), found)

        return {name: text(value) for name, value in self._spec.env.items()}, found.password if found else ""

    def _open_gate(self, login: Connection) -> str:
        env = {
            "HOST": self._stack["address"],
            "DATABASE": login.schema,
            "USER": login.login,
            "PASSWORD": login.password,
        }
        gate = self._start(
            self._stack["image"],
            ["python", "/opt/pilake/gate.py"],
            {f"GATE_{name}": value for name, value in env.items()},
            network_mode=self._stack["network"],
            extra_hosts={"mongodb": "127.0.0.1"},  # Drivers reconnect to the name that the replica set gives.
            mem_limit="128m",
        )
        if "ready" not in _lines(self.docker, gate):
            raise TransientError("The gate to staging did not start.", "Run `pilake stack build ingestion`.")
        return gate

    def _start(self, image: str, command: Any, env: dict[str, str], **options: Any) -> str:
        logs = {"type": "json-file", "config": {"max-size": "20m", "max-file": "2"}}
        config = self.docker.create_host_config(init=True, log_config=logs, **options)
        container = self.docker.create_container(
            image, command, environment=env, labels=self._labels, host_config=config
        )
        self.docker.start(container["Id"])
        return container["Id"]


def _lines(client: APIClient, container: str) -> Iterator[str]:
    stream, rest = client.logs(container, stream=True, follow=True), b""
    try:
        for chunk in stream:
            *lines, rest = (rest + chunk).split(b"\n")
            rest = rest[:LONGEST_LINE]
            yield from (line[:LONGEST_LINE].decode(errors="replace").rstrip() for line in lines)
        if rest:
            yield rest.decode(errors="replace")
    finally:
        with suppress(OSError, AttributeError, DockerException):
            stream.close()
