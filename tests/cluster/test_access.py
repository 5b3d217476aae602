"""Each PC's own keys, against the real gateway, MinIO and Redis."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from minio import MinioAdmin
from minio.credentials import StaticProvider
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route
from starlette.testclient import TestClient

from pilake.airflow.master.access import WorkersOnly
from pilake.cluster.client import MasterClient, RefusedError
from pilake.cluster.folders import Folder, parse_folder
from pilake.cluster.master import Master
from pilake.cluster.members import Member, Members
from pilake.cluster.settings import LASTING, SECRETS, replace_secrets, set_shared_key_aside, update_dotenv
from pilake.errors import ConfigError, TransientError
from pilake.lake.minio_users import MinioUsers
from pilake.stacks.leases import Leases, connect_redis
from pilake.upkeep.configuration import plain_files
from tests.cluster.loopback import admitted_by, store
from tests.cluster.test_gateway import report
from tests.support.tools import wait_for

ALL = {"lake", "reader", "gateway", "queue"}


def test_forgetting_a_worker_ends_all_that_it_holds_and_nothing_of_the_others(master, tmp_path):
    invitation = master.invitation()
    gone, stays = master.enrol("gone", invitation), master.enrol("stays", invitation)
    assert admitted_by(gone) == admitted_by(stays) == ALL
    secrets = [master.settings.values[name] for name in (*SECRETS, "AWS_SECRET_ACCESS_KEY") if "PRIVACY" not in name]
    assert not [secret for secret in secrets if secret in str(gone)]

    MasterClient(gone).tell("/workers/gone", report(id="gone"))
    store(gone).put("_summaries/workers/gone.json", b"{}")
    own = StaticProvider(gone["AWS_ACCESS_KEY_ID"], gone["AWS_SECRET_ACCESS_KEY"])
    admin = MinioAdmin(endpoint=master.minio.url.removeprefix("http://"), credentials=own, secure=False)
    admin.add_service_account(access_key="made-by-the-pc", secret_key="its-own-secret")
    store(gone, "made-by-the-pc", "its-own-secret").put("_work/probe", b"x")
    leases = {name: Leases(tmp_path / name, name, connect_redis(pc["PILAKE_REDIS_URL"]), 60) for name, pc in
              {"gone": gone, "stays": stays}.items()}  # fmt: skip
    leases["gone"].acquire("run", "task", {"analytics": 1}, 2).release()
    assert list(leases["stays"].others()) == ["gone"]

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(redis.from_url(gone["PILAKE_REDIS_URL"]).brpop, "default", 100)  # as Celery does
        with redis.from_url(stays["PILAKE_REDIS_URL"]) as other:
            wait_for(lambda: other.info()["blocked_clients"], "the open connection")
        master.project.cli("worker", "forget", "gone", check=True)
        assert isinstance(waiting.exception(60), redis.ConnectionError)

    assert (admitted_by(gone), admitted_by(stays)) == (set(), ALL)
    with pytest.raises(ConfigError, match="refused access"):
        store(gone, "made-by-the-pc", "its-own-secret").get("_work/probe")
    with pytest.raises(RefusedError):
        master.enrol("back", invitation)
    assert [worker.name for worker in master.client.workers()] == ["stays"]
    assert store(stays).get("_summaries/workers/gone.json") is None and leases["stays"].others() == {}

    master.up()
    again = master.enrol("gone", key=gone["PILAKE_CLUSTER_KEY"])
    assert (admitted_by(gone), admitted_by(again), admitted_by(stays)) == (set(), ALL, ALL)


def test_a_workers_keys_do_not_let_it_act_for_the_master_or_another_worker(master):
    one, other = master.enrol("one"), master.enrol("other")
    client = MasterClient(one)
    for method, path in [("PUT", "/code/0"), ("PUT", "/readers"), ("PUT", "/runs/shop"), ("PUT", "/accounts")]:
        with pytest.raises(ConfigError, match="does not allow"):
            client.call(method, path, b"{}")
    with pytest.raises(ConfigError, match="only itself"):
        client.forget("other")
    with pytest.raises(ConfigError, match="not that of the worker 'other'"):
        client.tell("/workers/other", report())
    with pytest.raises(ConfigError, match="Another PC"):
        client.tell("/members", {"name": "other", "kind": "worker", "id": "other"})
    with pytest.raises(ConfigError, match="for a worker"):
        master.enrol("mine", master.invitation(), kind="laptop")
    assert {worker.id for worker in client.workers()} == {""}
    with redis.from_url(one["PILAKE_REDIS_URL"]) as queue, pytest.raises(redis.exceptions.NoPermissionError):
        queue.acl_setuser("another", enabled=True, nopass=True)
    assert admitted_by(other) == ALL


def test_a_pc_keeps_its_keys_when_it_joins_again_and_loses_them_to_one_that_takes_its_name(master):
    first = master.enrol("desk")
    assert [(worker.name, worker.state) for worker in master.client.workers()] == [("desk", "off")]
    assert master.enrol("study", id="desk", key=first["PILAKE_CLUSTER_KEY"]) == first
    assert [worker.name for worker in master.client.workers()] == ["study"]
    MasterClient(first).tell("/workers/study", report(id="desk"))
    with pytest.raises(ConfigError, match="--name"):
        master.enrol("study", id="new")
    MasterClient(first).tell("/workers/study", report(id="desk", leaving=True))
    second = master.enrol("study", id="new")
    assert (admitted_by(first), admitted_by(second)) == (set(), ALL)


def test_a_forget_that_a_service_missed_fails_and_can_be_repeated(master, monkeypatch):
    pc = master.enrol("desk")
    with monkeypatch.context() as patch:
        patch.setattr(master.gateway.access.accounts.minio, "_endpoint", master.settings.url("UI").replace("8080", "1"))
        with pytest.raises(TransientError, match="does not answer"):
            master.client.forget("desk")
    master.client.forget("desk")
    assert admitted_by(pc) == set()
    with pytest.raises(ConfigError, match="no worker or laptop 'desk'"):
        master.client.forget("desk")


def test_new_secrets_end_the_masters_old_ones_and_the_pcs_carry_on(master):
    pc, invitation, old = master.enrol("desk"), master.invitation(), master.settings
    users = MinioUsers(old.values, master.minio.user, master.minio.password)
    users.add({"made-by-hand": ("a secret of its own", "readonly")})
    assert admitted_by(old.for_this_machine()) == ALL
    asked = master.project.cli("master", "rotate")
    assert asked.returncode == 2 and "--yes" in asked.stdout and master.settings.values == old.values

    replace_secrets(old, only_shared=False)
    assert {name for name in SECRETS if master.settings.values[name] == old.values[name]} == LASTING
    root = ("PILAKE_MASTER_MINIO_USER", "PILAKE_MASTER_MINIO_PASSWORD")  # Other tests share this MinIO.
    update_dotenv(master.root, {name: old.values[name] for name in root})
    master.up()
    assert admitted_by(old.for_this_machine()) == set()
    assert admitted_by(pc) == admitted_by(master.settings.for_this_machine()) == ALL
    assert store(pc, "made-by-hand", "a secret of its own").get("_work/probe") == b"x"
    with pytest.raises(RefusedError):
        master.enrol("late", invitation)


def test_workers_with_the_shared_keys_of_an_older_release_get_their_own_and_then_those_end(master):
    shared = master.settings.for_this_machine()
    update_dotenv(master.root, {"PILAKE_MASTER_ACCESS_KEY": ""})
    set_shared_key_aside(master.root)
    master.up()
    old = MasterClient(shared)
    old.tell("/workers/desk", report(id="desk", version="0.1.0"))
    with pytest.raises(ConfigError, match="does not allow"):
        old.call("PUT", "/code/0", b"")
    desk, lab = (old.tell("/members", {"name": n, "kind": "worker", "id": n})["settings"] for n in ("desk", "lab"))
    with pytest.raises(ConfigError, match="on the master"):
        MasterClient(master.enrol("mine", kind="laptop")).forget("lab")

    assert master.client.forget("lab")["shared"] and admitted_by(shared) == ALL
    replace_secrets(master.settings, only_shared=True)
    master.up()
    assert (admitted_by(shared), admitted_by(lab), admitted_by(desk)) == (set(), set(), ALL)


def test_a_master_that_has_only_its_backup_admits_its_workers_again(master):
    pc = master.enrol("desk")
    saved = {path: path.read_bytes() for path in plain_files(master.project.workspace).values()}
    assert not [key for key in (pc["PILAKE_CLUSTER_KEY"], pc["AWS_SECRET_ACCESS_KEY"]) if key in str(saved)]
    master.client.forget("desk")
    for path, content in saved.items():
        path.write_bytes(content)
    assert admitted_by(pc) == {"gateway"}
    master.up()
    assert admitted_by(pc) == ALL


def test_with_another_s3_server_forget_says_what_it_cannot_end(master):
    update_dotenv(master.root, {"COMPOSE_PROFILES": ""})
    pc = master.up().enrol("desk")
    done = master.project.cli("worker", "forget", "desk", check=True)
    assert "desk can still read and write the lake" in done.stderr
    assert admitted_by(pc) & {"lake", "gateway", "queue"} == {"lake"}


@pytest.mark.parametrize("keyless", [False, True])
def test_the_tasks_api_wants_the_key_of_a_present_worker(tmp_path, keyless):
    members = Members(tmp_path, "access key")
    for name, kind in {"desk": "worker", "gone": "worker", "mine": "laptop"}.items():
        members.put(Member(name=name, kind=kind))
    keys = {member.name: members.keys(member) for member in members.all()}
    members.remove("gone")
    echo = Route("/{rest:path}", lambda request: PlainTextResponse(request.url.path))
    app = WorkersOnly(Starlette(routes=[Mount("/execution", routes=[echo]), echo]), members, keyless)
    with TestClient(app) as client:
        assert client.get(f"/execution/pc/{keys['desk'].tasks}/variables/a").text == "/execution/variables/a"
        for key in (keys["gone"].tasks, keys["mine"].tasks, keys["desk"].gateway, "é"):
            assert client.get(f"/execution/pc/{key}/variables/a").status_code == 403
        for path in ("/execution/variables/a", "/%65xecution/variables/a"):
            assert client.get(path).status_code == (200 if keyless else 403)
        assert client.get("/dags/execution/runs").status_code == 200


@pytest.mark.parametrize(("status", "called"), [(0, ["build", "run"]), (1, ["build"])])
def test_the_join_command_stops_at_a_failed_build(project, status, called):
    project.cli("master", "init", "--address", "pi.example", check=True)
    project.write("bin/docker", f'#!/bin/sh\necho "$1"\nexit {status}\n').chmod(0o755)
    command = Master(project.root).join_commands(1)["On Linux or macOS"]
    env = {**os.environ, "PATH": str(project.root / "bin")}
    done = subprocess.run(["/bin/sh", "-c", command], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (status, called)


@pytest.mark.parametrize(
    ("given", "folder"),
    [
        ("/mnt/nas/", Folder("/mnt/nas", "/mnt/nas", False)),
        ("//home/ana/../bia/Meus dados:ro", Folder("/home/bia/Meus dados", "/home/bia/Meus dados", True)),
        ("D:\\Notas\\2026", Folder("/run/desktop/mnt/host/d/Notas/2026", "/d/Notas/2026", False)),
    ],
)
def test_a_folder_keeps_its_path(given, folder):
    assert parse_folder(given) == folder


@pytest.mark.parametrize(
    "given", ["data", "~/data", "/a:/b", "\\\\nas\\share", "/", "/opt", "/usr/share", "/mnt/../etc"]
)
def test_a_folder_that_cannot_be_mounted_is_refused(given):
    with pytest.raises(ConfigError, match="/mnt/nas"):
        parse_folder(given)
