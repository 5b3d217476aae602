"""Declarative connectors, run by Airbyte's real CDK against a server on this machine."""

import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml

import pilake
from pilake.cluster import code
from pilake.errors import ConfigError
from pilake.pipeline.loading import load_plan
from pilake.upkeep.configuration import plain_files
from tests.airbyte.faker import SHARED
from tests.support.tools import sample
from tests.test_docs import blocks

COMPONENTS = """
from dataclasses import dataclass
from airbyte_cdk.sources.declarative.transformations import RecordTransformation

@dataclass
class Shout(RecordTransformation):
    def transform(self, record, **_):
        record["name"] = record["name"].upper()
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        found = self.server.answer(url.path, dict(parse_qsl(url.query)), self.headers)
        content = json.dumps({} if found is None else found).encode()
        self.send_response(404 if found is None else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def api(project):
    project.settings(SHARED)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def manifest():
    def stream(name, **more):
        requester = {"type": "HttpRequester", "url_base": "{{ config['url'] }}", "path": name}
        requester["authenticator"] = {"type": "BearerAuthenticator", "api_token": "{{ config['api_key'] }}"}
        selector = {"type": "RecordSelector", "extractor": {"type": "DpathExtractor", "field_path": ["data"]}}
        schema = {"type": "object", "properties": {"id": {"type": "integer"}}}
        return {
            "type": "DeclarativeStream",
            "name": name,
            "primary_key": "id",
            "retriever": {"type": "SimpleRetriever", "requester": requester, "record_selector": selector},
            "schema_loader": {"type": "InlineSchemaLoader", "schema": schema},
            **more,
        }

    cursor = {"type": "DatetimeBasedCursor", "cursor_field": "day", "datetime_format": "%Y-%m-%d"}
    cursor["start_datetime"] = "2020-01-01"
    cursor["start_time_option"] = {"type": "RequestOption", "inject_into": "request_parameter", "field_name": "since"}
    shout = {"type": "CustomTransformation", "class_name": "source_declarative_manifest.components.Shout"}
    return {
        "version": "6.0.0",
        "type": "DeclarativeSource",
        "spec": {"type": "Spec", "connection_specification": {"type": "object", "required": ["url", "api_key"]}},
        "check": {"type": "CheckStream", "stream_names": ["contacts"]},
        "streams": [stream("contacts", transformations=[shout]), stream("deals", incremental_sync=cursor)],
    }


def declare(project, path="connectors/crm.yaml", **keys):
    project.pipeline("p", {"bronze": {"crm": {"source": "airbyte", "manifest": path, "streams": ["deals"], **keys}}})


@pytest.mark.long
def test_the_documented_manifest_fills_two_tables_and_goes_on_from_its_cursor(project, api):
    deals = [{"id": 1, "day": "2020-03-01"}, {"id": 2, "day": "2020-03-05"}]

    def answer(path, query, headers):
        assert headers["Authorization"] == "Bearer hunter22"
        new = [deal for deal in deals if deal["day"] >= query.get("since", "")]
        return {"data": new if path == "/deals" else [{"id": 7, "name": "Ana"}]}

    api.answer = answer
    project.write("connectors/crm.yaml", yaml.safe_dump(manifest()))
    project.write("connectors/components.py", COMPONENTS)
    project.settings({"AIRFLOW_CONN_CRM": "generic://:hunter22@"})
    [example] = [block for block in blocks("docs/airbyte.md", "yaml") if "manifest:" in block]
    project.pipeline("p", example.replace("https://crm.example.org", api.url))
    project.run("p")
    deals.append({"id": 3, "day": "2020-04-01"})
    assert project.run("p")["bronze.crm"].counts["rows in bronze.crm_deals"] == 2  # The cursor's own day comes again.
    assert project.rows("SELECT id FROM bronze.crm_deals ORDER BY id") == [(1,), (2,), (3,)]
    assert project.rows("SELECT id, name FROM bronze.crm_contacts") == [(7, "ANA")]

    project.write("connectors/crm.yaml", yaml.safe_dump(manifest()).replace("SimpleRetriever", "SimpleRetreiver"))
    with pytest.raises(ConfigError, match=r"connectors/crm.yaml failed in `discover`"):
        project.run("p")


@pytest.mark.long
def test_a_manifest_that_airbyte_publishes_needs_only_another_address(project, api):
    published = sample("airbyte", "xkcd-manifest.yaml")
    api.answer = {f"/{n}/info.0.json": {"num": n, "title": f"Comic {n}"} for n in range(1, 6)}.get
    api.answer = lambda path, *_, find=api.answer: find(path)
    project.write("connectors/crm.yaml", published.read_text().replace("https://xkcd.com", api.url))
    declare(project, streams=["xkcd"], config={"comic_number": "2"})
    project.run("p")
    assert project.rows("SELECT num, title FROM bronze.crm_xkcd ORDER BY num") == [
        (n, f"Comic {n}") for n in range(2, 6)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("streams: [\n", r"connectors/crm.yaml:2 is not valid YAML"),
        ("data: {name: Stripe}\n", "is not an Airbyte manifest"),
        (yaml.safe_dump(manifest()), "no components.py beside it"),
    ],
)
def test_a_file_that_cannot_run_is_refused_before_anything_is_installed(project, text, message):
    project.write("connectors/crm.yaml", text)
    declare(project)
    with pytest.raises(ConfigError, match=message):
        project.run("p")
    assert not (project.workspace.local_dir / "connectors").exists()


def test_check_finds_a_missing_manifest(project):
    declare(project)
    [mistake] = pilake.open(project.root).check()
    assert "There is no file connectors/crm.yaml" in mistake


def test_a_manifest_and_its_classes_reach_workers_and_backups_wherever_they_lie(project):
    names = {"mine/crm.yaml", "mine/components.py", "connectors/unused.yaml"}
    for name in (*names, "mine/notes.txt"):
        project.write(name, "")
    declare(project, "mine/crm.yaml")
    packed = code.pack(project.root, load_plan(project.workspace).code_files(project.root))
    with tarfile.open(fileobj=BytesIO(packed)) as archive:
        assert {one.name for one in archive if one.isfile() and not one.name.startswith("dags")} == names
    assert {f"workspace/{name}" for name in names} <= set(plain_files(project.workspace))
