"""Calls to the `docker` command."""

import os
import re
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from pilake.errors import ConfigError, PilakeError


def docker(*arguments: str | Path, show: bool = False, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
    """What the command printed. With `show`, it prints to the terminal instead."""
    command = ["docker", *map(str, arguments)]
    # An attestation gives even an unchanged image a new id, for which an older Compose would restart its containers.
    variables = {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1", **os.environ, **(env or {})}
    try:
        done = subprocess.run(command, input=stdin, capture_output=not show, env=variables)
    except FileNotFoundError:
        raise ConfigError("Docker is not installed.", "Install Docker Engine with its Compose plugin.") from None
    if done.returncode:
        said = "Its output is above." if show else done.stderr.decode(errors="replace").strip()[-1500:]
        raise PilakeError(f"`docker {arguments[0]}` failed with status {done.returncode}. {said}")
    return "" if show else done.stdout.decode(errors="replace").strip()


def require_engine() -> None:
    try:
        docker("version")
        docker("compose", "version")
    except ConfigError:
        raise
    except PilakeError as error:
        raise ConfigError(
            f"Docker with Compose does not answer. {error.message}",
            "Start Docker and install its Compose plugin. On Linux, join the group `docker` and log in again.",
        ) from None


@cache
def knows_start_interval() -> bool:
    """Whether both the engine and Compose take a health check's `start_interval`."""
    engine, compose = docker("version", "--format={{.Server.APIVersion}}"), docker("compose", "version", "--short")
    is_old = [0] <= _numbers(compose) < [2, 24]  # A distribution's own build may call its version "dev".
    return _numbers(engine) >= [1, 44] and not is_old


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def env_file(values: Mapping[str, str]) -> str:
    """Settings in the form from which Compose reads each value back unchanged."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "$": "$$", "\n": "\\n", "\r": "\\r"})
    return "".join(f'{name}="{value.translate(escapes)}"\n' for name, value in values.items())
