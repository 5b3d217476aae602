import ssl
import stat
import threading

import pytest

from pilake.cluster import tls
from pilake.cluster.client import fetch
from pilake.cluster.gateway import Gateway
from pilake.cluster.settings import SECRETS, MasterSettings, update_dotenv
from pilake.cluster.worker import name_from_host
from pilake.errors import TransientError
from pilake.workspace import Workspace


def init(project, *options):
    return project.cli("master", "init", *options, check=True)


def values(project):
    return Workspace(project.root).dotenv


def test_init_writes_private_secrets_and_says_what_is_next(project):
    done = init(project, "--address", "pi.example")
    assert "pilake master up" in done.stdout and "http://pi.example:8080" in done.stdout
    assert stat.S_IMODE((project.root / ".env").stat().st_mode) == 0o600
    secrets = [values(project)[name] for name in (*SECRETS, "AWS_SECRET_ACCESS_KEY")]
    assert len(set(secrets)) == len(secrets) and min(map(len, secrets)) >= 20
    assert not any(secret in done.stdout for secret in secrets)


def test_init_again_keeps_the_secrets_and_the_users_lines(project):
    own = "# mine\r\nAIRFLOW_CONN_ERP='postgres://u:p$w@erp/db'"
    (project.root / ".env").write_text("\ufeff" + own, newline="")
    init(project, "--address", "old.example")
    before = values(project)
    init(project, "--address", "new.example")
    changed = {name for name, value in values(project).items() if before[name] != value}
    assert changed == {"PILAKE_MASTER_ADDRESS", "AWS_ENDPOINT_URL"}
    assert values(project)["AIRFLOW_CONN_ERP"] == "postgres://u:p$w@erp/db"
    assert (project.root / ".env").read_text().startswith("# mine\n")


@pytest.mark.parametrize("value", ["/home/d'avila/lake/.pilake/master.crt", r"\\nas\lake\master.crt", "D:\\"])
def test_a_value_with_a_quote_or_a_backslash_is_read_back_unchanged(tmp_path, value):
    for _ in ("added", "replaced"):
        update_dotenv(tmp_path, {"PILAKE_CA_FILE": value, "PILAKE_LAPTOP": "a b"})
        assert Workspace(tmp_path).dotenv == {"PILAKE_CA_FILE": value, "PILAKE_LAPTOP": "a b"}


def test_what_workers_have_in_common_holds_none_of_the_masters_keys(project):
    project.settings({"AIRFLOW_CONN_ERP": "postgres://u:erp-secret@erp/db", "PILAKE_COMMIT_ROWS": "5"})
    init(project, "--address", "pi.example")
    given = MasterSettings(project.root).for_workers()
    kept = [values(project)[name] for name in SECRETS if name != "PILAKE_PRIVACY_KEY"]
    kept.append(values(project)["AWS_SECRET_ACCESS_KEY"])
    assert not [secret for secret in [*kept, "erp-secret"] if secret in str(given)]
    assert given["PILAKE_COMMIT_ROWS"] == "5" and given["PILAKE_PRIVACY_KEY"]


def test_a_missing_data_disk_is_not_taken_for_a_new_master(project, tmp_path):
    init(project, "--address", "pi.example", "--data", tmp_path / "usb disk")
    (tmp_path / "usb disk").rename(tmp_path / "moved")
    for command in ("init", "up", "deploy"):
        assert "Mount its disk" in project.cli("master", command).stderr
    assert not (tmp_path / "usb disk").exists()
    init(project, "--data", tmp_path / "moved")
    assert MasterSettings(project.root).data == tmp_path / "moved"


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, ["--address", "localhost"], "cannot reach the master"),
        ({}, ["--address", "http://pi.example:80"], "no scheme or port"),
        ({}, ["--address", "pi.example", "--own-s3"], "PILAKE_LAKE=s3://"),
        ({"AWS_ACCESS_KEY_ID": "mine"}, ["--address", "pi.example"], "--own-s3"),
    ],
)
def test_init_refuses_what_cannot_work(project, settings, options, message):
    project.settings(settings)
    done = project.cli("master", "init", *options)
    assert done.returncode == 2 and message in done.stderr
    assert "PILAKE_MASTER_ADDRESS" not in values(project)


def test_a_new_address_gets_a_certificate_that_workers_already_trust(tmp_path):
    (tmp_path / "tls").mkdir()

    def status():
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(tmp_path / "tls/public.crt", tmp_path / "tls/private.key")
        with Gateway(("127.0.0.1", 0), tmp_path, "key", tls=context) as server:
            threading.Thread(target=server.handle_request, daemon=True).start()
            return fetch(f"https://127.0.0.1:{server.server_port}/status", ca_file=str(tmp_path / "trusted.crt"))[0]

    tls.issue(tmp_path, "old.example")
    (tmp_path / "trusted.crt").write_bytes((tmp_path / "tls/ca.crt").read_bytes())
    with pytest.raises(TransientError, match="mismatch"):
        status()
    tls.issue(tmp_path, "127.0.0.1")
    assert status() == 401


@pytest.mark.parametrize(
    ("host", "name"), [("PC do João.lan", "pc-do-joao"), ("docker-desktop", "pc-ab12"), ("default", "pc-ab12")]
)
def test_a_worker_is_named_after_its_pc(host, name):
    assert name_from_host(host, "ab12cd") == name
