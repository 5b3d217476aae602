import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from pilake.errors import ConfigError
from pilake.sources.airbyte.install import install


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a wheel where uv finds it, and nothing else."""
    (wheels := tmp_path / "wheels").mkdir()
    (tmp_path / "uv.toml").write_text(f'no-index = true\noffline = true\nfind-links = ["{wheels}"]\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))

    def publish(python=">=3", script="source-tiny"):
        files = {
            "METADATA": f"Metadata-Version: 2.1\nName: airbyte-source-tiny\nVersion: 1.0\nRequires-Python: {python}\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": f"[console_scripts]\n{script} = tiny:main\n",
            "RECORD": "",
        }
        with zipfile.ZipFile(wheels / "airbyte_source_tiny-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr("tiny.py", "import sys\ndef main(): print(sys.prefix)\n")
            for name, text in files.items():
                wheel.writestr(f"airbyte_source_tiny-1.0.dist-info/{name}", text)
        return "airbyte-source-tiny==1.0"

    return publish


def test_runs_at_once_share_one_environment_of_the_connectors_own(project, publish):
    requirement = publish()
    folder = project.workspace.local_dir / "connectors" / "airbyte-source-tiny-1.0"
    (folder / "bin").mkdir(parents=True)
    (folder / "bin" / "source-tiny").write_text("left by an install that was cut short")

    def use(_):
        return subprocess.check_output([install(project.workspace, requirement)], text=True).strip()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(use, range(4))) == {str(folder)}


def test_a_python_that_is_too_new_is_named(project, publish):
    with pytest.raises(ConfigError, match=r"needs Python .*<3\.1.*This is Python 3\.\d+.*uv python install"):
        install(project.workspace, publish(python=">=3.0,<3.1"))


def test_a_package_that_is_no_source_is_refused(project, publish):
    with pytest.raises(ConfigError, match="is not an Airbyte source"):
        install(project.workspace, publish(script="tiny"))


def test_a_version_that_does_not_exist_is_not_retried(project, publish):
    publish()
    with pytest.raises(ConfigError, match="could not be installed"):
        install(project.workspace, "airbyte-source-tiny==2.0")
