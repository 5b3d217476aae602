"""Stands in for an Airbyte server, which cannot be installed here.

Requests and replies are validated against the official `airbyte-api` models. A sync runs a real connector, and lands
its records on a real S3 server in the S3 destination's layout. The quirks are those of the platform's source code.
"""

import gzip
import io
import itertools
import json
import re
import secrets
import subprocess
import threading
import time
import uuid
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from airbyte_api import models
from minio import Minio

from pilake.sources.jsontext import parse_json, to_json

PUBLIC = "/api/public/v1"
WORKSPACE = "7f9b1c1e-0000-4000-8000-000000000001"
DEFINITIONS = {"dfd88b22-b603-4c3d-aad7-3701784586b1": "faker", "b2e713cd-cc36-4c0a-b5bd-b47cb8a0561e": "mongodb-v2"}
FINAL = ("succeeded", "failed", "cancelled")


class Problem(Exception):
    def __init__(self, status, title, message):
        self.status = status
        self.body = {"status": status, "type": "about:blank", "title": title, "data": {"message": message}}


def conforming(model, body):
    """The models ignore keys that they do not know, so a misspelt one is found by its absence from the dump."""
    dumped = getattr(models, model).model_validate(body).model_dump(by_alias=True, mode="json")
    unknown = _keys(body) - _keys(dumped)
    if model.startswith("Source"):  # a test's source has settings of its own
        unknown = {key for key in unknown if "/configuration/" not in key}
    assert not unknown, f"{model} has no {unknown}"
    return body


def _keys(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in _keys(item, path)}
    if not isinstance(value, dict):
        return set()
    return {key for name, item in value.items() for key in (f"{path}/{name}", *_keys(item, f"{path}/{name}"))}


class Airbyte:
    def __init__(self, folder, connectors):
        self.folder, self.connectors = Path(folder), connectors
        self.url, self.secret = "", secrets.token_hex(8)
        self.objects = {"sources": {}, "destinations": {}, "connections": {}}
        self.jobs, self.states, self.tokens, self.failures = {}, {}, {}, {}
        self.requests, self.mistakes, self.threads = [], [], []
        self.token_seconds = 900
        self.records_per_file = 1000
        self.generations = Counter()
        self.attempts = 1  # a sync succeeds at this attempt
        self.slow_starts = 0  # this many jobs do not start within the minute that the server waits
        self.outages = 0  # this many requests are answered with 503
        self.may_finish = threading.Event()  # while it is clear, a job lands its files and then stays under way
        self.may_finish.set()
        self._lock, self._numbers = threading.Lock(), itertools.count(1)

    @property
    def connection(self):
        """The value of AIRFLOW_CONN_<ID>."""
        return json.dumps(
            {"conn_type": "airbyte", "host": self.url + PUBLIC, "login": "client", "password": self.secret}
        )

    def answer(self, method, url, token, body):
        path, query = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        with self._lock:
            self.requests.append((method, path.removeprefix(PUBLIC)))
            if self.outages:
                self.outages -= 1
                raise Problem(503, "unavailable", "starting")
            if path == f"{PUBLIC}/health":
                return "Successful operation"
            if path == f"{PUBLIC}/applications/token":
                return self._token(body)
            if self.tokens.get(token, 0) < time.monotonic():
                raise Problem(401, "unauthorized", "Unauthorized")
            if path.startswith("/api/v1/"):
                return self._internal(path.removeprefix("/api/v1"), body)
            kind, _, name = path.removeprefix(f"{PUBLIC}/").partition("/")
            return (
                self._job(method, name, query, body)
                if kind == "jobs"
                else self._object(method, kind, name, query, body)
            )

    def _token(self, body):
        if (body["client_id"], body["client_secret"]) != ("client", self.secret):
            raise Problem(400, "bad-request", "Invalid client id or token")
        token = secrets.token_hex(8)
        self.tokens[token] = time.monotonic() + self.token_seconds
        return {"access_token": token, "token_type": "Bearer", "expires_in": self.token_seconds}

    def _object(self, method, kind, name, query, body):
        if kind == "workspaces":
            found = [{"workspaceId": WORKSPACE, "name": "Default", "dataResidency": "auto", "notifications": {}}]
            return _page("WorkspacesResponse", found, query)
        model, stored = kind[:-1].capitalize(), self.objects[kind]
        if method == "GET" and not name:
            return _page(f"{model}sResponse", list(map(_masked, stored.values())), query)
        if method == "POST":
            name = self.create(kind, conforming(f"{model}CreateRequest", body))
        elif name not in stored:
            raise Problem(404, "resource-not-found", f"Could not find a resource for: {name}")
        elif method != "GET":
            if "configurations" in body:  # The server forgets the state of a stream that is no longer selected.
                before, after = ({s["name"] for s in one["configurations"]["streams"]} for one in (stored[name], body))
                self._clear(name, before - after)
            stored[name] |= conforming(f"{model}{method.capitalize()}Request", body)
        return conforming(f"{model}Response", _masked(stored[name]))

    def create(self, kind, body):
        name = str(uuid.uuid4())
        made = {f"{kind[:-1]}Id": name, "workspaceId": WORKSPACE, "createdAt": 1}
        if kind == "connections":
            assert body["configurations"]["streams"], "with no streams, all would be synced in overwrite mode"
            made |= {"status": "active", "tags": [], "schedule": {"scheduleType": "manual"}}
        elif kind == "sources":
            made |= {"definitionId": name, "sourceType": DEFINITIONS.get(body.get("definitionId"))}
            made["sourceType"] = made["sourceType"] or body["configuration"]["sourceType"]
        else:
            made |= {"definitionId": name, "destinationType": "s3"}
        self.objects[kind][name] = made | body
        return name

    def _job(self, method, name, query, body):
        if method == "POST":
            return conforming("JobResponse", dict(self.start(**conforming("JobCreateRequest", body))))
        if not name:
            found = [dict(job) for job in self.jobs.values() if job["connectionId"] == query["connectionId"]]
            return _page("JobsResponse", found[::-1] if query.get("orderBy") == "createdAt|DESC" else found, query)
        if int(name) not in self.jobs:
            raise Problem(409, "state-conflict", f"Could not find job with id: {name}")
        job = self.jobs[int(name)]
        if method == "DELETE":  # whichever job of that connection is under way
            for other in self._active(job["connectionId"]):
                other["status"] = "cancelled"
        elif job["status"] not in FINAL:
            job["status"] = {"pending": "queued", "running": "incomplete"}.get(job["status"], "running")
        return conforming("JobResponse", dict(job))

    def _active(self, connection_id):
        return [
            job for job in self.jobs.values() if job["connectionId"] == connection_id and job["status"] not in FINAL
        ]

    def start(self, connectionId, jobType="sync", streams=None):
        if self.objects["connections"][connectionId]["status"] != "active" or self.slow_starts:
            self.slow_starts = max(self.slow_starts - 1, 0)
            raise Problem(409, "state-conflict", "Could not fulfill request")
        if self._active(connectionId):
            raise Problem(409, "try-again-later", f"A sync is already running for: {connectionId}")
        number = next(self._numbers)
        job = {"jobId": number, "connectionId": connectionId, "jobType": jobType, "status": "pending"}
        self.jobs[number] = job = job | {"startTime": "2026-01-01T00:00:00Z"}
        selected = list(self.objects["connections"][connectionId]["configurations"]["streams"])
        self.threads.append(threading.Thread(target=self._work, args=(job, selected, streams), daemon=True))
        self.threads[-1].start()
        return job

    def _internal(self, path, body):
        if path == "/jobs/get":
            summary = {"failures": self.failures.get(body["id"], [])}
            attempts = [{"attempt": {"id": n, "failureSummary": summary}} for n in range(self.attempts)]
            return {"job": {"id": body["id"]}, "attempts": attempts}
        if path == "/connections/get":
            streams = self.objects["connections"][body["connectionId"]]["configurations"]["streams"]
            return {"syncCatalog": {"streams": [{"stream": {"name": stream["name"]}} for stream in streams]}}
        assert path == "/connections/reset/stream"
        names = [stream["streamName"] for stream in body["streams"]]
        return {"job": {"id": self.start(body["connectionId"], "reset", names)["jobId"]}, "attempts": []}

    def _work(self, job, selected, only):
        try:
            failures = []
            if job["jobType"] == "sync":
                for attempt in range(1, self.attempts + 1):
                    failures = self._sync(job, selected, broken=attempt < self.attempts)
            else:
                self._clear(job["connectionId"], only or [stream["name"] for stream in selected])
        except Exception as error:
            self.mistakes.append(repr(error))
            failures = [{"failureOrigin": "airbyte_platform", "externalMessage": repr(error)}]
        self.may_finish.wait(120)
        with self._lock:
            if job["status"] not in FINAL:
                self.failures[job["jobId"]] = failures
                job["status"] = "failed" if failures else "succeeded"

    def _clear(self, connection_id, names):
        for name in names:
            self.states.pop((connection_id, name), None)

    def _sync(self, job, selected, broken):
        """One attempt. A broken one lands half of its records and saves no state."""
        connection = self.objects["connections"][job["connectionId"]]
        source = self.objects["sources"][connection["sourceId"]]
        catalog, states = [], []
        for stream in selected:
            incremental, key = stream["syncMode"].startswith("incremental"), (job["connectionId"], stream["name"])
            modes = ["full_refresh", "incremental"]
            described = {"name": stream["name"], "json_schema": {}, "supported_sync_modes": modes}
            catalog.append({"stream": described, "sync_mode": modes[incremental], "destination_sync_mode": "append"})
            states += [self.states[key]] if incremental and key in self.states else []
            self.generations[key] += not incremental  # Every attempt reads a full refresh anew.
        inputs = {"config": source["configuration"], "catalog": {"streams": catalog}}
        command = [*map(str, self.connectors[source["sourceType"]]), "read"]
        for name, content in (inputs | ({"state": states} if states else {})).items():
            (path := self.folder / f"{job['jobId']}-{name}.json").write_bytes(to_json(content))
            command += [f"--{name}", str(path)]
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
        messages = [parse_json(line) for line in done.stdout.splitlines() if line.startswith(b"{")]
        records = [message["record"] for message in messages if message["type"] == "RECORD"]
        for stream in selected:
            own = [record for record in records if record["stream"] == stream["name"]]
            self._land(job, connection, stream["name"], own[: (len(own) + 1) // 2] if broken else own)
        for message in messages:
            if message["type"] == "STATE" and not broken:
                name = message["state"]["stream"]["stream_descriptor"]["name"]
                self.states[job["connectionId"], name] = message["state"]
            elif message["type"] == "CONTROL":
                source["configuration"] = message["control"]["connectorConfig"]["config"]
        job["rowsSynced"] = len(records)
        errors = [error for message in messages if (error := message.get("trace", {}).get("error"))]
        errors = errors or ([{"message": "Something went wrong in the connector."}] if done.returncode else [])
        return [
            {"failureOrigin": "source", "failureType": error.get("failure_type"), "externalMessage": error["message"]}
            for error in errors
        ]

    def _land(self, job, connection, stream, records):
        settings = self.objects["destinations"][connection["destinationId"]]["configuration"]
        keys = settings["access_key_id"], settings["secret_access_key"]
        store = Minio(urlsplit(settings["s3_endpoint"]).netloc, *keys, secure=False)
        namespace = connection.get("namespaceFormat") or ""
        start = f"{settings['s3_bucket_path']}/{namespace}/{connection.get('prefix', '')}{stream.replace(' ', '_')}/"
        start = re.sub("/+", "/", start) + f"{time.strftime('%Y_%m_%d')}_{time.time_ns() // 10**6}_"
        for part, first in enumerate(range(0, len(records), self.records_per_file)):
            some, generation = (
                records[first : first + self.records_per_file],
                self.generations[job["connectionId"], stream],
            )
            suffix, content = _file(settings["format"], job, some, generation)
            store.put_object(settings["s3_bucket_name"], f"{start}{part}{suffix}", io.BytesIO(content), len(content))


def _file(form, job, records, generation):
    flat = form["format_type"] == "Parquet" or form.get("flattening") == "Root level flattening"
    rows = [
        {
            "_airbyte_raw_id": str(uuid.uuid4()),
            "_airbyte_extracted_at": record["emitted_at"],
            "_airbyte_meta": {"sync_id": job["jobId"], "changes": record.get("meta", {}).get("changes", [])},
            "_airbyte_generation_id": str(generation) if generation % 2 else generation,  # Both forms occur.
            **(record["data"] if flat else {"_airbyte_data": record["data"]}),
        }
        for record in records
    ]
    if form["format_type"] == "Parquet":
        pq.write_table(pa.Table.from_pylist(json.loads(to_json(rows))), buffer := io.BytesIO())
        return ".parquet", buffer.getvalue()
    lines = b"".join(to_json(row) + b"\n" for row in rows)
    plain = form.get("compression", {}).get("compression_type") == "No Compression"
    return (".jsonl", lines) if plain else (".jsonl.gz", gzip.compress(lines))


def _masked(stored):
    if "configuration" not in stored:
        return stored
    hidden = {name: "*" * 10 for name in stored["configuration"] if re.search("secret|password|access_key", name)}
    kind = {"sourceType": stored["sourceType"]} if "sourceType" in stored else {}
    return stored | {"configuration": stored["configuration"] | hidden | kind}


def _page(model, found, query):
    offset, limit = int(query.get("offset", 0)), int(query.get("limit", 20))
    assert limit <= 100
    page = found[offset : offset + limit]
    # `next` is set on every page that is not empty, under the server's own idea of its address.
    return conforming(model, {"data": page, "next": "http://airbyte.invalid/next" if page else ""})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            status, reply = 200, self.server.airbyte.answer(self.command, self.path, token, body and json.loads(body))
        except Problem as problem:
            status, reply = problem.status, problem.body
        except Exception as error:
            self.server.airbyte.mistakes.append(f"{self.command} {self.path}: {error!r}"[:2000])
            status, reply = 422, {"title": "unprocessable-entity"}
        content = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def airbyte_server(folder, connectors):
    """`connectors` gives the command of each source type. Leaving the block fails if the models refused anything."""
    airbyte = Airbyte(folder, connectors)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.airbyte, airbyte.url = airbyte, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield airbyte
        finally:
            airbyte.may_finish.set()
            server.shutdown()
            for thread in airbyte.threads:
                thread.join()
            assert not airbyte.mistakes, airbyte.mistakes
