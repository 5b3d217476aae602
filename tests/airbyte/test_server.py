import json
import subprocess
import threading
import time
from decimal import Decimal

import pytest

from pilake.connections import Connection
from pilake.errors import ConfigError, TransientError
from pilake.lake.report import Report
from pilake.lake.store import BucketStore, open_store
from pilake.pipeline.loading import load_plan
from pilake.project.tables import restore_version
from pilake.sources.airbyte import jobs, provision, read
from pilake.sources.base import SourceContext
from tests.airbyte.conftest import SCRIPTED, SEVERAL, Crm, Things
from tests.airbyte.faker import faker_program
from tests.airbyte.standin import WORKSPACE, airbyte_server, conforming
from tests.support.tools import ROOT, wait_for

FAKER_ID = "dfd88b22-b603-4c3d-aad7-3701784586b1"


@pytest.fixture
def server(project, minio, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "FIRST_POLL", 0.02)
    with airbyte_server(tmp_path, {"faker": SCRIPTED}) as server:
        project.settings(minio.new_lake() | {"AIRFLOW_CONN_AIRBYTE": server.connection})
        yield server


@pytest.fixture
def things(project, server):
    return Things(project, {"server": "airbyte", "connector": "faker"})


@pytest.fixture
def crm(project, server):
    server.connectors["faker"] = SEVERAL
    return Crm(project, {"server": "airbyte", "connector": "faker"})


def landed(project, folder="_airbyte"):
    return [
        entry.key
        for entry in open_store(project.workspace).entries(folder)
        if not entry.key.endswith((".count", ".sent"))
    ]


def statuses(server):
    return [(job["jobType"], job["status"]) for job in server.jobs.values()]


def when(condition, action):
    """Do something on the server while a run waits for it."""
    thread = threading.Thread(target=lambda: (wait_for(condition, "the run", every=0.02), action()), daemon=True)
    thread.start()


def start_run(things, server):
    """A run in a process of its own, whose job has landed its files and is still under way."""
    server.may_finish.clear()
    known = len(server.jobs)
    run = subprocess.Popen(things.project.command("run", "p"), cwd=things.project.root)
    wait_for(
        lambda: "rowsSynced" in server.jobs.get(known + 1, {}) and ("GET", f"/jobs/{known + 1}") in server.requests,
        "a job",
    )
    return run


@pytest.mark.slow
@pytest.mark.long
def test_the_real_faker_connector_syncs_through_minio_into_bronze(project, server):
    server.connectors["faker"], server.records_per_file = [faker_program()], 100
    config = {"count": 250, "seed": 1, "parallelism": 1}
    table = {"source": "airbyte", "server": "airbyte", "connector": "faker", "stream": "users", "config": config}
    project.pipeline("p", {"bronze": {"users": table}})
    project.run("p")
    assert project.rows("SELECT count(*), sum(id), count(address->>'$.city') FROM bronze.users") == [(250, 31375, 250)]
    assert landed(project) == []


def test_objects_are_made_once_and_follow_the_pipeline_file(things, server):
    for number in range(100):  # ours come on the second page
        server.create("sources", {"name": f"other {number}", "configuration": {"sourceType": "faker"}})
    things.project.settings({"AIRFLOW_CONN_SHOP": "generic://user:hunter22@db"})
    things.add(1, 2)
    things.declare({"password": "${password}"}, connection="shop")
    things.run()
    assert things.witnessed()["config"]["password"] == "hunter22"
    things.clear()
    things.add(3)
    things.declare({"seed": 2})
    things.run()
    assert things.witnessed()["config"]["seed"] == 2
    assert things.ids() == [3]
    things.declare(mode="incremental")
    things.run()
    assert [len(found) for found in server.objects.values()] == [101, 1, 1]
    [connection] = server.objects["connections"].values()
    assert connection["configurations"]["streams"] == [{"name": "things", "syncMode": "incremental_append"}]


def test_big_integers_and_long_decimals_survive_the_server(things):
    things.add('{"id": 9007199254740993, "amount": 1234567890.1234567891}')
    things.declare(connector=FAKER_ID)
    things.run()
    assert things.project.rows("SELECT id, amount FROM bronze.things") == [
        (2**53 + 1, Decimal("1234567890.1234567891"))
    ]


def test_files_that_were_committed_and_not_removed_are_not_loaded_again(things, server, monkeypatch):
    server.records_per_file = 2
    things.project.settings({"PILAKE_COMMIT_ROWS": 1})
    things.add(1, 2, 3, 4, 5)
    things.declare(mode="incremental")
    delete = BucketStore.delete

    def failing(store, keys):
        if any(key.endswith(".jsonl.gz") for key in keys):
            raise TransientError("The network is down.")
        delete(store, keys)

    with monkeypatch.context() as patch, pytest.raises(TransientError, match="network is down"):
        patch.setattr(BucketStore, "delete", failing)
        things.run()
    assert (things.ids(), len(landed(things.project))) == ([1, 2], 3)
    things.add(6)
    things.run()
    assert (things.ids(), landed(things.project)) == ([1, 2, 3, 4, 5, 6], [])


@pytest.mark.parametrize("mode", ["incremental", "overwrite"])
def test_a_failed_job_gives_its_reason_and_its_files_count_only_if_the_cursor_passed_them(things, mode):
    error = {"message": "Quota of key hunter22 used up", "failure_type": "transient_error"}
    things.project.settings({"AIRFLOW_CONN_SHOP": "generic://user:hunter22@db"})
    things.add(1, 2)
    things.declare({"after": [json.dumps({"type": "TRACE", "trace": {"error": error}})]}, mode=mode, connection="shop")
    with pytest.raises(TransientError, match=r"job 1 failed: source: Quota of key \*\*\* used up"):
        things.run()
    things.add(3)
    things.declare(mode=mode)
    things.run()
    assert (things.ids(), landed(things.project)) == ([1, 2, 3], [])


def test_a_rebuilt_table_resets_the_servers_cursor(things, server):
    things.add(1, 2)
    things.declare(mode="incremental")
    things.run()
    assert things.run().written == 0
    things.run(rebuild=True)
    assert things.ids() == [1, 2]
    assert [kind for kind, _ in statuses(server)] == ["sync", "sync", "reset", "sync"]


@pytest.mark.slow
def test_a_timeout_or_kill_cancels_the_job(things, server):
    things.declare()
    with start_run(things, server) as run:
        run.terminate()
    assert statuses(server) == [("sync", "cancelled")]


@pytest.mark.slow
def test_a_retry_follows_the_running_job_and_takes_only_its_files(things, server):
    things.add(1, 2)
    things.declare({"exit": 1})
    with pytest.raises(TransientError):
        things.run()
    things.declare()
    with start_run(things, server) as run:
        run.kill()
    server.requests.clear()
    when(lambda: ("POST", "/jobs") in server.requests and ("GET", "/jobs/2") in server.requests, server.may_finish.set)
    things.run()
    assert statuses(server) == [("sync", "failed"), ("sync", "succeeded")]
    assert (things.ids(), landed(things.project)) == ([1, 2], [])


def test_a_running_job_with_other_settings_is_waited_for_and_not_taken(things, server):
    things.add(1)
    things.declare({"day": 1})
    things.run()
    server.may_finish.clear()
    job = server.start(*server.objects["connections"])
    wait_for(lambda: "rowsSynced" in job, "the job")
    things.add(2)
    things.declare({"day": 2})
    when(lambda: ("GET", "/jobs/2") in server.requests, server.may_finish.set)
    things.run()
    assert (things.ids(), len(server.jobs)) == ([1, 2], 3)


def test_a_long_job_outlasts_its_token_an_outage_and_the_status_incomplete(things, server):
    server.token_seconds = 0.3
    server.may_finish.clear()
    things.add(1)
    things.declare()

    def disturb():
        server.outages = 2
        time.sleep(2 * server.token_seconds)
        server.tokens.clear()
        polls = server.requests.count(("GET", "/jobs/1"))
        wait_for(lambda: server.requests.count(("GET", "/jobs/1")) > polls + 1 and not server.outages, "more polls")
        server.may_finish.set()

    when(lambda: server.jobs.get(1, {}).get("status") == "incomplete", disturb)
    things.run()
    assert things.ids() == [1]
    assert server.requests.count(("POST", "/applications/token")) >= 3


def test_airbyte_is_up_only_for_its_sync_and_never_on_the_master(things, server):
    things.add(1)
    things.declare()
    assert load_plan(things.project.workspace).ordered("p")[0].spec.needed_stacks() == []
    things.declare(start_server=True)
    assert load_plan(things.project.workspace).ordered("p")[0].spec.needed_stacks() == ["airbyte"]
    assert "airbyte" not in (ROOT / "docker-compose.master.yml").read_text().lower()


def test_a_server_that_has_just_been_started_is_waited_for(things, server, tmp_path):
    things.add(1)
    things.declare(start_server=True)
    server.outages = 2
    spec = load_plan(things.project.workspace).ordered("p")[0].spec
    context = SourceContext(
        workspace=things.project.workspace, name="things", scratch=tmp_path, report=Report("things")
    )
    assert next(read(spec, context)).data.to_pylist() == [{"id": 1}]
    assert server.requests[:4] == [("GET", "/health")] * 3 + [("POST", "/applications/token")]


def test_refusals_are_not_retried(things, server):
    things.add(1)
    things.declare()
    things.run()
    next(iter(server.objects["connections"].values()))["status"] = "inactive"
    with pytest.raises(ConfigError, match=r"is inactive.*enable the connection"):
        things.run()
    server.secret = "changed"
    with pytest.raises(ConfigError, match="refused the login"):
        things.run()
    things.project.settings({"PILAKE_LAKE": "lake"})
    with pytest.raises(ConfigError, match="this lake is a folder"):
        things.run()


def test_files_that_land_elsewhere_do_not_pass_for_an_empty_stream(things, server, monkeypatch):
    monkeypatch.setattr(server, "_land", lambda *_: None)
    things.add(1)
    things.declare()
    with pytest.raises(ConfigError, match="synced 1 rows, but none landed"):
        things.run()


@pytest.mark.parametrize(
    "form",
    [
        {"format_type": "Parquet"},
        {
            "format_type": "JSONL",
            "flattening": "Root level flattening",
            "compression": {"compression_type": "No Compression"},
        },
    ],
)
def test_a_connection_made_by_hand_is_used_as_it_is_and_lossy_doubles_are_flagged(project, server, form):
    s3, bucket = project.workspace.s3(), project.workspace.lake_url.split("/")[2]
    rows = project.write("rows.jsonl", '{"id": 1, "price": 0.5}\n')
    settings = {"destinationType": "s3", "s3_bucket_name": bucket, "s3_bucket_path": "lake/mine", "format": form}
    settings |= {"s3_endpoint": s3.endpoint, "s3_bucket_region": s3.region}
    settings |= {"access_key_id": s3.access_key, "secret_access_key": s3.secret_key}
    ends = {
        "sourceId": server.create(
            "sources", {"name": "s", "configuration": {"sourceType": "faker", "rows": str(rows)}}
        ),
        "destinationId": server.create("destinations", {"name": "d", "configuration": settings}),
    }
    naming = {"name": "c", "namespaceDefinition": "custom_format", "namespaceFormat": "shop", "prefix": "raw_"}
    streams = {"configurations": {"streams": [{"name": "things", "syncMode": "incremental_append"}]}}
    table = {"source": "airbyte", "server": "airbyte", "stream": "things"}
    table["connection_id"] = server.create("connections", ends | naming | streams)
    open_store(project.workspace).put("mine/shop/raw_things_2/another_stream.jsonl", b'{"id": 9}')

    project.pipeline("p", {"bronze": {"things": table}})
    with pytest.raises(ConfigError, match="needs full_refresh_append"):
        project.run("p")
    project.pipeline("p", {"bronze": {"things": table | {"mode": "incremental"}}})
    report = project.run("p")["bronze.things"]
    assert project.rows("SELECT COLUMNS('^[a-z]') FROM bronze.things") == [(1, 0.5)]
    assert any("price to Parquet as doubles" in text for text in report.warnings) == (form["format_type"] == "Parquet")
    assert landed(project, "mine") == ["mine/shop/raw_things_2/another_stream.jsonl"]
    assert {
        method for method, path in server.requests if not path.startswith(("/jobs", "/app", "/api/v1/jobs/get"))
    } == {"GET"}


def test_one_job_fills_a_table_for_each_stream_and_a_stream_can_join_leave_and_go_back_alone(crm, server):
    streams = {"users": {"mode": "incremental"}, "Order Items": {}}
    crm.add(users=[1], orders=[10], **{"Order Items": [5]})
    crm.declare(streams)
    crm.run()
    crm.add(users=[2], orders=[11], **{"Order Items": [6]})
    crm.declare(streams | {"orders": {"mode": "incremental"}})
    crm.run()
    assert crm.ids("users", "orders", "order_items") == [[1, 2], [10, 11], [5, 6]]
    assert [kind for kind, _ in statuses(server)] == ["sync", "sync"]

    crm.declare(streams)
    crm.run()
    crm.add(orders=[12])
    crm.declare(streams | {"orders": {"mode": "incremental"}})
    assert crm.run().written == 3
    restore_version(crm.project.workspace, "bronze.crm_users", 0)
    assert crm.run().written == 2
    assert crm.ids("users", "orders") == [[1, 2], [10, 11, 12]]
    assert ([len(found) for found in server.objects.values()], landed(crm.project)) == ([1, 1, 1], [])


def test_a_rebuild_that_dies_after_the_reset_doubles_nothing(things, server):
    things.add(1, 2)
    things.declare(mode="incremental")
    things.run()
    things.declare({"exit": 1}, mode="incremental")
    with pytest.raises(TransientError):
        things.run(rebuild=True)
    things.add(3)
    things.declare(mode="incremental")
    things.run()
    assert things.ids() == [1, 2, 3]


def test_a_job_that_the_server_tried_again_gives_each_row_once(crm, server):
    server.attempts = 3
    crm.add(users=[1, 2, 3, 4, 5], orders=[10, 11])
    crm.declare({"users": {}, "orders": {"mode": "incremental", "key": "id"}})
    for _ in range(4):  # Generations pass 9, where they no longer sort as text.
        assert crm.run().warnings == []
        assert crm.ids("users", "orders") == [[1, 2, 3, 4, 5], [10, 11]]
    crm.declare({"users": {}, "orders": {"mode": "incremental"}})
    assert "may have sent rows of bronze.crm_orders twice" in crm.run().warnings[0]


def test_a_token_that_the_server_rotated_is_kept_until_the_settings_change(things, server):
    things.add(1)
    things.declare({"token": "first"})
    things.run()
    [source] = server.objects["sources"].values()
    source["configuration"]["token"] = "rotated"
    things.run()
    assert things.witnessed()["config"]["token"] == "rotated"
    things.declare({"token": "third"})
    things.run()
    assert things.witnessed()["config"]["token"] == "third"


def test_a_server_that_is_slow_to_start_a_job_is_asked_again(things, server):
    things.add(1)
    things.declare()
    server.slow_starts = 7
    with pytest.raises(TransientError, match="did not start a job"):
        things.run()
    things.run()
    assert things.ids() == [1]


def test_a_worker_refuses_a_server_at_localhost_at_once(things, server):
    things.declare()
    things.project.settings({"PILAKE_NETWORK": "pilake"})
    with pytest.raises(ConfigError, match="the worker's own container"):
        things.run()
    assert server.requests == []


def test_a_region_and_an_authority_that_airbyte_does_not_know_are_told_before_the_sync(project):
    lake = {"PILAKE_LAKE": "s3://lake", "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_REGION": "garage"}
    project.settings(
        lake | {"AWS_ENDPOINT_URL": "https://127.0.0.1:1", "PILAKE_S3_CA_FILE": project.write("ca.crt", "")}
    )
    report = Report("bronze.things")
    settings = provision._destination(
        "s3://lake/x", Connection(id="airbyte", type="airbyte"), project.workspace, report
    )
    conforming("DestinationCreateRequest", {"name": "d", "workspaceId": WORKSPACE, "configuration": settings})
    assert ["trust the authority" in report.warnings[0], "in place of garage" in report.warnings[1]] == [True, True]
