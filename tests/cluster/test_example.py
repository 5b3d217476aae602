"""The shipped example of the whole path, on a cluster that is set up as docs/cluster.md says."""

from decimal import Decimal

import pytest
import requests

from tests.airbyte.test_example import counted
from tests.cluster.helpers import trigger_in_browser
from tests.serving.helpers import chromium, new_page
from tests.stacks.helpers import stack_events
from tests.stacks.test_on_cluster import PREFIX, leftovers, spark_master
from tests.support.tools import wait_for

pytestmark = [pytest.mark.docker, pytest.mark.spark, pytest.mark.long, pytest.mark.timeout(2400)]

FOLLOWER = "gold:\n  grocer_total: {sql: SELECT sum(revenue) AS revenue FROM gold.product_revenue}\n"


def active_in_portainer(cluster, host):
    password = cluster.on_worker(host.name, "printenv", "PILAKE_PORTAINER_PASSWORD").stdout
    with host.inside(), requests.Session() as session:
        session.trust_env = False
        login = {"Username": "admin", "Password": password.strip()}
        token = session.post("http://127.0.0.1:9090/api/auth", json=login, timeout=120).json()["jwt"]
        session.cookies.clear()
        stacks = session.get("http://127.0.0.1:9090/api/stacks", headers={"Authorization": f"Bearer {token}"})
    return [stack["Name"] for stack in stacks.json() if stack["Status"] == 1]


def data_files(cluster):
    """The Parquet files of every table, as MinIO keeps them on the master's disk."""
    lake = cluster.root / "master-data/minio/pilake/lake"
    return {path.relative_to(lake) for path in lake.glob("0*/**/*.parquet") if "_delta_log" not in path.parts}


def test_the_grocer_is_triggered_in_the_ui_runs_on_the_spark_stack_and_then_has_nothing_to_do(cluster):
    airflow, hosts = cluster.airflow, list(cluster.workers.values())
    assert "PILAKE_SPARK_MASTER" not in cluster.settings
    cluster.deploy({"dags/pipelines/grocer_follower.yml": FOLLOWER})
    airflow.pause("grocer_follower", False)
    before, applications = data_files(cluster), {}

    def ended():
        for host in hosts:
            for application in (spark_master(host) or {}).get("activeapps", []):
                if application["cores"] and application["name"] not in applications:
                    applications[application["name"]] = active_in_portainer(cluster, host)
        return airflow.call("GET", f"/dags/grocer/dagRuns/{run}")["state"] in ("success", "failed")

    with chromium() as browser:
        run = trigger_in_browser(cluster, new_page(browser), "grocer")
    wait_for(ended, "the example", 1800, 2)
    airflow.finish("grocer", run)
    assert applications == {
        f"pilake {name}": [f"{PREFIX}-spark"] for name in ("silver.sold_items", "gold.product_revenue")
    }
    assert not leftovers(cluster)
    assert [active_in_portainer(cluster, host) for host in hosts] == [[], []]
    assert {"/".join(path.parts[:2]) for path in data_files(cluster) - before} >= {
        *(f"01_bronze/grocer_{stream}" for stream in ("invoices", "items", "events")),
        "02_silver/sold_items",
        "03_gold/product_revenue",
    }
    expected = counted(cluster.root / "examples/grocer")
    rows = cluster.sql("SELECT product, revenue::TEXT AS revenue FROM gold.product_revenue")
    assert expected and {row["product"]: Decimal(row["revenue"]) for row in rows} == expected
    [followed] = wait_for(lambda: airflow.runs("grocer_follower"), "the follower", every=1)
    airflow.finish("grocer_follower", followed["dag_run_id"])

    def announced(run):
        return airflow.call("GET", "/assets/events", params={"source_run_id": run})["asset_events"]

    written = data_files(cluster)
    with stack_events(hosts[0], PREFIX) as on_first, stack_events(hosts[1], PREFIX) as on_second:
        again = airflow.trigger("grocer")
        airflow.finish("grocer", again)
    assert on_first + on_second == []
    assert data_files(cluster) == written
    assert announced(run) and not announced(again)
    assert len(airflow.runs("grocer_follower")) == 1
