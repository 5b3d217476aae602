"""A cluster of its own, with TLS and its data on another disk, goes through two upgrades and two moves.

The last release sets it up, so its workspace holds that release's dags/, plugins/ and stacks/ throughout.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import pilake
from pilake.cluster.client import MasterClient
from pilake.cluster.settings import MasterSettings
from tests.cluster.test_gateway import report
from tests.support.cluster import Cluster, master_images, role_images, worker_images
from tests.support.docker import client_config
from tests.support.packages import installed, released
from tests.support.tools import conda_bin, running, wait_for

pytestmark = [pytest.mark.docker, pytest.mark.long, pytest.mark.timeout(1800)]

TRICKY = 'a$b ${c} "d" \\n #e é'
VISITS = "bronze:\n  visits: {source: file, path: examples/shop/stores.csv, mode: append}\n"
LOADS = "SELECT count(DISTINCT _load_id) AS loads FROM bronze.visits"
ORDERS = "SELECT * FROM silver.orders ORDER BY id"
NEW_ORDER = "id,store_id,ordered_on,product,quantity,unit_price\n61,1,2026-04-01,x,1,2.00\n"
REVENUE = "SELECT sum(orders)::INT AS orders FROM gold.revenue"
SECRET = """
from airflow.sdk import DAG, BaseHook, task

with DAG("secret"):
    @task
    def look():
        assert BaseHook.get_connection("erp").password == "p$w"
        assert BaseHook.get_connection("crm").password == "entered in Airflow"
    look()
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """The cluster after its upgrade from the last release. `before` is what it held until then."""
    # A test host reaches no package repository, so it needs the layers of all that it will build.
    master_images(installed())
    pc_images = [*worker_images(), *role_images(released(), "worker")]
    with Cluster(released()) as cluster:
        airflow = cluster.airflow
        cluster.write("dags/pipelines/visits.yml", VISITS)
        cluster.write("dags/pipelines/shop.yml", unscheduled(cluster.root / "dags/pipelines/shop.yml"))
        cluster.write("dags/secret.py", SECRET)
        cluster.write(".env", f"AIRFLOW_CONN_ERP='postgres://u:p$w@erp/db'\nPILAKE_NOTE='{TRICKY}'\n")
        cluster.start("--tls", "--data", tmp_path_factory.mktemp("usb") / "my data")
        cluster.join("desk", "--no-build --slots 3", cluster.network.host("desk", pc_images))
        login = {"connection_id": "crm", "conn_type": "generic", "password": "entered in Airflow"}
        airflow.call("POST", "/connections", json=login)
        runs = {name: airflow.trigger(name) for name in ("visits", "shop")}
        for name, run in runs.items():
            airflow.finish(name, run)
        cluster.before = SimpleNamespace(run=runs["shop"], orders=cluster.sql(ORDERS), settings=cluster.settings)

        # The release's image has no buildx, and the classic builder finds none of the layers that BuildKit made.
        buildx = (client_config() / "cli-plugins/docker-buildx").resolve()
        cluster.workers["desk"].docker("cp", buildx, "pilake-worker:/usr/local/lib/docker/cli-plugins/")
        cluster.package = installed()
        cluster.before.refusal = cluster.pilake("master", "up", check=False).stderr
        cluster.pilake("master", "upgrade")
        wait_for(lambda: "needs upgrade" in cluster.pilake("worker", "ls").stdout, "the old worker to be seen", every=2)
        upgrade_worker(cluster)
        yield cluster


def unscheduled(pipeline):
    return re.sub(r"(?m)^schedule:.*\n", "", pipeline.read_text())


def upgrade_worker(cluster, *options):
    def worker():
        return cluster.workers["desk"].containers("name=^pilake-worker$")

    before = worker()[0]["Id"]
    done = cluster.on_worker("desk", "pilake", "worker", "upgrade", *options)
    assert "The worker restarts now" in done.stdout, done.stdout[-2000:] + done.stderr[-2000:]
    wait_for(lambda: [c for c in worker() if c["Id"] != before and c["State"]["Running"]], "a new worker", 300, 2)
    assert cluster.workers["desk"].docker("wait", "pilake-worker-upgrade").stdout.strip() == "0"
    cluster.wait_for_worker("desk")


def test_a_cluster_of_the_last_release_keeps_its_tables_runs_and_secrets_and_goes_on(own):
    airflow, before = own.airflow, own.before
    assert "pilake master upgrade" in before.refusal
    assert own.on_worker("desk", "pilake", "--version").stdout.split()[-1] == pilake.__version__
    changed = {name for name, value in before.settings.items() if own.settings[name] != value}
    assert changed == {"PILAKE_MASTER_VERSION", "PILAKE_CLUSTER_KEY"}
    assert len(before.orders) == 59 and own.sql(ORDERS) == before.orders
    assert airflow.wait("shop", before.run) == "success"
    assert "written" in airflow.log("shop", before.run, "silver.orders")
    assert airflow.call("GET", "/importErrors")["import_errors"] == []
    assert "pilake" in [plugin["name"] for plugin in airflow.call("GET", "/plugins")["plugins"]]

    own.deploy({"examples/shop/orders/new.csv": NEW_ORDER})
    airflow.run("shop")
    assert own.sql(ORDERS)[:-1] == before.orders
    assert own.sql(REVENUE) == [{"orders": 60}]
    refused = own.pilake("sql", ORDERS, env={"PYTHONPATH": str(released())}, check=False)
    assert refused.returncode == 2 and "Upgrade Pilake" in refused.stderr


def test_forgetting_a_worker_that_had_the_shared_keys_ends_those_and_the_upgraded_one_carries_on(own):
    shared = own.before.settings

    def accepted():
        """Asked on the upgraded PC, which trusts the master's certificate."""
        redis = f"redis://:{shared['PILAKE_MASTER_REDIS_PASSWORD']}@{own.master.address}:6379/0"
        keys = {name: shared[name] for name in ("PILAKE_CLUSTER_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        keys["PILAKE_REDIS_URL"] = redis
        names = [f"--env={name}" for name in keys]
        done = own.workers["desk"].docker("exec", *names, "pilake-worker", "pilake", "doctor", env=keys, check=False)
        return dict(map(reversed, re.findall(r"(?m)^(ok|FAIL) +(Redis|gateway|S3):", done.stdout)))

    # A second PC of the last release has reported once, and was then lost.
    with own.master.inside():
        old = MasterSettings(own.root).for_this_machine() | {"PILAKE_CLUSTER_KEY": shared["PILAKE_CLUSTER_KEY"]}
        MasterClient(old).tell("/workers/lost", report(version="0.1.0"))
    assert accepted() == {"Redis": "ok", "gateway": "ok", "S3": "ok"}
    own.pilake("worker", "forget", "lost")
    assert accepted() == {"Redis": "FAIL", "gateway": "FAIL", "S3": "FAIL"}
    assert own.pilake("master", "run", "secret").stdout.endswith("The run succeeded.\n")
    assert own.worker_states() == {"desk": "up"}


def test_with_tls_a_run_gets_its_settings_and_connections_unchanged(own):
    own.join("desk", "--no-build")  # until now, only the release's join command has run
    own.airflow.run("secret")
    assert own.settings["AWS_ENDPOINT_URL"].startswith("https://")
    assert own.sql(LOADS) == [{"loads": 1}]
    assert own.on_worker("desk", "printenv", "PILAKE_NOTE").stdout == TRICKY + "\n"
    assert not (own.root / "master-data").exists()


def test_an_upgrade_and_a_new_address_keep_all_data(own, tmp_path):
    first = own.airflow.runs("visits")[0]["dag_run_id"]
    own.on_worker("desk", "touch", "/var/lib/pilake/kept")
    own.package = shutil.copytree(installed(), tmp_path / "newer")
    version = own.package / "pilake" / "__init__.py"
    version.write_text(version.read_text().replace(f'"{pilake.__version__}"', '"99.0.0"'))
    assert "pilake master upgrade" in own.pilake("master", "up", check=False).stderr
    assert "database is saved" in own.pilake("master", "upgrade").stdout

    wait_for(lambda: "needs upgrade" in own.pilake("worker", "ls").stdout, "the old worker to be seen", every=2)
    wait_for(lambda: "celery" not in own.on_worker("desk", "ps", "-eo", "args").stdout, "Celery to stop", every=2)
    waiting = own.airflow.trigger("visits")
    own.airflow.wait_for_task("visits", waiting, "bronze.visits", "queued")

    own.master.run("ip", "address", "del", f"{own.master.address}/24", "dev", "eth0")
    own.master.address = own.master.address.rpartition(".")[0] + ".200"
    own.master.run("ip", "address", "add", f"{own.master.address}/24", "dev", "eth0")
    own.start()
    upgrade_worker(own, "--master", own.master.address)

    own.airflow.finish("visits", waiting)
    assert own.sql(LOADS) == [{"loads": 2}]
    assert "written" in own.airflow.log("visits", first, "bronze.visits")
    assert re.search(r"desk +up +\d/3", own.pilake("worker", "ls").stdout)
    assert "99.0.0" in own.on_worker("desk", "sh", "-c", "ls /var/lib/pilake/kept && pilake --version").stdout


def test_another_s3_server_stands_in_for_minio(own):
    nas = own.network.host("nas", engine=False)
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "data")).joinpath("mine").mkdir(parents=True)
        lake = {
            "PILAKE_LAKE": "s3://mine/lake",
            "AWS_ENDPOINT_URL": f"http://{nas.address}:9000",
            "PILAKE_S3_CA_FILE": "",
        }
        lake |= {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "tester-secret"}
        env = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": "tester-secret", "MINIO_UPDATE": "off"}
        with (own.root / ".env").open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in lake.items())
        command = [*nas.enter, conda_bin("minio-server") / "minio", "server", data]
        with running(command, Path(folder, "log"), env={**os.environ, **env, "HOME": folder}):
            own.start("--own-s3")
            upgrade_worker(own)
            own.airflow.run("visits")
            assert own.sql(LOADS) == [{"loads": 1}]
        assert (data / "mine/lake/01_bronze/visits").is_dir()
    assert not own.master.containers("label=com.docker.compose.service=minio")
