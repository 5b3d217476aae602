"""Connections that a person makes in the master's UI."""

import json
import os
from pathlib import Path

import pymysql
import pytest

from pilake.sources.http import oauth
from tests.connectors.servers import mariadb_server
from tests.serving.helpers import chromium, new_page
from tests.support.cluster_usage import oom_kills

pytestmark = pytest.mark.docker

# Each type's name in the form, with its name in Airflow's database and the label of its host.
TYPES = {
    "Postgres": ("postgres", "Host"),
    "Microsoft SQL Server": ("mssql", "Host"),
    "Oracle": ("oracle", "Host"),
    "SQLite": ("sqlite", "File"),
    "MongoDB": ("mongo", "Host"),
    "HTTP": ("http", "URL"),
    "Airbyte": ("airbyte", "Server URL"),
    "Portainer": ("portainer", "URL"),
    "Docker": ("docker", "Registry URL"),
    "SMTP": ("smtp", "Host"),
    "Generic": ("generic", "Host"),
}


def log_in(page, url, password):
    page.goto(f"{url}/connections")
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill(password)
    page.locator("button[type=submit]").click()


def add_connection(page, conn_id, kind, fields, screenshot=None):
    """Fill in and save the form. `fields` has the values by their labels."""
    page.get_by_role("button", name="Add Connection").click()
    form = page.get_by_role("dialog")
    form.locator("input[name=connection_id]").fill(conn_id)
    form.get_by_role("combobox").first.fill(kind)
    page.get_by_role("option", name=kind, exact=True).click()
    for label, value in fields.items():
        form.get_by_label(label, exact=True).fill(str(value))
    if screenshot:
        page.screenshot(path=screenshot)
    form.get_by_role("button", name="Save").click()
    form.wait_for(state="hidden")


@pytest.fixture
def page(cluster):
    """The page of connections. Those that a test adds are removed afterwards."""

    def stored():
        return {found["connection_id"] for found in cluster.airflow.call("GET", "/connections")["connections"]}

    before = stored()
    with chromium() as browser:
        page, url = new_page(browser), f"http://127.0.0.1:{cluster.master.forward(8080)}"
        log_in(page, url, cluster.settings["PILAKE_MASTER_ADMIN_PASSWORD"])
        yield page
    for conn_id in stored() - before:
        cluster.airflow.call("DELETE", f"/connections/{conn_id}")


def test_a_mysql_connection_made_in_the_form_loads_a_table(cluster, page, tmp_path):
    host = cluster.network.host("erp", engine=False)
    with host.inside(), mariadb_server(also_on=host.address) as server:
        with pymysql.connect(host="127.0.0.1", port=server.port, user=server.user, password=server.password) as session:
            session.query("CREATE DATABASE erp CHARACTER SET utf8mb4")
            session.query("CREATE TABLE erp.sellers AS SELECT 1 AS id, 'Conceição' AS name UNION SELECT 2, 'João'")
        fields = {"Host": host.address, "Port": server.port, "Database": "erp"}
        fields |= {"Login": server.user, "Password": server.password}
        shot = Path(os.environ.get("PILAKE_SCREENSHOTS", tmp_path), "mysql-connection.png")
        add_connection(page, "erp", "MySQL", fields, shot)
        pipeline = "retries: 0\nbronze:\n  erp_sellers: {source: sql, connection: erp, table: sellers}\n"
        cluster.deploy({"dags/pipelines/from_mysql.yml": pipeline})
        run = cluster.airflow.trigger("from_mysql")
        cluster.airflow.finish("from_mysql", run)
    rows = cluster.sql("SELECT id, name FROM bronze.erp_sellers ORDER BY id")
    assert rows == [{"id": 1, "name": "Conceição"}, {"id": 2, "name": "João"}]
    assert server.password not in cluster.airflow.log("from_mysql", run, "bronze.erp_sellers")


@pytest.mark.long
def test_every_other_documented_type_can_be_made_with_no_heavy_provider_on_the_master(cluster, page):
    for name, (conn_type, label) in TYPES.items():
        add_connection(page, f"made_{conn_type}", name, {label: "example.org"})
        stored = cluster.airflow.call("GET", f"/connections/made_{conn_type}")
        assert (stored["conn_type"], stored["host"]) == (conn_type, "example.org")
        extra = json.loads(stored["extra"] or "{}")
        if conn_type in ("mssql", "oracle"):  # Their extras go to the driver.
            assert not extra
        if conn_type == "http":  # Any other extra would be sent as a header.
            assert set(extra) <= set(oauth.EXTRAS) and not any(extra.values())
    providers = {found["package_name"] for found in cluster.airflow.call("GET", "/providers")["providers"]}
    light = {"celery", "common-compat", "common-io", "common-sql", "docker", "postgres", "smtp", "standard"}
    assert {name.removeprefix("apache-airflow-providers-") for name in providers} == {"pilake", *light}
    assert oom_kills(cluster.master) == 0
