"""A connected workspace, against the real gateway, MinIO and Redis. test_coming_and_going.py has it with Airflow."""

import json
import re
import threading
from contextlib import contextmanager

import pytest

import pilake
from pilake.cli.cluster_run import shown_lines
from pilake.cluster import laptop
from pilake.cluster.code import Shelf
from pilake.cluster.disk import free_bytes
from pilake.cluster.master import Master
from pilake.cluster.runs import Runs
from pilake.cluster.settings import SECRETS
from pilake.errors import ConfigError
from pilake.private_files import write_private
from tests.cluster.loopback import admitted_by, reader, store

OWN = "# mine\nPILAKE_PRIVACY_KEY='my own key'\n\nexport AWS_REGION=sa-east-1\nPILAKE_SQL_THREADS=1\n"


def connect(master, project, name="ana"):
    return laptop.connect(project.root, Master(master.root).connect_command(1).split()[-1], name)


@contextmanager
def parsing(master, errors=()):
    """Stands in for Airflow's DAG processor, which reports each deployment that it has read."""
    done, shared = threading.Event(), master.settings.shared

    def report():
        while not done.wait(0.05):
            write_private(shared / "parsed.json", json.dumps({"version": Shelf(shared).current(), "errors": errors}))

    (thread := threading.Thread(target=report)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_a_laptop_uses_the_clusters_lake_says_so_and_gets_its_own_settings_back(master, project):
    project.write(".env", OWN)
    project.write("data/a.csv", "id\n1\n")
    master.enrol("desk")
    command = master.project.cli("master", "invite", "--laptop", check=True).stdout.splitlines()[-1]
    project.cli(*command.split()[1:], "--name", "ana", check=True)
    held, values = project.workspace.dotenv, master.settings.values
    assert [name for name in (*SECRETS, "AWS_SECRET_ACCESS_KEY") if values[name] in str(held)] == ["PILAKE_PRIVACY_KEY"]
    assert admitted_by(held) == {"lake", "reader", "gateway"} and held["PILAKE_SQL_THREADS"] == "1"

    uploaded = project.cli("upload", "data/a.csv", check=True)
    assert uploaded.stderr == f"Lake: {values['PILAKE_LAKE']} at 127.0.0.1\n"
    assert store(values).get("_uploads/data/a.csv") == b"id\n1\n"
    listed = project.cli("worker", "ls", check=True).stdout
    assert "desk" in listed and "Laptops: ana" in listed
    checked = project.cli("doctor").stdout
    assert re.search(r"(?s)ok +master: http.*ok +worker desk: off.*ok +S3", checked) and "Redis" not in checked
    assert free_bytes(project.workspace) > 0
    assert "master's own workspace" in project.cli("master", "passwords").stderr

    connect(master, project)
    assert project.workspace.dotenv == held
    project.cli("disconnect", check=True)
    assert (project.root / ".env").read_text() == OWN and admitted_by(held) == set()


def test_a_laptop_deploys_and_the_master_keeps_its_code_until_it_deploys_itself(master, project):
    connect(master, project)
    project.pipeline("p", "gold: {totals: {sql: SELECT 1 AS n}}")
    worker, shelf = master.enrol("desk"), Shelf(master.settings.shared)
    store(worker).put("03_gold/totals/x", b"x")
    with pytest.raises(ConfigError, match="refused access"):
        reader(worker).get("03_gold/totals/x")
    with parsing(master):
        version = laptop.deploy(project.workspace)
    assert shelf.current() == version and reader(worker).get("03_gold/totals/x") == b"x"
    assert "the deployed code is from ana" in master.project.cli("maintain").stderr

    own = Master(master.root)
    own._publish(own._pack(version), "ana")  # as `master up` does
    assert shelf.current() == version and reader(worker).get("03_gold/totals/x") == b"x"
    with parsing(master):
        assert "replaces the code that ana deployed" in _deploy_without_airflow(own)
    assert shelf.current() != version


def _deploy_without_airflow(own):
    said = []
    own.say, own._is_serving = said.append, lambda: True
    own.deploy()
    return "".join(said)


def test_a_laptop_deploys_no_mistake_and_hears_of_a_file_that_airflow_cannot_load(master, project, monkeypatch):
    connect(master, project)
    before = Shelf(master.settings.shared).current()
    project.pipeline("p", "gold: {totals: {sql: SELECT 1 AS n, wrte: append}}")
    with pytest.raises(ConfigError, match="Nothing was deployed"):
        laptop.deploy(project.workspace)
    with pytest.raises(ConfigError, match="damaged"):
        master.client.call("PUT", f"/code/{'0' * 16}", b"cut short")
    assert Shelf(master.settings.shared).current() == before
    project.pipeline("p", "gold: {totals: {sql: SELECT 1 AS n}}")
    with parsing(master, ["dags/x.py: ZeroDivisionError"]), pytest.raises(ConfigError, match="ZeroDivisionError"):
        laptop.deploy(project.workspace)
    monkeypatch.setattr(pilake, "__version__", "0.0.1")
    assert "the master has 0.0.1" in project.cli("master", "deploy").stderr


def test_a_laptop_that_is_forgotten_is_refused_and_a_taken_name_is_not_given_twice(master, project):
    connect(master, project)
    held = project.workspace.dotenv
    with pytest.raises(ConfigError, match="taken"):
        master.enrol("ana")
    with pytest.raises(ConfigError, match="--laptop"):
        laptop.connect(project.root, master.invitation("worker"), "other")
    with pytest.raises(ConfigError, match="the address that"):
        laptop.connect(project.root, "192.168.0.10", "other")
    master.client.forget("ana")
    assert admitted_by(held) == set() and project.workspace.dotenv == held


def test_with_tls_the_invitation_vouches_for_the_masters_authority(master, project):
    master.use_tls()
    invitation = Master(master.root).connect_command(1).split()[-1]
    with pytest.raises(ConfigError, match="not the master that made this invitation"):
        laptop.connect(project.root, invitation[:-32] + "0" * 32)
    assert laptop.connect(project.root, invitation).gateway_url.startswith("https://")
    assert "gateway" in admitted_by(project.workspace.dotenv)


def test_a_runs_log_is_passed_on_in_whole_lines_and_once(tmp_path):
    log = tmp_path / "logs/dag_id=d/run_id=r/task_id=bronze.t/attempt=1.log.ab12"
    log.parent.mkdir(parents=True)
    runs, read, shown = Runs(tmp_path, {}, str), {}, []
    lines = [
        {"event": "Filling up the DagBag", "logger": "airflow.dag_processing.dagbag", "level": "info"},
        {"event": "São 3 rows", "logger": "pilake", "level": "info"},
        {"event": "Task failed", "level": "error", "error_detail": [{"exc_type": "DataError", "exc_value": "no id"}]},
    ]
    whole = "".join(f"{json.dumps(line, ensure_ascii=False)}\n" for line in lines).encode() + b"plain\n"
    for size in [*range(0, len(whole), 7), len(whole)]:
        log.write_bytes(whole[:size])
        for piece in runs._new_lines("d", "r", read):
            read[piece["name"]] = piece["end"]
            shown += [(piece["task"], line) for line in shown_lines(piece["text"])]
    assert shown == [("bronze.t", line) for line in ("São 3 rows", "Task failed", "DataError: no id", "plain")]
