"""The reader as an Airbyte source."""

import json
import sys
from decimal import Decimal
from pathlib import Path

import jsonschema
import psycopg
import pytest
from airbyte_protocol.models import AirbyteMessage

from pilake.sources.nfe.airbyte import main
from tests.nfe.documents import access_key, event, invoice
from tests.support.docker import Network
from tests.support.docker_images import build
from tests.support.tools import ROOT


@pytest.fixture
def ask(project, monkeypatch, capsysbinary):
    """Runs a command of the connector. Gives its exit status and its messages, which the protocol's models accept."""

    def ask(action, **inputs):
        options = [f"--{name}={project.write(f'{name}.json', json.dumps(value))}" for name, value in inputs.items()]
        monkeypatch.setattr(sys, "argv", ["source-nfe", action, *options])
        status = main()
        lines = capsysbinary.readouterr().out.splitlines()
        for line in lines:
            AirbyteMessage.model_validate_json(line)
        return status, list(map(json.loads, lines))

    monkeypatch.chdir(project.root)
    return ask


def payloads(messages, name):
    return [message[name] for message in messages if name in message]


def test_spec_and_check(project, ask):
    _, [message] = ask("spec")
    schema = message["spec"]["connectionSpecification"]
    jsonschema.Draft7Validator.check_schema(schema)
    assert schema["properties"]["database_url"]["airbyte_secret"]

    def check(config):
        jsonschema.validate(config, schema)
        return ask("check", config=config)[1][0]["connectionStatus"]

    assert "No XML or zip file matches" in check({"path": "in"})["message"]
    assert "`database_url`" in check({})["message"]
    project.write("in/1.xml", invoice())
    assert check({"path": "in"}) == {"status": "SUCCEEDED"}
    status, messages = ask("discover", config={})
    assert (status, messages[0]["trace"]["error"]["failure_type"]) == (1, "config_error")


def test_records_fit_their_schemas_and_each_stream_resumes_from_its_own_state(project, ask):
    config = {"path": "in", "keep_xml": True}
    for name, content in {"1": invoice(1), "2": event(access_key(1)), "3": "<cut"}.items():
        project.write(f"in/{name}.xml", content)
    streams = {stream["name"]: stream for stream in ask("discover", config=config)[1][0]["catalog"]["streams"]}
    catalog = {
        "streams": [
            {"stream": one, "sync_mode": "incremental", "destination_sync_mode": "append"} for one in streams.values()
        ]
    }
    status, messages = ask("read", config=config, catalog=catalog)
    records = payloads(messages, "record")
    assert (status, [record["stream"] for record in records]) == (
        0,
        ["invoices", "items", "payments", "events", "rejects"],
    )
    for record in records:
        jsonschema.validate(record["data"], streams[record["stream"]]["json_schema"] | {"additionalProperties": False})
    assert [trace["stream_status"]["status"] for trace in payloads(messages, "trace")] == ["STARTED"] * 5 + [
        "COMPLETE"
    ] * 5

    state = [one for one in payloads(messages, "state") if one["stream"]["stream_descriptor"]["name"] != "items"]
    assert [one["sourceStats"]["recordCount"] for one in state] == [1] * 4
    project.write("in/4.xml", invoice(4))
    records = payloads(ask("read", config=config, catalog=catalog, state=state)[1], "record")
    assert [(record["stream"], record["data"]["chnfe"]) for record in records] == [
        ("invoices", access_key(4)),
        ("payments", access_key(4)),
        ("items", access_key(1)),
        ("items", access_key(4)),
    ]


@pytest.mark.slow
def test_pilakes_airbyte_source_runs_it_on_a_database(project, postgres):
    project.settings({"AIRFLOW_CONN_DB": json.dumps({"conn_type": "generic", "extra": {"database_url": postgres.url}})})
    command = str(Path(sys.executable).with_name("source-nfe"))
    table = {"source": "airbyte", "command": command, "stream": "items", "connection": "db", "mode": "incremental"}
    project.pipeline("p", {"bronze": {"items": table | {"config": {"table": "connector_documents"}}}})
    with psycopg.connect(postgres.url, autocommit=True) as session:
        session.execute("CREATE TABLE connector_documents (id int, xml text)")
        for number, price in [(1, "10.5"), (2, "99999999999.0000000001")]:
            document = invoice(number).replace("<vUnCom>10.5000000000", f"<vUnCom>{price}")
            session.execute("INSERT INTO connector_documents VALUES (%s, %s)", [number, document])
            assert project.run("p")["bronze.items"].written == 1
    assert project.rows("SELECT chnfe, ncm, vuncom FROM bronze.items ORDER BY chnfe") == [
        (access_key(1), "07133399", Decimal("10.5")),
        (access_key(2), "07133399", Decimal("99999999999.0000000001")),
    ]


@pytest.mark.docker
@pytest.mark.long
def test_its_image_reads_a_database(project, monkeypatch):
    image = build("source-nfe:test", ROOT / "src/pilake", ROOT / "src/pilake/sources/nfe/Dockerfile")
    # The container can reach no server, so the document is a constant in a query on an empty SQLite file.
    empty_file = "/opt/venv/lib/python3.11/site-packages/pilake/py.typed"
    database = json.dumps({"conn_type": "sqlite", "host": empty_file})
    config = {"database_url": database, "query": f"SELECT 1 AS id, '{invoice(7)}' AS xml"}
    table = {"source": "airbyte", "image": image.tag, "stream": "invoices", "config": config}
    project.pipeline("p", {"bronze": {"invoices": table}})
    with Network() as network:
        monkeypatch.setenv("DOCKER_HOST", network.host("pc", [image]).env["DOCKER_HOST"])
        project.run("p")
    assert project.rows("SELECT nnf, vnf FROM bronze.invoices") == [(7, Decimal("21.00"))]
