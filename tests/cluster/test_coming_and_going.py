"""Workers and a laptop come to the shared cluster and leave it, and the master's secrets are replaced."""

import json
import re
import sys
import time

import jwt
import pytest
import requests

from pilake.cluster.settings import MasterSettings
from tests.cluster.helpers import EXPECTED, slow_api
from tests.cluster.loopback import admitted_by
from tests.support.tools import wait_for

pytestmark = [pytest.mark.docker, pytest.mark.long]

FROM_LAPTOP = """
params: {least: 1}
retries: 0
bronze:
  from_laptop: {source: file, path: data/from_laptop.csv}
silver:
  from_laptop:
    sql: SELECT id FROM bronze.from_laptop WHERE id >= {{ params.least }} AND (id < 99 OR error('no such shop'))
"""


def settings_of(cluster, name):
    (worker,) = cluster.workers[name].containers("name=^pilake-worker$")
    return dict(line.split("=", 1) for line in worker["Config"]["Env"])


def status(host, url, **options):
    with host.inside(), requests.Session() as session:
        session.trust_env = False
        return session.get(url, timeout=120, **options).status_code


def admitted(cluster, settings):
    """The S3 client has threads of its own, which are not on the test network, so it goes through a forwarded port."""
    lake = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{cluster.master.forward(9000)}"}
    return admitted_by(settings | lake, network=cluster.master.inside)


def stacks_on(host):
    return [found["Name"] for found in host.containers("name=pilake-stack", "status=running")]


def test_every_credential_of_a_forgotten_worker_is_refused_while_another_finishes_a_run(cluster):
    airflow, pc1, pc2 = cluster.airflow, cluster.workers["pc1"], cluster.workers["pc2"]
    held, others = settings_of(cluster, "pc2"), settings_of(cluster, "pc1")
    invitation = cluster.pilake("master", "invite").stdout.split()[-1]
    with slow_api(cluster.master) as api:
        cluster.deploy({"dags/pipelines/outlasts.yml": api.pipeline("outlasts", "pc1")})
        run = airflow.trigger("outlasts")
        assert api.reached.wait(300)
        task = airflow.tasks("outlasts", run)["bronze.outlasts"]["id"]
        tasks_api = held["AIRFLOW__CORE__EXECUTION_API_SERVER_URL"]
        token = {"headers": {"Authorization": f"Bearer {task_token(cluster, task)}"}}

        def answers():
            return {
                "tasks": status(pc2, f"{tasks_api}variables/absent", **token),
                "tasks with the token alone": status(
                    pc2, f"{held['PILAKE_API_URL']}/execution/variables/absent", **token
                ),
                "invitation": status(pc2, f"{invitation}/settings"),
            }

        assert answers() == {"tasks": 404, "tasks with the token alone": 403, "invitation": 200}
        assert admitted(cluster, held) == {"lake", "reader", "gateway", "queue"}
        cluster.on_worker("pc2", "pilake", "stack", "up", "ingestion")
        try:
            cluster.pilake("worker", "forget", "pc2")
            assert answers() == {"tasks": 403, "tasks with the token alone": 403, "invitation": 401}
            assert admitted(cluster, held) == set()
            flower = "http://127.0.0.1:5555/"
            logins = [status(pc1, flower, auth=("admin", pc["PILAKE_FLOWER_PASSWORD"])) for pc in (others, held)]
            assert logins == [200, 401] and held["PILAKE_PORTAINER_PASSWORD"] not in str(others)

            api.release.set()
            assert airflow.finish("outlasts", run)["bronze.outlasts"]["try_number"] == 1
            assert cluster.sql("FROM silver.outlasts") == EXPECTED
            assert cluster.worker_states() == {"pc1": "up"}
            wait_for(lambda: not stacks_on(pc2), "the forgotten PC to stop its stack", 300, 2)
        finally:
            cluster.join("pc2", "--no-build")
    assert admitted(cluster, held) == set()
    assert settings_of(cluster, "pc2")["PILAKE_PORTAINER_PASSWORD"] == held["PILAKE_PORTAINER_PASSWORD"]


def task_token(cluster, task):
    """One like that of a running task, which any worker could have read from the queue."""
    now = int(time.time())
    claims = {"sub": task, "aud": "urn:airflow.apache.org:task", "iat": now - 5, "nbf": now - 5, "exp": now + 3600}
    return jwt.encode(claims, cluster.settings["PILAKE_MASTER_JWT_SECRET"], "HS512")


def test_a_folder_of_the_pc_is_read_and_outlasts_an_upgrade_which_ends_well_and_stops_held_stacks(cluster, tmp_path):
    pc, folder = cluster.workers["pc2"], tmp_path / "my $NAS, 1"
    folder.mkdir()
    (folder / "a.csv").write_text("id\n1\n2\n")
    before = pc.containers("name=^pilake-worker$")[0]["Id"]
    with pytest.raises(RuntimeError, match="finds no folder"):
        cluster.join("pc2", f"--no-build --folder {tmp_path}/typo")
    assert pc.containers("name=^pilake-worker$")[0]["Id"] == before
    cluster.join("pc2", f"--no-build --folder '{folder}:ro'")

    cluster.on_worker("pc2", "pilake", "stack", "up", "ingestion")
    assert stacks_on(pc)
    assert (
        "restarts now" in cluster.on_worker("pc2", "pilake", "worker", "upgrade", "--set=PILAKE_SQL_THREADS=1").stdout
    )
    assert pc.docker("wait", "pilake-worker-upgrade").stdout.strip() == "0"
    assert settings_of(cluster, "pc2")["PILAKE_SQL_THREADS"] == "1" and not stacks_on(pc)

    pipeline = {"worker": "pc2", "bronze": {"on_nas": {"source": "file", "path": f"{folder}/*.csv"}}}
    cluster.deploy({"dags/pipelines/on_nas.yml": json.dumps(pipeline)})
    cluster.airflow.run("on_nas")
    assert cluster.sql("SELECT count(*) AS n FROM bronze.on_nas") == [{"n": 2}]
    assert "Read-only" in cluster.on_worker("pc2", "touch", folder / "b.csv", check=False).stderr
    cluster.join("pc2", "--no-build --folder none --set PILAKE_SQL_THREADS=")
    assert cluster.on_worker("pc2", "ls", folder / "a.csv", check=False).returncode
    pc.docker("rm", "pilake-worker-upgrade")


def test_a_laptop_deploys_and_follows_runs_through_a_change_of_the_masters_secrets(cluster, tmp_path):
    host, root = cluster.network.host("ana", engine=False), tmp_path / "workspace"

    def pilake(*arguments, cwd=root, **options):
        env = {"PYTHONPATH": str(cluster.package)}
        return host.run(sys.executable, "-m", "pilake", *arguments, env=env, cwd=cwd, **options)

    pilake("init", root, "--empty", cwd=tmp_path)
    pilake(*cluster.pilake("master", "invite", "--laptop").stdout.splitlines()[-1].split()[1:])
    (root / "dags/pipelines/from_laptop.yml").write_text(FROM_LAPTOP)
    (root / "data").mkdir(exist_ok=True)
    (root / "data/from_laptop.csv").write_text("id\n1\n2\n3\n")
    assert "deploy` first" in pilake("master", "run", "from_laptop", check=False).stderr
    pilake("upload", "data/from_laptop.csv")
    try:
        assert re.search(r"(?s)arrive paused.*from_laptop.*run no more.*shop", pilake("master", "deploy").stdout)
        said = pilake("master", "run", "from_laptop", "--param", "least=2").stdout
        assert re.search(r"(?m)^silver.from_laptop  .*written", said) and said.endswith("The run succeeded.\n"), said
        assert pilake("sql", "SELECT count(*) AS n FROM silver.from_laptop", "--format", "csv").stdout.split() == [
            "n",
            "2",
        ]

        # A task waits in the queue, with a token of the old secret.
        (root / "data/from_laptop.csv").write_text("id\n1\n2\n3\n4\n")
        pilake("upload", "data/from_laptop.csv")
        for name in cluster.workers:
            pilake("worker", "drain", name)
        wait_for(lambda: set(cluster.worker_states().values()) == {"drained"}, "both to be drained", every=1)
        run = cluster.airflow.trigger("from_laptop")
        cluster.airflow.wait_for_task("from_laptop", run, "bronze.from_laptop", "queued")
        old, password = MasterSettings(cluster.root), cluster.settings["PILAKE_MASTER_ADMIN_PASSWORD"]
        assert "Keeping the code that ana-laptop deployed" in cluster.pilake("master", "rotate", "--yes").stdout
        with pytest.raises(requests.HTTPError, match=r"40[13]"):
            cluster.airflow.runs("from_laptop")
        cluster.airflow._token = None
        root_key = {"AWS_ACCESS_KEY_ID": old.typed.master_minio_user}
        root_key["AWS_SECRET_ACCESS_KEY"] = old.typed.master_minio_password
        assert (
            admitted(cluster, old.for_this_machine()) == admitted(cluster, old.for_this_machine() | root_key) == set()
        )
        assert cluster.settings["PILAKE_MASTER_ADMIN_PASSWORD"] != password
        for name in cluster.workers:
            pilake("worker", "resume", name)
        cluster.airflow.finish("from_laptop", run)

        (root / "data/from_laptop.csv").write_text("id\n100\n")
        pilake("upload", "data/from_laptop.csv")
        failed = pilake("master", "run", "from_laptop", check=False)
        assert failed.returncode == 1 and "silver.from_laptop failed on a value" in failed.stdout, failed.stdout
        assert "FAIL" not in pilake("doctor").stdout
        cluster.pilake("worker", "forget", "ana-laptop")
        assert "has been ended" in pilake("worker", "ls", check=False).stderr
    finally:
        cluster.deploy()
    for name in cluster.workers:
        cluster.wait_for_worker(name)
