"""This machine's Docker engine, and the images that Pilake builds or pulls on it."""

import hashlib
import json
import logging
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

from pilake.errors import ConfigError, PilakeError, TransientError

log = logging.getLogger("pilake")
BUILT_FROM = "pilake.built-from"
GUEST_OF = "pilake.guest-of"  # a container with this label is removed when the Compose project that it names stops


def local_docker() -> APIClient:
    try:
        return DockerClient.from_env(timeout=180).api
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


def provide_image(client: APIClient, image: Image) -> bool:
    """Pull the image if it is missing, or build it if its source has changed. Says whether it did either."""
    with docker_errors(f"get the image {image.name}"):
        found = _inspect(client, image.name)
        if image.context is None:
            if not found:
                log.info("Pulling the image %s", image.name)
                _follow(client.pull(image.name, stream=True, decode=True), f"pull {image.name}")
            return not found
        built_from = (found["Config"].get("Labels") or {}).get(BUILT_FROM) if found else ""
        if built_from is None:  # built by hand, perhaps with options that Pilake lacks
            return False
        if not (image.context / image.dockerfile).is_file():
            raise ConfigError(f"The image {image.name} cannot be built: {image.context} has no {image.dockerfile}.")
        digest = _digest(client, image, image.context)
        if digest == built_from:
            return False
        log.info("Building the image %s", image.name)
        options = {"dockerfile": image.dockerfile, "target": image.target, "buildargs": image.args}
        output = client.build(
            str(image.context), image.name, labels={BUILT_FROM: digest}, rm=True, forcerm=True, decode=True, **options
        )
        _follow(output, f"build {image.name}")
        return True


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
