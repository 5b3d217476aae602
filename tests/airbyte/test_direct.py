import json
import logging
import subprocess
from datetime import UTC, date, datetime
from decimal import Decimal

import psutil
import pytest

from pilake.errors import ConfigError, TransientError
from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.sources.airbyte import direct
from pilake.sources.airbyte.opening import open_connector
from tests.airbyte.faker import FAKER, SHARED, faker_program
from tests.support.tools import wait_for


def trace(kind, **content):
    return json.dumps({"type": "TRACE", "trace": {"type": kind, "emitted_at": 1, **content}})


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_the_real_faker_connector_loads_typed_rows_and_resumes_from_its_state(project):
    faker_program()
    project.settings(SHARED)
    config = {"count": 250, "seed": 1, "always_updated": False, "parallelism": 1}
    table = {"source": "airbyte", "connector": FAKER, "stream": "users", "config": config, "mode": "incremental"}
    project.pipeline("p", {"bronze": {"users": table}})
    assert project.run("p")["bronze.users"].written == 250
    assert project.run("p")["bronze.users"].written == 0
    assert project.rows("SELECT count(*), sum(id), count(address->>'$.city') FROM bronze.users") == [(250, 31375, 250)]
    assert project.rows("SELECT DISTINCT typeof(created_at) FROM bronze.users") == [("TIMESTAMP WITH TIME ZONE",)]


@pytest.mark.parametrize(
    ("mode", "expected"), [("overwrite", [1, 2, 3]), ("append", [1, 1, 2, 2, 3]), ("incremental", [1, 2, 3])]
)
def test_modes(things, mode, expected):
    things.declare(mode=mode)
    things.add(1, 2)
    things.run()
    things.add(3)
    things.run()
    assert things.ids() == expected
    assert (things.witnessed()["state"] is not None) == (mode == "incremental")


def test_a_crash_saves_state_only_with_the_rows_that_it_covers(things, monkeypatch):
    monkeypatch.setattr(direct, "BATCH_BYTES", 100)
    things.project.settings({"PILAKE_COMMIT_ROWS": 1})
    things.declare({"every": 5}, mode="incremental")
    things.add(*range(1, 21))
    things.crash_after(14)
    with pytest.raises(TransientError, match=r"status 1.*the source went away"):
        things.run()
    assert things.ids() == list(range(1, 11))
    things.crash_after(None)
    things.run()
    assert things.ids() == list(range(1, 21))


@pytest.mark.parametrize(
    ("state", "as_list"),
    [
        ({"data": {"page": 1.5}}, False),
        ({"type": "GLOBAL", "global": {"shared_state": {"lsn": 7}, "stream_states": []}}, True),
    ],
)
def test_legacy_and_global_state_go_back_as_they_came(things, state, as_list):
    things.add(1)
    things.declare({"after": [json.dumps({"type": "STATE", "state": state})]}, mode="incremental")
    things.run()
    things.run()
    assert things.witnessed()["state"] == ([state] if as_list else state["data"])


def test_big_integers_and_long_decimals_reach_silver_exactly(things):
    things.add('{"id": 9007199254740993, "amount": 1234567890.1234567891}')
    things.declare({"properties": {"id": {"type": "integer"}, "amount": {"type": "number"}}})
    things.project.pipeline("q", {"silver": {"things": {"sql": "SELECT id, amount FROM bronze.things"}}})
    things.run()
    things.project.run("q")
    assert things.project.rows("FROM silver.things") == [(2**53 + 1, Decimal("1234567890.1234567891"))]


def test_the_schema_gives_types_and_nothing_that_breaks_it_is_lost(things):
    properties = {
        "id": {"type": "integer"},
        "cpf": {"type": ["null", "string"]},
        "seen": {"type": "string", "format": "date-time"},
        "day": {"type": "string", "format": "date"},
        "unsent": {"type": "boolean"},
    }
    things.add('{"id": 1, "cpf": "00123", "seen": "2026-01-02T03:00:00-03:00", "day": "2026-01-02", "new": [1]}')
    things.add('{"id": 2, "seen": "yesterday"}', '{"id": 3, oops}')
    others = ["a stray print", "[1]", '{"type": "RECORD", "record": {"stream": "parent", "data": {"id": 9}}}']
    things.declare({"properties": properties, "before": others})
    report = things.run()
    assert (report.read, report.written, report.rejected, report.rescued) == (3, 2, 1, 1)
    assert things.project.rows("SELECT cpf, seen, day, new, unsent, _rescued FROM bronze.things ORDER BY id") == [
        ("00123", datetime(2026, 1, 2, 6, tzinfo=UTC), date(2026, 1, 2), "[1]", None, None),
        (None, None, None, None, None, '{"seen":"yesterday"}'),
    ]
    assert b"oops" in things.project.rows("SELECT _raw FROM bronze.things_rejects")[0][0]


@pytest.mark.parametrize(
    ("config", "error", "message"),
    [
        (
            {"after": [trace("ERROR", error={"message": "Bad key", "failure_type": "config_error"})]},
            ConfigError,
            "Bad key",
        ),
        ({"after": [trace("ERROR", error={"message": "Slow down"})], "exit": 1}, TransientError, "Slow down"),
        ({"after": [trace("STREAM_STATUS", stream_status={"status": "INCOMPLETE"})]}, TransientError, "incomplete"),
        ({"rows": "/dev/null", "refuse": "No such user"}, TransientError, "No such user"),
    ],
)
def test_a_failure_leaves_the_last_load_even_if_the_connector_exits_with_zero(things, config, error, message):
    things.add(1)
    things.declare()
    things.run()
    things.add(2)
    things.declare(config)
    with pytest.raises(error, match=message):
        things.run()
    assert things.ids() == [1]


@pytest.mark.parametrize(
    ("config", "keys", "message"),
    [
        ({}, {"stream": "thing"}, "Did you mean 'things'"),
        ({"spaces": ["a", "b"]}, {}, "namespaces: a, b"),
        ({"modes": ["full_refresh"]}, {"mode": "incremental"}, "cannot be read incrementally"),
        ({}, {"command": ["no-such-connector"]}, "cannot be started"),
        ({}, {"image": "airbyte/source-faker"}, "exactly one of"),
        ({"password": "${password}"}, {}, "add `connection`"),
    ],
)
def test_mistakes_are_named(things, config, keys, message):
    things.declare(config, **keys)
    with pytest.raises(ConfigError, match=message):
        things.run()


def test_secrets_reach_the_connector_and_nothing_else(things, caplog, monkeypatch):
    password, token = 'pa"ss/word-123', "token-from-extra"
    connection = {"conn_type": "generic", "port": 5432, "password": password, "extra": {"auth": {"api": token}}}
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", json.dumps(connection))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-lake's-own-key")
    chatter = ["CONFIG", '{"type": "LOG", "log": {"level": "WARN", "message": "CONFIG"}}']
    config = {
        "pw": "${password}",
        "port": "${port}",
        "auth": {"kind": "key"},
        "since": date(2026, 1, 2),
        "before": chatter,
    }
    things.add(1)
    things.declare(config, connection="shop", mode="incremental")
    with caplog.at_level(logging.INFO, "pilake"):
        things.run()
    seen = things.witnessed()
    assert {key: seen["config"][key] for key in ("pw", "port", "auth", "since")} == {
        "pw": password,
        "port": 5432,
        "auth": {"kind": "key", "api": token},
        "since": "2026-01-02",
    }
    stored = [
        path for folder in ("lake", ".pilake") for path in (things.project.root / folder).rglob("*") if path.is_file()
    ]
    everywhere = caplog.text + str([seen["argv"], seen["env"], *(path.read_bytes() for path in stored)])
    assert "***" in caplog.text
    assert [secret for secret in ("word-123", token, "own-key") if secret in everywhere] == []


def test_the_log_of_a_connector_of_personal_data_is_not_shown(things, caplog):
    things.add(1)
    things.declare({"before": ["cannot parse Maria"]}, personal={"subject": "id"})
    with caplog.at_level(logging.INFO, "pilake"):
        things.run()
    assert things.ids() == [1]
    assert "Maria" not in caplog.text


def test_a_rotated_token_is_used_until_the_user_changes_the_settings(things):
    things.add(1)
    things.declare({"token": "first"})
    things.run()
    rotated = things.witnessed()["config"] | {"token": "second"}
    control = json.dumps(
        {"type": "CONTROL", "control": {"type": "CONNECTOR_CONFIG", "connectorConfig": {"config": rotated}}}
    )
    things.declare({"token": "first", "after": [control], "exit": 1})
    with pytest.raises(TransientError):
        things.run()
    things.run()
    assert things.witnessed()["config"]["token"] == "second"
    things.declare({"token": "third"})
    things.run()
    assert things.witnessed()["config"]["token"] == "third"


def test_a_rotated_token_outlives_the_tag_of_its_image(project, tmp_path):
    def config(image):
        spec = AirbyteSource(source="airbyte", image=image, stream="things", config={"token": "first"})
        return open_connector(spec, project.workspace, tmp_path).config

    config("registry:5000/source-crm:1.0").update({"token": "second"})
    images = ["source-crm:1.1", "source-crm", "source-crm:2@sha256:ab12", "source-erp:1.0"]
    assert [config(f"registry:5000/{image}").values["token"] for image in images] == ["second"] * 3 + ["first"]


@pytest.mark.slow
def test_the_connector_and_its_secrets_do_not_outlive_a_killed_run(things):
    things.declare({"sleep": 600})
    with subprocess.Popen(things.project.command("run", "p"), cwd=things.project.root) as run:
        seen = wait_for(things.witnessed, "the connector")
        run.kill()
    wait_for(lambda: gone(seen["pid"]), "the connector to end")
    wait_for(lambda: not list(things.project.root.rglob("config.json")), "its files to be removed")
