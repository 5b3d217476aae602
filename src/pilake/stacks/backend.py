"""What starting and stopping a stack mean, whether Compose or Portainer does the work."""

import logging
import os
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from pilake.errors import ConfigError, TransientError
from pilake.stacks.definition import Stack
from pilake.stacks.engine import Engine

log = logging.getLogger("pilake")
STOP_TIMEOUT = 300


class Backend(ABC):
    """`start` and `stop` can be repeated, from any state."""

    engine: Engine

    @abstractmethod
    def _up(self, stack: Stack, deadline: float, last_lines: dict[str, bytes]) -> None:
        """Start the containers. Fill `last_lines` if a failure can remove them."""

    @abstractmethod
    def _down(self, project: str) -> None: ...

    def start(self, stack: Stack) -> None:
        """Return once every container is healthy. On failure their last lines are logged, and the caller cleans up."""
        deadline = time.monotonic() + stack.timeout
        last_lines: dict[str, bytes] = {}
        try:
            if stack.container:
                self.engine.start_container(stack.container)
            else:
                self._up(stack, deadline, last_lines)
            self.engine.wait_ready(stack, deadline)
        except TransientError as error:
            with suppress(TransientError):
                last_lines.update(self.engine.last_lines(stack))
            for name, lines in list(last_lines.items()):
                log.error("Last lines of %s:\n%s", name, stack.mask(lines.decode(errors="replace"))[-8000:].rstrip())
            hint = "Its containers' last lines are in the log, or shown by --verbose." if last_lines else error.hint
            raise TransientError(stack.mask(f"Stack '{stack.name}' did not start: {error.message}"), hint) from None

    def stop(self, stack: Stack) -> None:
        """Return once nothing of the stack runs. Its volumes stay."""
        if stack.container:
            self.engine.stop_container(stack)
            return
        self.engine.remove_guests(stack.project)
        self._down(stack.project)
        self.engine.remove_leftovers(stack.project)


class Compose(Backend):
    """`folder` must hold no Compose file and no .env, which Compose would read."""

    def __init__(self, engine: Engine, folder: Path) -> None:
        self.engine, self._folder = engine, folder

    def _up(self, stack: Stack, deadline: float, last_lines: dict[str, bytes]) -> None:
        arguments = ["--project-name", stack.project, "--file", "-", "up", "--detach", "--remove-orphans"]
        self._run(arguments, deadline - time.monotonic(), stack.content, stack.variables)

    def _down(self, project: str) -> None:
        self._run(["--project-name", project, "down", "--remove-orphans"], STOP_TIMEOUT, "", {})

    def _run(self, arguments: list[str], timeout: float, content: str, variables: dict[str, str]) -> None:
        env = {name: value for name, value in os.environ.items() if not name.startswith("COMPOSE_")} | variables
        # `docker-compose` is tried last, because it may be the retired version 1.
        for program in (["docker", "compose"], ["docker-compose"]):
            if not shutil.which(program[0]):
                continue
            try:
                done = subprocess.run(
                    [*program, *arguments],
                    input=content.encode(),
                    env=env,
                    cwd=self._folder,
                    timeout=timeout,
                    capture_output=True,
                )
            except subprocess.TimeoutExpired:
                raise TransientError(f"Compose was still working after {timeout:.0f} s.") from None
            if not done.returncode:
                return
            if not subprocess.run([*program, "version"], capture_output=True).returncode:  # it is installed
                last = done.stderr.decode(errors="replace").splitlines()[-3:]
                raise TransientError("Compose says: " + "\n".join(last))
        raise ConfigError("Stacks need Docker Compose, and `docker compose` does not work here.", "Install it.")
