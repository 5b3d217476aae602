"""PyPI connectors, each in an environment of its own, because their pins clash with Airflow's and each other's."""

import importlib.metadata
import logging
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from packaging.specifiers import SpecifierSet

from pilake.errors import ConfigError, TransientError
from pilake.workspace import Workspace

log = logging.getLogger("pilake")
_BIN = "Scripts" if os.name == "nt" else "bin"
_MARKER = "pilake-command"  # written last, so an install that was cut short is started again


def install(workspace: Workspace, requirement: str) -> Path:
    """The connector's program, installed on first use."""
    home = workspace.root / (workspace.settings.connectors_dir or workspace.local_dir / "connectors")
    folder = home / requirement.lower().replace("==", "-")
    if program := _installed(folder):
        return program
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        return _installed(folder) or _build(folder, requirement)


def _installed(folder: Path) -> Path | None:
    # The interpreter is a link, which dangles once the system's Python is replaced.
    if (folder / _MARKER).exists() and any(path.exists() for path in (folder / _BIN).glob("python*")):
        return folder / _BIN / (folder / _MARKER).read_text()
    return None


def _build(folder: Path, requirement: str) -> Path:
    log.info("Installing %s in %s", requirement, folder)
    shutil.rmtree(folder, ignore_errors=True)
    new_environment = ["venv", "--clear", "--no-project", "--relocatable", str(folder), "--python"]
    add = ["pip", "install", "--python", str(folder), requirement]
    _uv(requirement, *new_environment, sys.executable)
    # uv ignores a package's upper bound on Python, so read that before the dependencies are built for the wrong one.
    _uv(requirement, *add, "--no-deps")
    [package] = map(importlib.metadata.Distribution.at, folder.glob("[lL]ib/**/site-packages/*.dist-info"))
    programs = sorted(entry.name for entry in package.entry_points if entry.group == "console_scripts")
    program = next((name for name in programs if name.startswith("source-")), None)
    if not program:
        raise ConfigError(
            f"{requirement} is not an Airbyte source: it installs no `source-...` command.",
            "Airbyte's Python sources are named airbyte-source-NAME. The others come as images: use `image`.",
        )
    pythons = package.metadata["Requires-Python"] or ""
    if not SpecifierSet(pythons).contains(platform.python_version(), prereleases=True):
        _uv(requirement, *new_environment, _other_python(requirement, pythons))
    _uv(requirement, *add)
    (folder / f"{_MARKER}.new").write_text(program)
    (folder / f"{_MARKER}.new").replace(folder / _MARKER)
    return folder / _BIN / program


def _other_python(requirement: str, pythons: str) -> str:
    found = _run_uv("python", "find", "--system", "--no-project", pythons)
    if found.returncode:
        raise ConfigError(
            f"{requirement} needs Python {pythons}. This is Python {platform.python_version()}, "
            "and no other on this machine fits.",
            f"Install one beside it (`uv python install '{pythons}'`), or run the connector's `image`.",
        )
    return found.stdout.strip()


def _uv(requirement: str, *arguments: str) -> None:
    done = _run_uv("--quiet", *arguments)
    if done.returncode:
        reason = re.sub(r"//[^/@\s]+@", "//***@", " ".join(done.stderr.split()))[-1500:]
        message = f"{requirement} could not be installed: {reason}"
        if re.search(r"Failed to (fetch|download)|error sending request|timed out|No space left", reason):
            raise TransientError(message, "Check this machine's network and disk.")
        raise ConfigError(message, "Check the name and version in `connector`, or use the connector's `image`.")


def _run_uv(*arguments: str) -> subprocess.CompletedProcess[str]:
    env = {"UV_NATIVE_TLS": "1", "UV_SYSTEM_CERTS": "1", **os.environ, "UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
    command = [sys.executable, "-m", "uv", *arguments]
    return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8")
