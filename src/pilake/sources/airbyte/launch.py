"""Starting a connector as a program or as a container, and making sure that it ends."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pilake import containers
from pilake.errors import ConfigError
from pilake.workspace import Workspace

Process = subprocess.Popen[bytes]
Files = dict[str, str]  # JSON, by the option that names each one: config, catalog, state

# A connector is somebody else's code, and a worker's environment holds every credential of the lake.
_INHERITED = re.compile(
    r"PATH|HOME|USER|LANG|LC_\w+|TZ|JAVA_HOME|SYSTEMROOT|(HTTPS?|NO|ALL)_PROXY|SSL_CERT_\w+|\w+_CA_BUNDLE",
    re.IGNORECASE,
)
_QUIET = {"DO_NOT_TRACK": "1", "AWS_EC2_METADATA_DISABLED": "true", "PYTHONUTF8": "1"}


@dataclass(frozen=True)
class Program:
    command: list[str]
    cwd: Path
    scratch: Path
    options: tuple[str, ...] = ()  # They follow the action.
    env: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def start(self, action: str, files: Files) -> Iterator[Process]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:  # Only its owner can read the secrets in it.
            command = [*self.command, action, *self.options]
            for name, content in files.items():
                path = Path(folder, f"{name}.json")
                path.write_text(content)
                command += [f"--{name}", str(path)]
            env = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
            env |= _QUIET | self.env
            # Programs that were installed beside Pilake, such as source-nfe, are found without activating anything.
            env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), sysconfig.get_path("scripts")])
            try:
                process = _spawn(command, subprocess.DEVNULL, self.cwd, env | {"TMPDIR": folder})
            except OSError as error:
                raise ConfigError(
                    f"The connector {self.command[0]} cannot be started: {error.strerror}.",
                    "`command` is a list: a program on the PATH or in the workspace, then its arguments.",
                ) from None
            try:
                with _finally_run('kill -s KILL -- "-$1"; rm -rf -- "$2"', str(process.pid), folder):
                    yield process
            finally:
                process.kill()
                process.wait()


@dataclass(frozen=True)
class Image:
    image: str
    network: str | None
    workspace: Workspace

    @contextmanager
    def start(self, action: str, files: Files) -> Iterator[Process]:
        """A process of its own holds the container, so that it can remove it even if this one is killed."""
        containers.provide_image(self.workspace, containers.Image(name=self.image))
        request = {"image": self.image, "network": self.network, "action": action, "files": files, "env": _QUIET}
        process = _spawn([sys.executable, "-P", "-m", "pilake.sources.airbyte.container"], subprocess.PIPE)
        assert process.stdin
        try:
            with process.stdin as lifeline:
                lifeline.write(json.dumps(request).encode() + b"\n")
                lifeline.flush()
                yield process
        finally:
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)


def _spawn(command: list[str], stdin: int, cwd: Path | None = None, env: dict[str, str] | None = None) -> Process:
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, bufsize=1 << 16, stdin=stdin, stdout=pipe, stderr=pipe, cwd=cwd, env=env, start_new_session=True
    )


@contextmanager
def _finally_run(script: str, *arguments: str) -> Iterator[None]:
    """Run a shell script when the block ends, even by SIGKILL: the shell waits for our end of a pipe to close."""
    if os.name != "posix":
        yield
        return
    command = ["/bin/sh", "-c", f"read _; {script}", "pilake-cleanup", *arguments]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as shell:
        try:
            yield
        finally:
            shell.communicate(b"\n")
