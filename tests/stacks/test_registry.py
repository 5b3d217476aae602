"""Images from a real registry that wants a login."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from pilake.containers import Image, provide_image
from pilake.errors import ConfigError, TransientError
from tests.support.docker import run
from tests.support.tools import ROOT, listening, missing, running

pytestmark = pytest.mark.docker

REGISTRY = "127.0.0.1:5000"  # This is the test host's own loopback, where Docker accepts a registry with no TLS.
PASSWORD, PASSWORD_HASH = "a-secret-for-tests", "$2b$04$8IBxRBdeABE474BNFW4Ib.nxtUnCNQ0oG7i7DVSkfLQGjT3muf2lG"
CONNECTOR, SCRAPER = f"{REGISTRY}/connector:1", f"{REGISTRY}/scraper:1"
STREAM = {"name": "echo", "json_schema": {}, "supported_sync_modes": ["full_refresh"]}
CATALOG = {"type": "CATALOG", "catalog": {"streams": [STREAM]}}
RECORD = {"type": "RECORD", "record": {"stream": "echo", "data": {"n": 1}}}
SOURCE = f"if [ $1 = discover ]; then echo '{json.dumps(CATALOG)}'; else echo '{json.dumps(RECORD)}'; fi"


def shell_archive(folder):
    """The files of an image that holds only a shell and the connector, and so is pushed and pulled at once."""
    for path in ["/bin/sh", *re.findall(r"/\S+", run(["ldd", "/bin/sh"]).stdout)]:
        (folder / "root" / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / "root" / path[1:])
    (folder / "root/source.sh").write_text(SOURCE)
    return shutil.make_archive(folder / "image", "tar", folder / "root")


@pytest.fixture(scope="module")
def registry(pc, tmp_path_factory):
    if not shutil.which("docker-registry"):
        missing("a registry is not installed (apt-get install docker-registry)")
    folder = tmp_path_factory.mktemp("registry")
    (folder / "htpasswd").write_text(f"ana:{PASSWORD_HASH}\n")
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": REGISTRY},
        "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}},
    }
    (folder / "config.yml").write_text(yaml.safe_dump(config))

    def ready():
        with pc.inside():
            return listening(5000)

    with running([*pc.enter, "docker-registry", "serve", folder / "config.yml"], folder / "log", ready):
        own = {"DOCKER_CONFIG": str(folder / "client")}  # Pilake must not find this login.
        pc.docker("login", "--username=ana", "--password-stdin", REGISTRY, input=PASSWORD, env=own)
        archive = shell_archive(folder)
        pc.docker("import", '--change=ENTRYPOINT ["/bin/sh", "/source.sh"]', archive, CONNECTOR)
        pc.docker("import", '--change=CMD ["/bin/sh", "-c", "echo a private scraper ran"]', archive, SCRAPER)
        for image in (CONNECTOR, SCRAPER):
            pc.docker("push", image, env=own)
        yield


@pytest.fixture
def private(on_pc, pc, registry):
    """The project, on a machine that has neither of the registry's images."""
    pc.docker("rmi", "--force", CONNECTOR, SCRAPER, check=False)
    return on_pc


def log_in(project, password=PASSWORD, address=REGISTRY):
    project.settings({"AIRFLOW_CONN_DOCKER_DEFAULT": f"docker://ana:{password}@{address}"})


def test_under_airflow_a_scraper_and_a_connector_get_the_login_through_the_hook(private, pc):
    shutil.copytree(ROOT / "stacks", private.root / "stacks")
    shutil.copy(ROOT / "dags/pilake_dags.py", private.root / "dags")
    scraped, synced = (
        {"source": "scraper", "image": SCRAPER},
        {"source": "airbyte", "image": CONNECTOR, "stream": "echo"},
    )
    private.pipeline("p", {"bronze": {"scraped": scraped, "synced": synced}})
    login = {"conn_type": "docker", "host": f"http://{REGISTRY}", "login": "ana", "password": PASSWORD}
    env = {"AIRFLOW_CONN_DOCKER_DEFAULT": json.dumps(login)}
    done = pc.run(*private.command("run", "p", "--airflow"), cwd=private.root, env=env, check=False)
    logged = (private.workspace.local_dir / "airflow/embedded.log").read_text()
    assert done.returncode == 0, done.stderr + logged[-6000:]
    assert private.rows("SELECT n FROM bronze.synced") == [(1,)]
    assert "a private scraper ran" in logged
    assert logged.count("Login into Docker Registry") == 2  # The hook says so, once for each pull.
    kept = [path for folder in (private.root, Path(pc.env["DOCKER_CONFIG"])) for path in folder.rglob("*")]
    assert not [path for path in kept if path.is_file() and PASSWORD.encode() in path.read_bytes()]
    assert not Path(pc.env["DOCKER_CONFIG"], "config.json").exists()


def test_a_missing_or_wrong_login_is_named_and_not_retried(private):
    with pytest.raises(ConfigError, match="put its login in the connection docker_default"):
        provide_image(private.workspace, Image(name=SCRAPER))
    log_in(private, "")
    with pytest.raises(ConfigError, match="'docker_default' is incomplete"):
        provide_image(private.workspace, Image(name=SCRAPER))
    log_in(private, "the-wrong-password")
    with pytest.raises(ConfigError, match=r"'docker_default' was refused by 127\.0\.0\.1") as caught:
        provide_image(private.workspace, Image(name=SCRAPER))
    assert "the-wrong-password" not in str(caught.value)
    log_in(private)
    with pytest.raises(ConfigError, match="manifest unknown"):
        provide_image(private.workspace, Image(name=f"{REGISTRY}/scraper:2"))
    assert provide_image(private.workspace, Image(name=SCRAPER))


def test_a_build_gets_the_login_for_its_base_image(private, pc):
    context = private.write("scraper/Dockerfile", f"FROM {SCRAPER}\n").parent
    log_in(private)
    assert provide_image(private.workspace, Image(name=private.prefix, context=context))
    assert pc.docker("run", "--rm", private.prefix).stdout == "a private scraper ran\n"


def test_a_registry_that_is_down_holds_up_only_the_images_that_need_it(private, caplog):
    log_in(private, address="127.0.0.1:5001")
    with pytest.raises(TransientError, match="connection refused"):
        provide_image(private.workspace, Image(name="127.0.0.1:5001/scraper:1"))
    context = private.write("scraper/Dockerfile", "FROM debian:bookworm-slim\n").parent
    caplog.clear()
    assert provide_image(private.workspace, Image(name=private.prefix, context=context))
    assert "Going on without it" in caplog.text
