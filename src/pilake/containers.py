"""This machine's Docker engine, and the images that Pilake builds or pulls on it."""

import hashlib
import json
import logging
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import requests
from docker.api import APIClient
from docker.client import DockerClient
from docker.errors import APIError, DockerException, NotFound

from pilake.connections import Connection
from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.workspace import Workspace

log = logging.getLogger("pilake")
BUILT_FROM = "pilake.built-from"
GUEST_OF = "pilake.guest-of"  # A container with this label is removed when the Compose project that it names stops.
REGISTRY_CONNECTION = "docker_default"
TIMEOUT = 180
_NEEDS_LOGIN = re.compile("unauthorized|denied|no basic auth credentials", re.IGNORECASE)


def local_docker() -> APIClient:
    try:
        return DockerClient.from_env(timeout=TIMEOUT).api
    except DockerException as error:
        raise TransientError(
            f"Docker does not answer: {error}.", "Start Docker, and check that this user may use it (`docker ps`)."
        ) from None


@contextmanager
def docker_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise TransientError(f"Docker could not {doing}: {error.explanation or error}.") from None
    except (DockerException, requests.RequestException) as error:
        raise TransientError(f"Docker could not {doing}: {error}.", "Check that it is running.") from None


@dataclass(frozen=True, kw_only=True)
class Image:
    """An image's name and, if Pilake is to build it, its source."""

    name: str
    context: Path | None = None
    dockerfile: str = "Dockerfile"
    target: str | None = None
    args: dict[str, str] = field(default_factory=dict)


def provide_image(workspace: Workspace, image: Image) -> bool:
    """Pull the image if it is missing, or build it if its source has changed. Says whether it did either."""
    with local_docker() as client, docker_errors(f"get the image {image.name}"):
        found = _inspect(client, image.name)
        if image.context is None:
            if not found:
                _pull(workspace, image)
            return not found
        built_from = (found["Config"].get("Labels") or {}).get(BUILT_FROM) if found else ""
        if built_from is None:  # Somebody built it by hand, perhaps with options that Pilake lacks.
            return False
        if not (image.context / image.dockerfile).is_file():
            raise ConfigError(f"The image {image.name} cannot be built: {image.context} has no {image.dockerfile}.")
        digest = _digest(client, image, image.context)
        if digest != built_from:
            _build(workspace, image, digest)
        return digest != built_from


def _pull(workspace: Workspace, image: Image) -> None:
    log.info("Pulling the image %s", image.name)
    with _logged_in(workspace) as client:
        try:
            _follow(client.pull(image.name, stream=True, decode=True), f"pull {image.name}")
        except APIError as error:
            # Docker passes on a registry's wish for a login as an error of its own, with the status 500.
            if not (error.is_client_error() or _NEEDS_LOGIN.search(str(error.explanation))):
                raise
            raise ConfigError(
                f"Docker could not pull {image.name}: {error.explanation}.",
                f"Check its name. For a private registry, put its login in the connection {REGISTRY_CONNECTION}.",
            ) from None


def _build(workspace: Workspace, image: Image, digest: str) -> None:
    log.info("Building the image %s", image.name)
    options = {"dockerfile": image.dockerfile, "target": image.target, "buildargs": image.args}
    with _logged_in(workspace) as client:
        output = client.build(
            str(image.context), image.name, labels={BUILT_FROM: digest}, rm=True, forcerm=True, decode=True, **options
        )
        _follow(output, f"build {image.name}")


@contextmanager
def _logged_in(workspace: Workspace) -> Iterator[APIClient]:
    """A client with the login of the Docker connection, if there is one. Docker sends it only to that registry.

    The image may need nothing from that registry, so a failed login is an error only if the block fails too.
    """
    registry, client, failure = workspace.find_connection(REGISTRY_CONNECTION), None, None
    if registry:
        try:
            client = _log_in(workspace, registry)
        except PilakeError as error:
            log.warning("%s Going on without it.", error.message)
            failure = error
    try:
        with client or local_docker() as usable:
            yield usable
    except PilakeError as error:
        if failure is None:
            raise
        raise type(failure)(f"{error.message} {failure.message}", failure.hint) from None


def _log_in(workspace: Workspace, registry: Connection) -> APIClient:
    where = f"The login of connection '{registry.id}'"
    if not (registry.host and registry.login and registry.password):
        raise ConfigError(f"{where} is incomplete.", "Give it the registry's host, a user name and a password.")
    try:
        return (workspace.registry_login or _plain_login)(registry)
    except APIError as error:
        if _NEEDS_LOGIN.search(str(error.explanation)):
            raise ConfigError(f"{where} was refused by {registry.host}.", "Check its user name and password.") from None
        raise TransientError(f"{where} failed: {error.explanation}.", "Check that the registry is up.") from None


def _plain_login(registry: Connection) -> APIClient:
    """Does outside Airflow what the Docker provider's hook does. The login is kept in memory only."""
    client = local_docker()
    address = f"{registry.host}:{registry.port}" if registry.port else registry.host
    client.login(registry.login, registry.password, registry=address, reauth=True)
    return client


def _inspect(client: APIClient, name: str) -> dict[str, Any] | None:
    try:
        return client.inspect_image(name)
    except NotFound:
        return None


def _digest(client: APIClient, image: Image, context: Path) -> str:
    base = _inspect(client, image.args["BASE"]) if image.args.get("BASE") else None
    digest = hashlib.sha256(json.dumps([image.dockerfile, image.target, image.args, base and base["Id"]]).encode())
    for path in sorted(context.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            with path.open("rb") as file:
                digest.update(path.relative_to(context).as_posix().encode())
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _follow(messages: Iterator[dict[str, Any]], doing: str) -> None:
    last: deque[str] = deque(maxlen=30)
    for message in messages:
        if "error" in message:
            log.error("Docker's last lines:\n%s", "".join(last))
            raise PilakeError(f"Docker could not {doing}: {message['error'].strip()}.")
        last.append(message.get("stream", ""))
