"""Upkeep on the shared cluster. The recovery gives the cluster back with the same tables and secrets."""

import shutil

import pytest

from pilake.lake.locks import hold_lock
from tests.faults.rounds import lake_from_outside

pytestmark = [pytest.mark.docker, pytest.mark.long]

PIPELINE = """
retry_delay: 2s
bronze:
  upkeep_orders: {source: file, path: data/upkeep/*.csv, mode: incremental}
silver:
  upkeep_orders: {sql: SELECT id FROM bronze.upkeep_orders, incremental: true, write: append}
"""
BRONZE = "SELECT * FROM bronze.upkeep_orders ORDER BY id"
COUNT = "SELECT count(*) AS n, count(DISTINCT id) AS ids FROM silver.upkeep_orders"


def upload(cluster, *numbers):
    for number in numbers:
        cluster.write(f"data/upkeep/{number}.csv", "id\n" + "".join(f"{number * 1000 + row}\n" for row in range(1000)))
    cluster.pilake("upload", "data/upkeep")
    shutil.rmtree(cluster.root / "data/upkeep")


def test_a_backup_taken_during_a_run_brings_a_blank_master_back(cluster, tmp_path):
    airflow, backup, secret = cluster.airflow, tmp_path / "backup", tmp_path / "passphrase"
    secret.write_text("correct horse battery")
    cluster.deploy({"dags/pipelines/upkeep.yml": PIPELINE})
    login = {"connection_id": "upkeep_erp", "conn_type": "generic", "host": "erp", "password": "hunter2"}
    airflow.call("POST", "/connections", json=login)
    upload(cluster, 1)
    airflow.run("upkeep")
    upload(cluster, 2, 3)

    # The run is held with bronze loaded and silver under way. It gets further before the master is lost.
    with hold_lock(lake_from_outside(cluster, tmp_path).lake.store, "silver.upkeep_orders"):
        run = airflow.trigger("upkeep")
        airflow.wait_for_task("upkeep", run, "silver.upkeep_orders", "running")
        cluster.pilake("backup", backup, "--passphrase-file", secret)
    airflow.finish("upkeep", run)
    history = cluster.pilake("history", "bronze.upkeep_orders").stdout
    rows, settings = cluster.sql(BRONZE), cluster.settings

    cluster.pilake("master", "down")
    shutil.rmtree(cluster.root)
    cluster.pilake("init", cluster.root, "--empty", cwd=tmp_path)
    said = cluster.pilake("recover", backup, "--passphrase-file", secret).stdout

    assert "cannot be known" in said
    assert cluster.settings == settings
    assert (cluster.sql(BRONZE), cluster.pilake("history", "bronze.upkeep_orders").stdout) == (rows, history)
    assert len(airflow.runs("upkeep")) == 2
    assert airflow.call("GET", "/connections/upkeep_erp")["host"] == "erp"
    assert airflow.finish("upkeep", run)["silver.upkeep_orders"]["try_number"] == 2
    upload(cluster, 4)
    airflow.run("upkeep")
    assert cluster.sql(COUNT) == [{"n": 4000, "ids": 4000}]
    airflow.run("pilake_upkeep")
    for name in cluster.workers:
        cluster.wait_for_worker(name)
