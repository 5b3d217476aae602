import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pilake
from pilake.airflow.version_check import require_masters_version
from pilake.cluster import code, invitations, logs
from pilake.cluster.client import MasterClient, fetch
from pilake.cluster.roster import Roster
from pilake.errors import ConfigError, TransientError
from pilake.workspace import Workspace

LOG = "dag_id=a/run_id=manual__2026-01-01T00:00:00+00:00 é%/task_id=t/attempt=1.log"


def report(**changes):
    fields = {"id": "one", "version": pilake.__version__, "slots": 2, "mac": "", "taking": True, "running": 0}
    return {**fields, "idle": 0, "time": time.time(), **changes}


def test_an_invitation_opens_only_what_joining_needs_and_expires(gateway):
    def status(path):
        return fetch(gateway.client.url + path)[0]

    key = gateway.access.members.invitation_key(gateway.settings["PILAKE_CLUSTER_KEY"], "worker")
    good = invitations.invite(key, 1)
    assert status(f"/join/{good}/settings") == 200
    assert status(f"/join/{good}/workers") == status("/settings") == status("/join/mistyped/settings") == 401
    assert status(f"/join/{invitations.invite(key, -1)}/settings") == 401
    assert status(f"/join/{invitations.invite('another cluster', 1)}/settings") == 401
    with pytest.raises(ConfigError, match="key is wrong"):
        MasterClient({**gateway.settings, "PILAKE_CLUSTER_KEY": "old"}).workers()


def test_a_second_pc_cannot_take_the_name_of_a_worker_that_is_on(gateway):
    gateway.client.tell("/workers/pc", report())
    with pytest.raises(ConfigError, match="--name"):
        gateway.client.tell("/workers/pc", report(id="two"))
    gateway.client.tell("/workers/pc", report(leaving=True))
    gateway.client.tell("/workers/pc", report(id="two"))
    assert [(worker.id, worker.state) for worker in gateway.client.workers()] == [("two", "up")]


def test_draining_outlasts_a_restart_and_heartbeats_spare_the_disk(gateway):
    gateway.client.tell("/workers/pc", report())
    gateway.client.set_drained("pc", True)
    saved = gateway.shared / "workers.json"
    before = saved.stat().st_ino, saved.stat().st_mtime_ns
    assert gateway.client.tell("/workers/pc", report(running=1))["drained"]
    assert (saved.stat().st_ino, saved.stat().st_mtime_ns) == before
    assert gateway.client.worker("pc").state == "draining"
    assert [worker.state for worker in Roster(saved).workers()] == ["off, drained"]


@pytest.mark.parametrize(
    ("bind", "host"), [("127.0.0.1", "localhost"), ("0.0.0.0", "192.168.0.9"), ("10.8.0.2", "10.8.0.2")]
)
def test_a_workers_flower_is_listed_where_it_listens(gateway, bind, host):
    gateway.client.tell("/workers/pc", report(address="192.168.0.9", bind=bind, flower_port="5556"))
    assert [worker.flower for worker in Roster(gateway.shared / "workers.json").workers()] == [f"http://{host}:5556"]


def test_a_worker_with_another_version_is_named_before_it_writes(gateway, project, monkeypatch):
    for name, value in {**gateway.settings, "PILAKE_WORKER": "desk"}.items():
        monkeypatch.setenv(name, value)
    workspace = Workspace(project.root)
    require_masters_version(workspace)
    monkeypatch.setattr("pilake.airflow.version_check.__version__", "0.0.1")
    with pytest.raises(ConfigError, match=f"desk has Pilake 0.0.1, and the master has {pilake.__version__}"):
        require_masters_version(workspace)


def test_a_log_reaches_the_master_under_airflows_name_and_stays_in_its_folder(gateway, tmp_path):
    def send(name, offset, content):
        return int(gateway.client.call("PUT", f"/logs/{offset}/{name}", content))

    (tmp_path / "worker" / LOG).parent.mkdir(parents=True)
    text = b"first\n" + b"x" * (2 * logs.CHUNK) + b"\n"
    (tmp_path / "worker" / LOG).write_bytes(text)
    assert logs.Shipper(tmp_path / "worker", send).ship()
    assert [path.read_bytes() for path in (gateway.shared / "logs" / LOG).parent.glob("attempt=1.log.*")] == [text]
    with pytest.raises(ConfigError, match="malformed"):
        send("../beside.log", 0, b"x")


@given(st.lists(st.one_of(st.binary(max_size=20), st.sampled_from([b"\n", "ship", "restart", "no answer"]))))
def test_a_log_arrives_once_whatever_is_interrupted(events):
    with tempfile.TemporaryDirectory() as folder:
        worker, master = Path(folder, "worker"), Path(folder, "master")
        (worker / LOG).parent.mkdir(parents=True)
        losing = []

        def send(name, offset, content):
            size = logs.store(master, name, offset, content)
            if losing:
                raise TransientError(losing.pop())
            return size

        shipper = logs.Shipper(worker, send)
        for event in [*events, b"end\n", "ship"]:
            if isinstance(event, bytes):
                with (worker / LOG).open("ab") as file:
                    file.write(event)
                continue
            shipper = logs.Shipper(worker, send) if event == "restart" else shipper
            losing[:] = [event] * (event == "no answer")
            try:
                shipper.ship()
            except TransientError:
                assert event == "no answer"
        assert [path.read_bytes() for path in master.rglob("attempt*")] == [(worker / LOG).read_bytes()]


def test_old_logs_are_removed_with_their_folders(tmp_path):
    for name in ("old/run/1.log", "new/run/1.log"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("x")
    os.utime(tmp_path / "old/run/1.log", (0, 0))
    logs.remove_older(tmp_path, 30)
    assert not (tmp_path / "old/run").exists() and (tmp_path / "new/run/1.log").exists()


def test_code_is_named_by_its_content_and_carries_no_secret_or_data(project, tmp_path):
    for name in (
        "dags/a.py",
        "python_jobs/j.py",
        "spark_jobs/j.py",
        "stacks/s/.env",
        ".env",
        "data/big.csv",
        "dags/__pycache__/a.pyc",
    ):
        project.write(name, json.dumps(name))
    packed = code.pack(project.root)
    (project.root / "dags/a.py").touch()
    assert code.pack(project.root) == packed
    with ThreadPoolExecutor(8) as pool:  # as tasks that start together do
        (target,) = set(
            pool.map(lambda _: code.unpack(code.version_of(packed), lambda _: packed, tmp_path / "v/1"), range(8))
        )
    found = {path.relative_to(target).as_posix() for path in target.rglob("*") if path.is_file()}
    assert found == {"dags/a.py", "python_jobs/j.py", "spark_jobs/j.py", "dags/pipelines/.keep"}
    assert list(target.parent.iterdir()) == [target]


def test_code_is_never_half_copied(project, tmp_path):
    project.write("dags/a.py", "x = 1")
    packed = code.pack(project.root)
    with pytest.raises(TransientError, match="damaged"):
        code.unpack(code.version_of(packed), lambda _: packed[:-9], tmp_path / "target")
    assert not (tmp_path / "target").exists()


def test_data_among_the_code_is_refused_with_the_way_out(project):
    with (project.root / "dags" / "huge.csv").open("wb") as file:
        file.truncate(code.MAX_BYTES + 1)
    with pytest.raises(ConfigError, match=r"dags/huge\.csv.*pilake upload"):
        code.pack(project.root)
