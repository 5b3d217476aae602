"""Stands in for Dremio, which cannot be installed from a package repository.

Routes, errors and paging follow dremio-oss 25.2.0: BootstrapResource, LogInLogOutResource, NoUserFilter,
CatalogResource, CatalogServiceHelper, SQLResource and JobResource. It reads the real S3 server with the key of the
source, keeps each table at the version of its last refresh, and refuses reader versions above 2. Its SQL engine is
DuckDB, so it says little about which SQL Dremio accepts. Run as a program, it also answers on Arrow Flight.
"""

import json
import re
import threading
import uuid
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import duckdb
import pyarrow as pa
import sqlglot
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from pyarrow import dataset, flight
from sqlglot import exp

EXISTING = "$DREMIO_EXISTING_VALUE$"
RESERVED = {"month", "year", "day", "value", "date", "user", "rank"}


class Refusal(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Catalog:
    def __init__(self):
        self.users, self.tokens, self.entities, self.versions, self.jobs, self.options = {}, set(), {}, {}, {}, {}
        self.ready, self.stuck, self.max_children = True, False, 1 << 30
        self.changes = []
        self.trusting = True  # Whether its Java has been given the S3 server's private authority.

    def handle(self, method, path, query, body, authorization):
        if not self.ready:
            raise Refusal(503, "Service Unavailable")
        if path == "/apiv2/server_status":
            return "OK"
        if (method, path) == ("PUT", "/apiv2/bootstrap/firstuser"):
            return self.first_user(body)
        if not self.users:
            raise Refusal(403, "No User Available")
        if (method, path) == ("POST", "/apiv2/login"):
            if self.users.get(body["userName"]) != body["password"]:
                raise Refusal(401, "Login failed: Invalid username or password")
            self.tokens.add(token := uuid.uuid4().hex)
            return {"token": token}
        if re.sub("^(_dremio|Bearer )", "", authorization) not in self.tokens:
            raise Refusal(401, "")
        routes = {
            "GET catalog/by-path/(.*)": lambda rest: self.show(tuple(map(unquote, rest.split("/"))), query),
            "POST catalog": lambda: self.create(body),
            "POST catalog/([^/]+)": lambda key: self.promote(unquote(key), body),
            "PUT catalog/([^/]+)": lambda key: self.update(self.by_id(key), body),
            "DELETE catalog/([^/]+)": lambda key: self.delete(self.by_id(key)),
            "POST sql": lambda: self.submit(body["sql"]),
            "GET job/([^/]+)": self.status,
            "GET job/([^/]+)/results": lambda key: self.results(key, query),
            "POST job/([^/]+)/cancel": lambda key: self.jobs[key].update(states=["CANCELED"]),
        }
        for pattern, route in routes.items():
            if match := re.fullmatch(pattern, f"{method} {path.removeprefix('/api/v3/')}"):
                return route(*match.groups())
        raise Refusal(404, "HTTP 404 Not Found")

    def first_user(self, body):
        if self.users:
            raise Refusal(400, "First user can only be created when no user is already registered")
        if not re.match(r"(?=.*\d)(?=.*[a-zA-Z]).{8,}", body["password"]):
            raise Refusal(400, "Invalid password: must be at least 8 letters long, with a number and a letter")
        self.users[body["userName"]] = body["password"]
        return {"name": body["userName"]}

    def by_id(self, key):
        for path, entity in self.entities.items():
            if entity["id"] == key:
                return path
        raise Refusal(404, f"Could not find entity with id [{key}]")

    def show(self, path, query):
        if path not in self.entities:
            try:
                self.delta(path)
            except (DeltaError, OSError, KeyError):
                raise Refusal(404, f"Could not find entity with path [{list(path)}]") from None
            return {"entityType": "folder", "id": "dremio:/" + "/".join(path), "path": path, "children": []}
        entity = dict(self.entities[path])
        if entity["entityType"] == "source":
            entity["config"] = {**entity["config"], "accessSecret": EXISTING}
        if entity["entityType"] == "space" and (size := min(int(query.get("maxChildren", 1 << 30)), self.max_children)):
            names = sorted(key for key in self.entities if key[:-1] == path and key[-1] > query.get("pageToken", ""))
            entity["children"] = [{"path": key, "type": "DATASET", "datasetType": "VIRTUAL"} for key in names[:size]]
            if len(names) > size:
                entity["nextPageToken"] = names[size - 1][-1]
        return entity

    def save(self, path, entity):
        if entity.get("type") == "VIRTUAL_DATASET":
            if self.entities.get(path[:1], {}).get("entityType") != "space":
                raise Refusal(400, "Virtual datasets can only be saved into spaces or home space.")
            self.query(entity["sql"])
        if entity["entityType"] == "source":
            settings = {item["name"]: item["value"] for item in entity["config"]["propertyList"]}
            if "://" in settings["fs.s3a.endpoint"] or (entity["config"]["secure"] and not self.trusting):
                raise Refusal(400, "Could not connect to S3 source. Check your S3 data source settings.")
        self.changes.append(path)
        self.entities[path] = {**entity, "id": self.entities.get(path, {}).get("id") or str(uuid.uuid4())}
        self.entities[path]["tag"] = uuid.uuid4().hex
        return self.show(path, {})

    def create(self, body):
        path = tuple(body.get("path") or [body["name"]])
        if "id" in body:
            raise Refusal(400, "Dataset id is immutable.")
        if path in self.entities:
            raise Refusal(409, f"An entity with the name [{path[-1]}] already exists.")
        return self.save(path, body)

    def update(self, path, body):
        known = self.entities[path]
        if body.get("id") != known["id"]:
            raise Refusal(404, "Ids must match.")
        if body.get("tag") != known["tag"]:
            raise Refusal(409, "The provided tag does not match the stored one.")
        if body.get("config", {}).get("accessSecret") == EXISTING:
            body["config"]["accessSecret"] = known["config"]["accessSecret"]
        return self.save(path, body)

    def delete(self, path):
        self.changes.append(path)
        del self.entities[path]

    def promote(self, key, body):
        path = tuple(body["path"])
        if key != "dremio:/" + "/".join(path):
            raise Refusal(400, "Entity id does not match the path specified in the dataset.")
        if (body["type"], body.get("format")) != ("PHYSICAL_DATASET", {"type": "Delta"}) or path in self.entities:
            raise Refusal(400, "Can only promote a folder or a file, with its format settings.")
        self.refresh(path)
        return self.save(path, body)

    def delta(self, path, version=None):
        config = self.entities[path[:1]]["config"]
        endpoint = next(item["value"] for item in config["propertyList"] if item["name"] == "fs.s3a.endpoint")
        options = {
            "aws_endpoint_url": f"http{'s' * config['secure']}://{endpoint}",
            "aws_access_key_id": config["accessKey"],
            "aws_secret_access_key": config["accessSecret"],
            "aws_region": "us-east-1",
            "allow_http": "true",
        }
        return DeltaTable("s3://" + "/".join(path[1:]), version=version, storage_options=options)

    def refresh(self, path):
        table = self.delta(path)
        if table.protocol().min_reader_version > 2:
            raise Refusal(400, "Protocol version 3 is incompatible for Dremio plugin")
        self.versions[path] = table.version()

    def scan(self, path):
        """As in DeltaLakeScanPrel: a file that any commit since the last checkpoint removed is not read."""
        table = self.delta(path, self.versions[path])
        whole, removed = table.to_pyarrow_dataset(), set()
        for version in range(table.version(), -1, -1):
            commit = f"_delta_log/{version:020}"
            if whole.filesystem.get_file_info(f"{commit}.checkpoint.parquet").is_file:
                break
            with whole.filesystem.open_input_stream(f"{commit}.json") as log:
                actions = map(json.loads, log.read().splitlines())
                removed |= {action["remove"]["path"] for action in actions if "remove" in action}
        kept = [file for file in whole.get_fragments() if file.path not in removed]
        return dataset.FileSystemDataset(kept, whole.schema, whole.format, whole.filesystem)

    def query(self, sql):
        with duckdb.connect() as database:
            return database.sql(self.expanded(sql, database).sql("duckdb")).to_arrow_table()

    def expanded(self, sql, database):
        try:
            tree = sqlglot.parse_one(sql, read="dremio")
        except sqlglot.ParseError as error:
            raise Refusal(400, f"Failure parsing the query: {error}") from None
        bare = {word.name.lower() for word in tree.find_all(exp.Identifier) if not word.quoted}
        if bare & RESERVED or re.search(r"(?i)\bBY ALL\b|::|\bEXCLUDE\b", sql):
            raise Refusal(400, "Failure parsing the query.")
        for call in list(tree.find_all(exp.Anonymous)):
            if call.name == "CONVERT_FROM":
                call.replace(exp.cast(exp.func("to_json", call.find(exp.Column)), "text"))
        local = {cte.alias for cte in tree.find_all(exp.CTE)}
        for table in [table for table in tree.find_all(exp.Table) if table.db or table.name not in local]:
            path = tuple(part.name for part in table.parts)
            if path not in self.entities:
                raise Refusal(400, f"Object '{path[-1]}' not found")
            if path in self.versions:
                database.register(name := f"t{uuid.uuid4().hex}", self.scan(path))
                inner = exp.select("*").from_(name)
            else:
                inner = self.expanded(self.entities[path]["sql"], database)
            table.replace(inner.subquery(exp.to_identifier(table.alias or path[-1], quoted=True)))
        return tree

    def submit(self, sql):
        job = {"states": ["PENDING", "RUNNING"], "rows": []}
        try:
            if match := re.fullmatch(r'ALTER TABLE (".*") REFRESH METADATA( FORCE UPDATE)?', sql):
                self.refresh(tuple(match[1][1:-1].split('"."')))
            elif match := re.fullmatch(r'ALTER SYSTEM SET "(.*)" = (\w+)', sql):
                self.options[match[1]] = match[2]
            else:
                job["rows"] = self.query(sql).to_pylist()
            job["states"] += [] if self.stuck else ["COMPLETED"]
        except (Refusal, duckdb.Error, DeltaError, OSError) as error:
            job |= {"states": ["PENDING", "FAILED"], "errorMessage": str(error)}
        self.jobs[key := str(uuid.uuid4())] = job
        return {"id": key}

    def status(self, key):
        if key not in self.jobs:
            raise Refusal(404, f"Could not find a job with id [{key}]")
        states = self.jobs[key]["states"]
        state = states.pop(0) if len(states) > 1 else states[0]
        return {"jobState": state, "errorMessage": self.jobs[key].get("errorMessage", "") if state == "FAILED" else ""}

    def results(self, key, query):
        job, offset, limit = self.jobs[key], int(query.get("offset", 0)), int(query.get("limit", 100))
        if limit > 500:
            raise Refusal(400, "limit can not exceed 500 rows")
        if job["states"] != ["COMPLETED"]:
            raise Refusal(400, f"Can not fetch details for a job that is in [{job['states'][0]}] state.")
        return {"rowCount": len(job["rows"]), "schema": [], "rows": job["rows"][offset : offset + limit]}


def rest_server(catalog, address):
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            url, text = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            call = (self.command, url.path, dict(parse_qsl(url.query)), json.loads(text or "{}"))
            try:
                content = catalog.handle(*call, self.headers.get("Authorization", ""))
                status = 204 if content is None else 200
            except (Refusal, duckdb.Error) as error:
                status, content = getattr(error, "status", 400), {"errorMessage": str(error), "moreInfo": ""}
            self.send_response(status)
            self.end_headers()
            if content is not None:
                self.wfile.write(json.dumps(content, default=_plain).encode())

        do_GET = do_POST = do_PUT = do_DELETE = answer

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(address, Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def _plain(value):
    return value.isoformat() if hasattr(value, "isoformat") else float(value)


class FlightServer(flight.FlightServerBase):
    """What sqlalchemy-dremio sends: basic authentication, then statements as commands."""

    def __init__(self, catalog, location):
        class Bearer(flight.ServerMiddleware):
            def sending_headers(self):
                return {"authorization": "Bearer flight"}

        class Gate(flight.ServerMiddlewareFactory):
            def start_call(self, info, headers):
                kind, _, value = headers.get("authorization", [""])[0].partition(" ")
                if kind == "Basic" and tuple(b64decode(value + "==").decode().split(":")) in catalog.users.items():
                    return Bearer()
                if value != "flight":
                    raise flight.FlightUnauthenticatedError("Unable to authenticate user")
                return None

        class Open(flight.ServerAuthHandler):
            def authenticate(self, outgoing, incoming):
                pass

            def is_valid(self, token):
                return ""

        super().__init__(location, auth_handler=Open(), middleware={"gate": Gate()})
        self.catalog = catalog

    def run(self, sql):
        views = [path for path in self.catalog.entities if len(path) == 2]
        if sql == "SHOW SCHEMAS":
            return self.catalog.query(" UNION ".join(f"SELECT '{schema}' AS s" for schema, _ in views))
        if sql.startswith("DESCRIBE"):
            schema = self.catalog.query(sql.replace("DESCRIBE", "SELECT * FROM")).schema
            kinds = {"string": "CHARACTER VARYING", "date": "DATE", "decimal": "DECIMAL", "int": "BIGINT"}
            types = [kinds[re.match("[a-z]+", str(column.type))[0]] for column in schema]
            return pa.table({"COLUMN_NAME": schema.names, "DATA_TYPE": types})
        listing = " UNION ".join(f"SELECT '{schema}' AS TABLE_SCHEMA, '{name}' AS TABLE_NAME" for schema, name in views)
        return self.catalog.query(sql.replace('INFORMATION_SCHEMA."TABLES"', f"({listing}) AS t"))

    def get_flight_info(self, context, descriptor):
        result = self.run(descriptor.command.decode())
        return flight.FlightInfo(result.schema, descriptor, [flight.FlightEndpoint(descriptor.command, [])], -1, -1)

    def do_get(self, context, ticket):
        return flight.RecordBatchStream(self.run(ticket.ticket.decode()))


if __name__ == "__main__":  # in a container of the tests' own network
    rest_server(state := Catalog(), ("0.0.0.0", 9047))
    FlightServer(state, "grpc://0.0.0.0:32010").serve()
