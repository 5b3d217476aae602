"""Debian's packages of any release and processor, unpacked under CACHE. Nothing is installed on this machine."""

import hashlib
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

from tests.support.tools import CACHE, missing

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def unpacked(*packages, release="trixie", architecture=None, dependencies=False):
    """A folder that holds these packages' files as they would lie under /. Their scripts are not run."""
    if not shutil.which("apt-get") or not Path(KEYRING).exists():
        missing(f"{packages[0]} is fetched from Debian {release}, which needs apt and debian-archive-keyring")
    architecture = architecture or _run("dpkg", "--print-architecture").strip()
    digest = hashlib.sha256(repr((packages, dependencies)).encode()).hexdigest()[:8]
    root = CACHE / "debian" / f"{release}-{architecture}-{packages[0]}-{digest}"
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{root}.lock"):
        if not root.exists():
            with tempfile.TemporaryDirectory(dir=root.parent) as name:
                folder = Path(name)
                for package in _download(folder, packages, release, architecture, dependencies):
                    _run("dpkg-deb", "--extract", package, folder / "root")
                (folder / "root").rename(root)
    return root


def _download(folder, packages, release, architecture, dependencies):
    """apt gets a state of its own, in which nothing is installed."""
    for name in ("lists/partial", "archives/partial", "none"):
        (folder / name).mkdir(parents=True)
    (folder / "status").touch()
    (folder / "sources.list").write_text(f"deb [signed-by={KEYRING}] {_mirror()} {release} main\n")
    options = {
        "Dir::State::lists": folder / "lists",
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder,
        "Dir::Etc::sourcelist": folder / "sources.list",
        "Dir::Etc::sourceparts": folder / "none",
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Sandbox::User": "root",
        "Acquire::Languages": "none",
        "Debug::NoLocking": "true",
    }
    apt = ["apt-get", "-qq", *(f"--option={name}={value}" for name, value in options.items())]
    _run(*apt, "update", "--error-on=any")
    fetch = ("install", "--yes", "--download-only", "--no-install-recommends") if dependencies else ("download",)
    _run(*apt, *fetch, *packages, cwd=folder / "archives")
    return sorted((folder / "archives").glob("*.deb"))


def _mirror():
    """Where this machine gets its own release of Debian."""
    release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    filters = (f"Release: {release}", "Component: main")
    found = _run("apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)", *filters).split()
    return found[0] if found else missing(f"apt has no source for Debian {release}")


def _run(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    if done.returncode:
        missing(f"Debian's packages could not be had: {command[0]} said {done.stderr[-2000:]}")
    return done.stdout
