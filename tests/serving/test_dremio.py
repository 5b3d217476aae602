"""The contract with Dremio: against the stand-in, and against a real server if PILAKE_TEST_DREMIO_URL is set.

The real server must be a new one, or have the user `pilake` with PILAKE_TEST_DREMIO_PASSWORD, and must reach the
tests' MinIO on 127.0.0.1, as one run with `--network host` does. Its spaces and its source `lake` are replaced.
"""

import json
import os

import certifi
import pytest

from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.lake.management import restore_table
from pilake.pipeline.loading import load_plan
from pilake.pipeline.serving import TIERS
from pilake.serving import dremio_api
from pilake.serving.dremio_api import Dremio
from pilake.serving.dremio_sql import translate
from pilake.serving.http import Login, RefusedError
from pilake.serving.publish import publish
from tests.serving.dremio_standin import Catalog, rest_server
from tests.serving.helpers import add_order, copy_shop, edit
from tests.support.tools import free_port

REAL = os.environ.get("PILAKE_TEST_DREMIO_URL")
PASSWORD = os.environ.get("PILAKE_TEST_DREMIO_PASSWORD", "contract-test-1")


@pytest.fixture
def standin():
    catalog = Catalog()
    catalog.max_children = 2
    server = rest_server(catalog, ("127.0.0.1", 0))
    catalog.login = Login(f"http://127.0.0.1:{server.server_port}", "pilake", PASSWORD)
    yield catalog
    server.shutdown()
    server.server_close()


@pytest.fixture(params=["stand-in", "real"] if REAL else ["stand-in"])
def dremio(request):
    real = request.param == "real"
    return Dremio(Login(REAL, "pilake", PASSWORD) if real else request.getfixturevalue("standin").login)


@pytest.fixture
def s3_shop(project, minio):
    project.settings(minio.new_lake())
    return copy_shop(project)


def published(project, login, pipeline=None):
    project.settings({"PILAKE_DREMIO_URL": login.url, "PILAKE_DREMIO_PASSWORD": login.password})
    return publish(project.workspace, load_plan(project.workspace), pipeline)


def views(dremio):
    return {".".join(child["path"]) for tier in TIERS for child in dremio.children([tier])}


def orders(dremio):
    return next(dremio.rows("SELECT sum(orders) AS n FROM application.region_ranking"))["n"]


def test_the_first_user_is_made_once_and_a_wrong_password_is_not_retried(dremio):
    for client in (dremio, Dremio(dremio.login)):
        assert list(client.rows("SELECT 1 AS n")) == [{"n": 1}]
    with pytest.raises(ConfigError, match="refused the password") as refusal:
        Dremio(Login(dremio.login.url, "pilake", "wrong-password-1")).at(["staging"])
    assert "wrong-password-1" not in str(refusal.value)


def test_an_expired_token_is_renewed(dremio):
    dremio.session.headers["Authorization"] = "_dremioexpired"
    Dremio(dremio.login).log_in()
    assert dremio.at(["no", "such thing/at all"]) is None


def test_results_come_in_pages_and_errors_give_dremios_reason(dremio):
    digits = "(VALUES " + ", ".join(f"({n})" for n in range(11)) + ")"
    sql = f"SELECT a.n * 121 + b.n * 11 + c.n AS n FROM {digits} a(n), {digits} b(n), {digits} c(n) ORDER BY 1"
    assert [row["n"] for row in dremio.rows(sql)] == list(range(1331))
    with pytest.raises(RefusedError, match="not found"):
        dremio.execute("SELECT * FROM nowhere.nothing")


def test_publishing_follows_new_rows_columns_and_tables_and_what_is_no_longer_served(s3_shop, dremio):
    s3_shop.run("shop")
    assert published(s3_shop, dremio.login) == ["Dremio"]
    staging = {"staging.gold_revenue", "staging.silver_orders", "staging.silver_stores"}
    assert views(dremio) == {*staging, "business.sales", "application.region_ranking"}
    assert orders(dremio) == 59

    def change(file):
        file["gold"]["revenue"]["sql"] = file["gold"]["revenue"]["sql"].replace("region,", "region, [1, 2] AS list,")
        file["gold"]["extra"] = {"sql": "SELECT 1 AS value"}
        file["silver"]["stores"]["serve"] = False
        file["views"]["business"]["months"] = "SELECT month, count(*) AS n FROM gold.revenue GROUP BY ALL ORDER BY ALL"

    mine = {"entityType": "dataset", "type": "VIRTUAL_DATASET", "path": ["business", "mine"], "sql": "SELECT 1 AS n"}
    dremio.create(mine)
    edit(s3_shop, "shop", change)
    add_order(s3_shop, 61, "1.00")
    s3_shop.run("shop")
    published(s3_shop, dremio.login, "shop")
    assert orders(dremio) == 60
    assert json.loads(next(dremio.rows("SELECT * FROM staging.gold_revenue"))["list"]) == [1, 2]
    assert [row["n"] for row in dremio.rows("SELECT * FROM business.months")] == [3, 3, 3, 1]
    assert {"staging.gold_extra", "business.mine"} <= views(dremio) and "staging.silver_stores" not in views(dremio)
    bucket = s3_shop.lake.store.bucket
    for hidden in ('"01_bronze"."orders"', '"02_silver"."stores"', '"02_silver"."orders_rejects"'):
        with pytest.raises(RefusedError):
            dremio.execute(f'SELECT * FROM "lake"."{bucket}"."lake".{hidden}')
    dremio.change("DELETE", dremio.at(mine["path"]))


def test_a_restored_table_has_its_rows(s3_shop, dremio):
    s3_shop.run("shop")
    version = s3_shop.lake.require("gold.revenue").version
    add_order(s3_shop, 61, "1.00")
    s3_shop.run("shop")
    restore_table(s3_shop.lake, "gold.revenue", version)
    published(s3_shop, dremio.login)
    assert orders(dremio) == 59


def test_a_private_authority_is_named_as_the_cause_of_a_refused_source(s3_shop, standin):
    standin.trusting = False
    secure = f"https://127.0.0.1:{free_port()}"
    s3_shop.settings({"PILAKE_READER_ENDPOINT": secure, "PILAKE_S3_CA_FILE": certifi.where()})
    with pytest.raises(PilakeError, match=r"Could not connect.*trust store"):
        published(s3_shop, standin.login)


def test_a_view_that_dremio_refuses_does_not_hold_back_the_others(s3_shop, dremio):
    business = {
        "broken": "SELECT nope FROM gold.revenue",
        "own": {"sql": "SELECT * EXCLUDE (month) FROM gold.revenue", "dremio_sql": "SELECT 7 AS n;"},
    }
    edit(s3_shop, "shop", lambda file: file["views"]["business"].update(business))
    s3_shop.run("shop")
    with pytest.raises(PilakeError, match=r"(?s)business\.broken: .*nope.*dremio_sql") as failure:
        published(s3_shop, dremio.login)
    assert not failure.value.retryable
    assert orders(dremio) == 59 and list(dremio.rows("SELECT * FROM business.own")) == [{"n": 7}]


def test_publishing_again_changes_nothing_and_a_run_refreshes_the_metadata(s3_shop, standin):
    s3_shop.run("shop")
    published(s3_shop, standin.login)
    assert standin.options == {"dremio.ui.outside_communication_disabled": "true"}
    assert standin.entities["lake",]["config"]["accessKey"] != s3_shop.lake.store.s3.access_key
    standin.changes.clear()
    assert "Published in Dremio." in s3_shop.cli("publish", check=True).stdout
    add_order(s3_shop, 61, "1.00")
    s3_shop.settings({"PILAKE_DREMIO_URL": ""})
    s3_shop.run("shop")
    assert orders(Dremio(standin.login)) == 59  # Dremio caches a table's files, and this run has not published.
    s3_shop.settings({"PILAKE_DREMIO_URL": standin.login.url})
    s3_shop.cli("run", "shop", check=True)
    assert orders(Dremio(standin.login)) == 60 and standin.changes == []

    standin.ready = False
    assert "Warning: Dremio" in s3_shop.cli("run", "shop", check=True).stderr


def test_a_run_that_changed_nothing_publishes_only_what_is_missing(s3_shop, standin):
    def run_publishes():
        standin.jobs.clear()
        s3_shop.run("shop")
        return bool(standin.jobs)

    s3_shop.settings({"PILAKE_DREMIO_URL": standin.login.url, "PILAKE_DREMIO_PASSWORD": PASSWORD})
    assert run_publishes() and not run_publishes()
    edit(s3_shop, "shop", lambda file: file["views"]["business"].update(one="SELECT 1 AS n FROM gold.revenue"))
    assert run_publishes() and "business.one" in views(Dremio(standin.login))
    standin.ready = False
    with pytest.raises(TransientError):
        published(s3_shop, standin.login)
    standin.ready = True
    assert run_publishes()
    standin.entities.clear()
    s3_shop.run("shop")
    assert orders(Dremio(standin.login)) == 59


def test_outages_are_transient_and_a_stuck_job_is_cancelled(standin, monkeypatch):
    with pytest.raises(TransientError, match="does not answer"):
        Dremio(Login(f"http://127.0.0.1:{free_port()}", "pilake", PASSWORD)).at(["x"])
    standin.ready = False
    with pytest.raises(TransientError, match="not ready"):
        Dremio(standin.login).at(["x"])
    standin.ready = standin.stuck = True
    monkeypatch.setattr(dremio_api, "JOB_SECONDS", 0.1)
    with pytest.raises(TransientError, match="cancelled"):
        Dremio(standin.login).execute("SELECT 1")
    assert [job["states"] for job in standin.jobs.values()] == [["CANCELED"]]


def test_a_lake_in_a_folder_is_refused(shop, standin):
    with pytest.raises(ConfigError, match="needs the lake on S3"):
        published(shop, standin.login)


def test_translation_quotes_names_and_spells_out_all():
    sql = translate("SELECT month, 1 AS one, sum(x)::INT AS value FROM gold.r GROUP BY ALL ORDER BY ALL DESC")
    assert sql == (
        'SELECT "month", 1 AS "one", CAST(SUM("x") AS INT) AS "value" FROM "staging"."gold_r" AS "r" '
        'GROUP BY "month" ORDER BY 1 DESC, 2 DESC, 3 DESC'
    )


def test_every_served_table_has_a_reader_version_that_dremio_reads(engine):
    """A timestamp without a zone, or a delete kept as a vector, would raise the version to 3."""
    project = engine.project
    naive = "TIMESTAMP_NTZ" if engine.name in ("sail", "spark") else "TIMESTAMP"
    sql = f"SELECT id, name, CAST('2026-01-02 03:04:05' AS {naive}) AS seen FROM bronze.people"
    modes = {"overwrite": {}, "append": {}, "upsert": {"key": ["id"]}, "history": {"key": ["id"], "deletes": "purge"}}
    silver = {mode: engine.table(sql, write=mode, **keys) for mode, keys in modes.items()}
    gold = {"all": engine.table("SELECT id, seen FROM silver.upsert")}
    project.pipeline("p", {"bronze": {"people": {"source": "file", "path": "p.csv"}}, "silver": silver, "gold": gold})
    for rows in ("1,Ana\n2,Bia\n3,Caio\n", "1,Ana Maria\n2,Bia\n"):
        project.write("p.csv", f"id,name\n{rows}")
        project.run("p")
    tables = [*(f"silver.{mode}" for mode in modes), "gold.all"]
    for snapshot in map(project.lake.require, tables):
        protocol = snapshot.delta.protocol()
        assert protocol.min_reader_version <= 2 and not protocol.reader_features, snapshot.name
        assert snapshot.version >= 1 and snapshot.schema.field("seen").type.tz == "UTC"
