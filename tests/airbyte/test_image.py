import subprocess

import pytest

from pilake.errors import ConfigError, TransientError
from tests.support.docker import Network
from tests.support.docker_images import build
from tests.support.tools import wait_for

pytestmark = pytest.mark.docker

IMAGE = "pilake-test/source-echo:1"
DOCKERFILE = """\
FROM debian:bookworm-slim
COPY source.sh /source.sh
USER nobody
ENTRYPOINT ["sh", "/source.sh"]
"""
# Its one record holds the config and the state that it was given.
SOURCE = r"""
if [ "$1" = discover ]; then
  echo '{"type":"CATALOG","catalog":{"streams":[{"name":"echo","json_schema":{},"source_defined_cursor":true,
    "supported_sync_modes":["incremental"]}]}}' | tr -d '\n'
  exit
fi
grep -q sleep "$3" && exec sleep 600
grep -q crash "$3" && echo "out of luck" >&2 && exit 3
state=$(cat "${7:-/dev/null}")
echo "{\"type\":\"RECORD\",\"record\":{\"stream\":\"echo\",\"data\":{\"config\":$(cat "$3"),\"state\":${state:-null}}}}"
echo '{"type":"STATE","state":{"data":{"page":2}}}'
"""


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    context = tmp_path_factory.mktemp("image")
    (context / "Dockerfile").write_text(DOCKERFILE)
    (context / "source.sh").write_text(SOURCE)
    image = build(IMAGE, context, store="airbyte")
    with Network() as network:
        yield network.host("pc", [image])


@pytest.fixture
def declare(project, engine, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine.env["DOCKER_HOST"])
    project.settings({"AIRFLOW_CONN_SHOP": "generic://user:hunter22@db"})

    def declare(config, **keys):
        table = {"source": "airbyte", "image": IMAGE, "stream": "echo", "mode": "incremental", "connection": "shop"}
        project.pipeline("p", {"bronze": {"echo": table | {"config": config, **keys}}})

    return declare


def test_an_image_gets_its_config_and_state_and_is_removed(project, engine, declare):
    declare({"user": "${login}"})
    project.run("p")
    project.run("p")
    assert project.rows("SELECT config, state FROM bronze.echo ORDER BY _load_id") == [
        ('{"user":"user"}', None),
        ('{"user":"user"}', '{"page":2}'),
    ]
    assert engine.containers() == []


def test_failures_are_explained(project, engine, declare):
    declare({"crash": True})
    with pytest.raises(TransientError, match=r"status 3\. out of luck"):
        project.run("p")
    declare({}, network="absent")
    with pytest.raises(ConfigError, match="network absent not found"):
        project.run("p")
    assert engine.containers() == []


def test_a_container_mounts_nothing_shows_no_secret_and_ends_with_a_killed_run(project, engine, declare):
    declare({"sleep": True, "password": "${password}"})

    def reading():
        return [found for found in engine.containers("status=running") if "read" in found["Args"]]

    with subprocess.Popen(project.command("run", "p"), cwd=project.root) as run:
        [container] = wait_for(reading, "the container")
        run.kill()
    assert container["Mounts"] == []
    assert "hunter22" not in str(container)
    wait_for(lambda: not engine.containers(), "the container to be removed")
