"""`pilake master user`, and what Airflow makes of each role."""

import re
from contextlib import contextmanager

import pytest
import requests

from pilake.cluster.settings import MasterSettings, initialize, update_dotenv
from pilake.cluster.users import CONFIGURED, USERS_FILE, Users, configured_passwords
from tests.cluster.listener import listener, serving
from tests.support.cluster_usage import oom_kills
from tests.support.tools import wait_for

PASSWORD = "pão de queijo 'e' $café"


@pytest.fixture
def users(project):
    initialize(project.root, address="192.0.2.1", data=None, tls=False, own_s3=False)
    return Users(MasterSettings(project.root).shared)


def test_a_made_password_is_shown_once_and_only_its_hash_is_kept(project, users):
    said = project.cli("master", "user", "add", "ana", "--role", "viewer", check=True).stdout
    password = said.split()[-1]
    assert users.all()["ana"].has_password(password) and not users.all()["ana"].has_password(password + " ")
    stored = MasterSettings(project.root).shared / USERS_FILE
    assert password not in stored.read_text() and stored.stat().st_mode & 0o077 == 0
    assert re.search(r"admin +admin\s+ana +viewer", project.cli("master", "user", "ls").stdout)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("add", "ana", "--role", "admin"), "Add --replace"),
        (("add", "Bia:admin", "--role", "viewer"), "lower-case"),
        (("add", "bia", "--role", "viewer", "--password-stdin"), "10 to 200 characters"),
        (("remove", "admin"), "PILAKE_MASTER_ADMIN_PASSWORD"),
        (("remove", "anna"), "no user 'anna'"),
    ],
)
def test_a_mistake_changes_no_user(project, users, arguments, said):
    users.add("ana", "viewer", PASSWORD)
    before = users.all()
    done = project.cli("master", "user", *arguments)
    assert done.returncode == 2 and said in done.stderr
    assert users.all() == before


def test_users_in_airflows_own_setting_get_lasting_passwords_that_a_command_shows(project, users):
    project.settings({CONFIGURED: "admin:admin, rui:op,eva:viewer"})
    settings = MasterSettings(project.root)
    passwords = configured_passwords(settings.for_airflow(), settings.typed.master_admin_password)
    assert len(set(passwords.values())) == 3
    shown = project.cli("master", "passwords").stdout
    assert all(re.search(f"{name} +{password}", shown) for name, password in passwords.items())


@contextmanager
def api(cluster):
    with cluster.master.inside(), requests.Session() as session:
        session.trust_env = False

        def call(method, path, token="", **options):
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            return session.request(method, f"http://127.0.0.1:8080{path}", headers=headers, timeout=120, **options)

        yield call


def log_in(call, name, password=PASSWORD):
    return call("POST", "/auth/token", json={"username": name, "password": password}).json().get("access_token")


def add(cluster, name, role, *options):
    cluster.pilake("master", "user", "add", name, "--role", role, "--password-stdin", *options, input=f"{PASSWORD}\n")


@pytest.mark.docker
def test_each_role_may_do_what_the_docs_say_at_once_and_a_removed_user_nothing(cluster):
    for role in ("viewer", "operator"):
        add(cluster, f"a-{role}", role)
    with api(cluster) as call:
        assert not log_in(call, "a-viewer", "wrong password") and not log_in(call, "nobody")
        viewer, operator = log_in(call, "a-viewer"), log_in(call, "a-operator")

        def allowed(token):
            replies = [
                call("GET", "/api/v2/dags", token),
                call("PATCH", "/api/v2/dags/pilake_upkeep", token, json={"is_paused": False}),
                call("GET", "/api/v2/connections", token),
                call("GET", "/api/v2/eventLogs", token),
            ]
            assert {reply.status_code for reply in replies} <= {200, 401, 403}
            return [reply.ok for reply in replies]

        assert allowed(viewer)[:3] == [True, False, False]
        assert allowed(operator)[:3] == [True, True, True]
        add(cluster, "a-viewer", "admin", "--replace")
        cluster.pilake("master", "user", "remove", "a-operator")
        assert not any(allowed(viewer) + allowed(operator)) and not log_in(call, "a-operator")
        assert all(allowed(log_in(call, "a-viewer")))


@pytest.mark.docker
@pytest.mark.long
def test_a_restarted_master_keeps_its_passwords_logs_none_and_sends_pings_and_notices(cluster):
    """One test, because each start of Airflow is slow."""
    add(cluster, "lasting", "viewer")
    dotenv = (cluster.root / ".env").read_text()
    with cluster.master.inside():
        server = listener(cluster.master.address)
    with serving(server) as outside:
        settings = {
            CONFIGURED: "admin:admin,listed:viewer",
            "PILAKE_MASTER_PING_URL": f"{outside.url}/ping/s3cret",
            "PILAKE_NOTICE_WEBHOOK": "chat",
            "AIRFLOW_CONN_CHAT": f"{outside.url}/hook",
            "PILAKE_DISK_NOTICE_PERCENT": "0.001",
        }
        update_dotenv(cluster.root, settings)
        try:
            listed = re.search(r"listed +(\w+)", cluster.pilake("master", "passwords").stdout)[1]
            cluster.pilake("master", "up")
            with api(cluster) as call:
                assert log_in(call, "lasting") and log_in(call, "listed", listed)
            wait_for(lambda: outside.pings and outside.notices, "a ping and a notice", 300, 1)
            logs = cluster.logs(lines=100_000)
        finally:
            cluster.write(".env", dotenv)
            cluster.pilake("master", "up")
    assert outside.pings[0] == "/ping/s3cret" and "data disk is filling up" in outside.notices[0]
    assert "is filling up" in logs and not [secret for secret in (PASSWORD, listed, "s3cret") if secret in logs]
    assert oom_kills(cluster.master) == 0
    for name in cluster.workers:
        cluster.wait_for_worker(name)
