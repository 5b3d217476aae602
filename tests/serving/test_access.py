"""The read-only keys, on real MinIO."""

import json

import pytest
from deltalake import DeltaTable
from minio import MinioAdmin
from minio.credentials import StaticProvider
from minio.error import MinioAdminException

from pilake.errors import ConfigError, PilakeError
from pilake.lake.minio_users import READER
from pilake.lake.readers import limit_reader_key
from pilake.pipeline.loading import load_plan
from pilake.pipeline.served import served
from pilake.runner.step import run_step
from pilake.serving.access import RECORDS, provide_keys
from tests.serving.helpers import as_reader, edit


@pytest.fixture(params=["master", "any MinIO"])
def keys_of(request, minio):
    """The keys for a project's files as they are now."""

    def keys(project):
        plan = load_plan(project.workspace)
        if request.param == "master":
            limit_reader_key(project.workspace.dotenv, plan, minio.user, minio.password)
        found = provide_keys(project.workspace, project.lake.store, served(plan).tables)
        assert (found[0].id == READER) == (request.param == "master")
        return found

    return keys


def readable(store, key):
    """Of all the lake's objects, those that MinIO lets a key read."""
    reader, found = as_reader(store, key), set()
    for entry in store.entries():
        try:
            reader.get(entry.key)
        except ConfigError:
            continue
        found.add(entry.key)
    return found


def folders(keys):
    return {"/".join(key.split("/")[:2]) for key in keys}


def test_the_key_reads_the_served_tables_and_nothing_else(s3_shop, minio, keys_of):
    s3_shop.run("shop")
    store = s3_shop.lake.store
    for beside in ("02_silver/orders__observations/x", "_privacy/consents/x", "_uploads/ana.csv"):
        store.put(beside, b"private")
    assert "02_silver/orders_rejects" in folders(entry.key for entry in store.entries())
    [key] = keys_of(s3_shop)
    assert keys_of(s3_shop) == [key]
    assert folders(readable(store, key)) == {"02_silver/orders", "02_silver/stores", "03_gold/revenue"}

    reader = as_reader(store, key)
    revenue = DeltaTable(s3_shop.lake.uri("gold.revenue"), storage_options=reader.delta_options())
    assert revenue.count() == 9
    refused = [
        lambda: reader.put("03_gold/revenue/x", b""),
        lambda: list(reader.entries()),
        lambda: reader.folders("_uploads"),
        lambda: reader.folders("01_bronze"),
    ]
    for action in refused:
        with pytest.raises(ConfigError, match="refused access"):
            action()
    log = "03_gold/revenue/_delta_log/00000000000000000000.json"
    with pytest.raises(PilakeError):
        reader.delete([log])
    assert store.get(log)
    admin = MinioAdmin(endpoint=minio.url[7:], credentials=StaticProvider(key.id, key.secret), secure=False)
    with pytest.raises(MinioAdminException, match="403"):
        admin.add_service_account(access_key="another", secret_key="another-secret")


def test_a_table_that_is_no_longer_served_is_closed_to_the_old_key_too(s3_shop, keys_of):
    s3_shop.run("shop")
    [old] = keys_of(s3_shop)
    edit(s3_shop, "shop", lambda file: file["silver"]["orders"].update(serve=False))
    [new] = keys_of(s3_shop)
    assert folders(readable(s3_shop.lake.store, new)) == {"02_silver/stores", "03_gold/revenue"}
    assert "02_silver/orders" not in folders(readable(s3_shop.lake.store, old))


def test_two_hundred_tables_are_all_readable(s3_shop, keys_of):
    names = [f"a_table_with_a_long_name_{number}" for number in range(200)]
    s3_shop.pipeline("shop", {"gold": {name: {"sql": "SELECT 1 AS n"} for name in names}})
    store, keys = s3_shop.lake.store, keys_of(s3_shop)
    assert sorted(table for key in keys for table in key.tables) == sorted(f"gold.{name}" for name in names)
    for key in keys:
        store.put(path := f"03_gold/{key.tables[-1][5:]}/x", b"1")
        assert as_reader(store, key).get(path) == b"1"


def test_the_key_is_revoked_before_an_unserved_table_is_written_though_no_stack_is_up(s3_shop, monkeypatch):
    s3_shop.run("shop")
    store = s3_shop.lake.store
    [key] = provide_keys(s3_shop.workspace, store, ["gold.revenue", "silver.orders"])
    s3_shop.run("shop")
    assert readable(store, key)
    edit(s3_shop, "shop", lambda file: file["silver"]["orders"].update(serve=False))
    readable_at_the_start = []

    def watched(*arguments):
        readable_at_the_start.append(readable(store, key))
        return run_step(*arguments)

    monkeypatch.setattr("pilake.project.table_run.run_step", watched)
    s3_shop.run("shop", only=["silver.orders"], force=True)
    assert readable_at_the_start == [set()]
    assert not readable(store, key) and not list(store.entries(RECORDS))


def test_a_server_that_makes_no_keys_never_gets_the_lakes_own_key_handed_out(s3_shop):
    store = s3_shop.lake.store
    [limited] = provide_keys(s3_shop.workspace, store, ["gold.revenue"])
    helpless = as_reader(store, limited)  # it may make no keys, like a user of some other S3 server
    helpless.get, helpless.put, helpless.delete = store.get, store.put, store.delete
    with pytest.raises(ConfigError, match=r"refused to change a read-only key \(AccessDenied\).*--policy"):
        provide_keys(s3_shop.workspace, helpless, ["silver.orders"])

    printed = json.loads(s3_shop.cli("publish", "--policy", check=True).stdout)
    assert f"arn:aws:s3:::{store.bucket}/lake/03_gold/revenue/*" in printed["Statement"][0]["Resource"]
    s3_shop.settings({"PILAKE_READER_KEY_ID": store.s3.access_key, "PILAKE_READER_SECRET": store.s3.secret_key})
    with pytest.raises(ConfigError, match="must not be the lake's own key"):
        provide_keys(s3_shop.workspace, store, ["gold.revenue"])
    s3_shop.settings({"PILAKE_READER_KEY_ID": "mine", "PILAKE_READER_SECRET": "secret"})
    assert [key.id for key in provide_keys(s3_shop.workspace, store, ["gold.revenue"])] == ["mine"]
