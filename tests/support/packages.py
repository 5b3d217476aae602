"""Today's Pilake and the last release, each laid out as its wheel installs it, for PYTHONPATH."""

import atexit
import shutil
import subprocess
import tempfile
import tomllib
from functools import cache
from importlib import metadata
from pathlib import Path

from tests.support.tools import ROOT, missing

RELEASE = "16a61e437dad541cf9bc1f5a8cb28c07cd1c81f2"
_EMPTY_PROVIDER = 'def info():\n    return {"package-name": "pilake", "name": "Pilake", "description": ""}\n'


@cache
def installed():
    """Today's code. It is a copy, so an edit cannot change a running test."""
    return _lay_out(ROOT)


@cache
def released():
    """The code of the last release, from git's history. It runs on today's libraries."""
    archive = shutil.which("git") and subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if not archive or archive.returncode:
        missing(f"the last release, {RELEASE[:7]}, is read from git's history: use a full clone")
    with tempfile.TemporaryDirectory() as checkout:
        subprocess.run(["tar", "-xC", checkout], input=archive.stdout, check=True)
        folder, version = _lay_out(Path(checkout)), _pyproject(Path(checkout))["project"]["version"]
    # The requirements and their pins are today's, so the release's images share the layers that hold the libraries.
    lines = ["Metadata-Version: 2.1", "Name: pilake", f"Version: {version}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in metadata.requires("pilake")]
    (info := folder / f"pilake-{version}.dist-info").mkdir()
    (info / "METADATA").write_text("\n".join(lines))
    shutil.copy(ROOT / "constraints.txt", folder / "pilake/_template")
    # The release was no provider. Airflow takes the first provider of each name, so an empty one hides today's.
    (info / "entry_points.txt").write_text("[apache_airflow_provider]\nprovider_info = empty_provider:info\n")
    (folder / "empty_provider.py").write_text(_EMPTY_PROVIDER)
    return folder


def _pyproject(checkout):
    return tomllib.loads((checkout / "pyproject.toml").read_text())


def _lay_out(checkout):
    folder = Path(tempfile.mkdtemp(prefix="pilake-installed-"))
    atexit.register(shutil.rmtree, folder)
    wheel = _pyproject(checkout)["tool"]["hatch"]["build"]["targets"]["wheel"]
    for source, target in {"src/pilake": "pilake", **wheel["force-include"]}.items():
        (shutil.copytree if (checkout / source).is_dir() else shutil.copy)(checkout / source, folder / target)
    return folder
