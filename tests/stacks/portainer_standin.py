"""A stand-in for Portainer CE that drives real Compose and a real Docker engine. It needs only the standard library.

`--generation 2.23` follows the handlers in Portainer's source at that tag, and passes the same contract tests as
that server. `--generation 2.45` adds what later versions are reported to do: a set-up token, deployments that go on
after the answer, and the states "deploying" and "error".
"""

import argparse
import base64
import http.client
import json
import re
import secrets
import socket
import subprocess
import threading
import time
from contextlib import suppress
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlsplit

ACTIVE, INACTIVE, DEPLOYING, ERROR = 1, 2, 3, 4
COOKIE = "portainer_api_key"
PUBLIC = {"status", "admin_check", "admin_init", "log_in"}
ROUTES = [
    ("GET", "system/status", "status"),
    ("GET", "users/admin/check", "admin_check"),
    ("POST", "users/admin/init", "admin_init"),
    ("POST", "auth", "log_in"),
    ("POST", r"users/(\d+)/tokens", "create_key"),
    ("GET", "endpoints", "list_endpoints"),
    ("POST", "endpoints", "create_endpoint"),
    (r"\w+", r"endpoints/(\d+)/docker/.*", "proxy"),
    ("GET", "stacks", "list_stacks"),
    ("POST", "stacks/create/standalone/string", "create"),
    ("GET", r"stacks/(\d+)/file", "file"),
    ("PUT", r"stacks/(\d+)", "update"),
    ("DELETE", r"stacks/(\d+)", "delete"),
    ("POST", r"stacks/(\d+)/start", "start"),
    ("POST", r"stacks/(\d+)/stop", "stop"),
]


class Refusal(Exception):
    def __init__(self, status, message, details=None):
        self.status, self.body = status, {"message": message, "details": details or message}


class Portainer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, options):
        host, _, port = options.bind.rpartition(":")
        super().__init__((host, int(port)), Handler)
        self.options, self.recent = options, options.generation == "2.45"
        self.data = Path(options.data)
        self.data.mkdir(parents=True, exist_ok=True)
        saved = self.data / "portainer.json"
        empty = {"admin": None, "keys": [], "endpoints": [], "stacks": [], "last_stack": 0}
        self.db = json.loads(saved.read_text()) if saved.exists() else empty
        if options.admin_password_file and not self.db["admin"]:
            self.db["admin"] = ["admin", Path(options.admin_password_file).read_text().removesuffix("\n")]
        self.tokens = set()
        self.saving, self.deploying = threading.Lock(), threading.Lock()

    def save(self):
        with self.saving:
            (self.data / "draft").write_text(json.dumps(self.db))
            (self.data / "draft").replace(self.data / "portainer.json")

    def folder(self, stack):
        return self.data / "compose" / str(stack["Id"])

    def compose(self, endpoint, stack, *arguments, cwd="/"):
        """What Compose wrote to standard error, if it failed."""
        command = ["docker-compose", "--host", endpoint["URL"], "--project-name", stack["Name"], *arguments]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        return done.stderr if done.returncode else None

    def up(self, endpoint, stack):
        folder = self.folder(stack)
        (folder / "stack.env").write_text("".join(f"{pair['name']}={pair['value']}\n" for pair in stack["Env"]))
        return self.compose(
            endpoint, stack, "--env-file", "stack.env", "-f", "docker-compose.yml", "up", "-d", cwd=folder
        )

    def down(self, endpoint, stack):
        return self.compose(endpoint, stack, "down", "--remove-orphans")

    def deploy(self, endpoint, stack):
        with self.deploying:
            if failure := self.up(endpoint, stack):
                self.down(endpoint, stack)
            return failure

    def deploy_later(self, endpoint, stack):
        def work():
            failure = self.deploy(endpoint, stack)
            self.settle(stack, ERROR if failure else ACTIVE, failure)

        self.settle(stack, DEPLOYING)
        answer = dict(stack)
        threading.Thread(target=work, daemon=True).start()
        return answer

    def settle(self, stack, status, message=None):
        if self.recent:
            step = {"Status": status, "Time": int(time.time()), "Message": message or ""}
            stack["DeploymentStatus"] = [*stack.get("DeploymentStatus", [])[-9:], step]
        stack["Status"] = status
        self.save()


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        url = urlsplit(self.path)
        self.query, self.cookie = dict(parse_qsl(url.query)), None
        self.raw = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        try:
            for method, pattern, name in ROUTES:
                if re.fullmatch(method, self.command) and (match := re.fullmatch(f"/api/{pattern}", url.path)):
                    if name not in PUBLIC:
                        self.authenticate()
                    result = getattr(self, name)(*map(int, match.groups()))
                    break
            else:
                raise Refusal(404, "Not found")
        except Refusal as refusal:
            result = refusal.status, refusal.body
        if result:
            self.reply(*result)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def reply(self, status, body):
        if self.command != "GET":
            self.server.save()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if self.cookie:
            self.send_header("Set-Cookie", f"{COOKIE}={self.cookie}; Path=/; HttpOnly; SameSite=Strict")
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(b"" if body is None else json.dumps(body).encode())

    def log_message(self, *_):
        pass

    @property
    def db(self):
        return self.server.db

    @property
    def body(self):
        return {name.lower(): value for name, value in json.loads(self.raw).items()}  # Go ignores a key's case

    def authenticate(self):
        key, token = self.headers.get("X-API-Key"), self.headers.get("Authorization", "").removeprefix("Bearer ")
        if key and token:
            raise Refusal(403, "api key and auth header are not allowed at the same time")
        if COOKIE in self.headers.get("Cookie", "") and self.command != "GET" and not key:
            raise Refusal(403, "Forbidden - CSRF token not found in request")
        if not (key or token):
            raise Refusal(401, "A valid authorization token is missing", "Unauthorized")
        if key not in self.db["keys"] and token not in self.server.tokens:
            raise Refusal(401, "Invalid JWT token", "Unauthorized")

    def status(self):
        return 200, {"Version": f"{self.server.options.generation}.0"}

    def admin_check(self):
        if not self.db["admin"]:
            raise Refusal(404, "No administrator account found inside the database")
        return 204, None

    def admin_init(self):
        if self.server.recent and self.headers.get("X-Setup-Token") != self.server.options.setup_token:
            raise Refusal(403, "Invalid or missing setup token")
        if self.db["admin"]:
            raise Refusal(409, "Unable to create administrator user", "An administrator user already exists")
        if len(self.body["password"]) < 12:
            raise Refusal(400, "Password does not meet the requirements")
        self.db["admin"] = [self.body["username"], self.body["password"]]
        return 200, {"Id": 1, "Username": self.body["username"], "Role": 1}

    def log_in(self):
        if [self.body["username"], self.body["password"]] != self.db["admin"]:
            raise Refusal(422, "Invalid credentials", "Unauthorized")
        claims = base64.urlsafe_b64encode(json.dumps({"id": 1, "username": "admin", "role": 1}).encode())
        self.cookie = f"e30.{claims.decode().rstrip('=')}.{secrets.token_urlsafe()}"
        self.server.tokens.add(self.cookie)
        return 200, {"jwt": self.cookie}

    def create_key(self, user):
        if not self.headers.get("Authorization"):
            raise Refusal(401, "Auth not supported", "Authentication required")
        if user != 1 or self.body.get("password") != self.db["admin"][1]:
            raise Refusal(403, "Current password doesn't match")
        self.db["keys"].append(f"ptr_{secrets.token_urlsafe()}")
        return 201, {"rawAPIKey": self.db["keys"][-1], "apiKey": {"description": self.body["description"]}}

    def list_endpoints(self):
        return 200, self.db["endpoints"]

    def create_endpoint(self):
        message = message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + self.raw)
        parts = message.get_payload() if message.is_multipart() else []
        form = {part.get_param("name", header="Content-Disposition"): part.get_payload() for part in parts}
        if not form.get("Name") or form.get("EndpointCreationType") != "1":
            raise Refusal(400, "Invalid request payload")
        if any(endpoint["Name"] == form["Name"] for endpoint in self.db["endpoints"]):
            raise Refusal(409, "Name is not unique")
        url = form.get("URL") or self.server.options.host
        self.db["endpoints"].append({"Id": len(self.db["endpoints"]) + 1, "Name": form["Name"], "Type": 1, "URL": url})
        return 200, self.db["endpoints"][-1]

    def endpoint(self, number=None):
        if number is None and not self.query.get("endpointId", "").isdigit():
            raise Refusal(400, "Invalid query parameter: endpointId", "Missing query parameter")
        wanted = int(self.query["endpointId"]) if number is None else number
        for endpoint in self.db["endpoints"]:
            if endpoint["Id"] == wanted:
                return endpoint
        raise Refusal(404, "Unable to find an environment with the specified identifier inside the database")

    def docker(self, endpoint, method, path, body=b""):
        """A socket on which Docker's answer comes, and then ends."""
        engine = socket.socket(socket.AF_UNIX)
        engine.connect(endpoint["URL"].removeprefix("unix://"))
        head = f"{method} {path} HTTP/1.1\r\nHost: docker\r\nConnection: close\r\nContent-Type: application/json\r\n"
        engine.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        return engine

    def proxy(self, number):
        try:
            engine = self.docker(self.endpoint(number), self.command, self.path.split("/docker", 1)[1], self.raw)
        except OSError:
            raise Refusal(502, "Bad Gateway") from None
        with engine, suppress(OSError):
            while data := engine.recv(1 << 16):
                self.wfile.write(data)

    def has_containers(self, endpoint, name):
        filters = quote(json.dumps({"label": [f"com.docker.compose.project={name}"]}))
        try:
            with self.docker(endpoint, "GET", f"/containers/json?all=1&filters={filters}") as engine:
                response = http.client.HTTPResponse(engine)
                response.begin()
                return bool(json.load(response))
        except OSError as error:
            raise Refusal(500, "Unable to check for name collision", str(error)) from None

    def stack(self, number):
        for stack in self.db["stacks"]:
            if stack["Id"] == number:
                return stack
        raise Refusal(404, "Unable to find a stack with the specified identifier inside the database")

    def list_stacks(self):
        wanted = json.loads(self.query.get("filters", "{}")).get("EndpointID")
        return 200, [stack for stack in self.db["stacks"] if wanted in (None, stack["EndpointId"])]

    def file(self, number):
        return 200, {"StackFileContent": (self.server.folder(self.stack(number)) / "docker-compose.yml").read_text()}

    def create(self):
        endpoint, name = self.endpoint(), re.sub(r"[^-_a-z0-9]", "", self.body["name"].lower())
        namesakes = [stack for stack in self.db["stacks"] if stack["Name"] == name]
        here = any(stack["EndpointId"] == endpoint["Id"] for stack in namesakes)
        if (self.has_containers(endpoint, name) or here) and namesakes:
            raise Refusal(409, f"A stack with the normalized name '{name}' already exists")
        with self.server.saving:
            self.db["last_stack"] += 1
            stack = {"Id": self.db["last_stack"], "Name": name, "Type": 2, "EndpointId": endpoint["Id"]}
        stack.update(Env=self.body.get("env") or [], Status=ACTIVE, UpdateDate=0)
        self.server.folder(stack).mkdir(parents=True)
        (self.server.folder(stack) / "docker-compose.yml").write_text(self.body["stackfilecontent"])
        if self.server.recent:
            self.db["stacks"].append(stack)
            return 200, self.server.deploy_later(endpoint, stack)
        if failure := self.server.deploy(endpoint, stack):
            raise Refusal(500, f"failed to deploy a stack: {failure}")
        self.db["stacks"].append(stack)
        return 200, stack

    def update(self, number):
        stack, endpoint = self.stack(number), self.endpoint()
        if stack["Status"] == DEPLOYING:
            raise Refusal(409, "Unable to update stack", "Stack deployment is already in progress")
        file = self.server.folder(stack) / "docker-compose.yml"
        earlier, changes = file.read_text(), {"Env": self.body.get("env") or [], "EndpointId": endpoint["Id"]}
        changes["UpdateDate"] = int(time.time())  # Only an update sets it. A start or a stop does not.
        file.write_text(self.body["stackfilecontent"])
        if self.server.recent:
            stack.update(changes)
            return 200, self.server.deploy_later(endpoint, stack)
        if failure := self.server.deploy(endpoint, {**stack, **changes}):
            file.write_text(earlier)
            raise Refusal(500, f"failed to deploy a stack: {failure}")
        stack.update(changes, Status=ACTIVE)
        return 200, stack

    def start(self, number):
        stack, endpoint = self.stack(number), self.endpoint()
        reasons = {
            ACTIVE: "Stack is already active",
            DEPLOYING: "Stack deployment is already in progress",
            ERROR: stack.get("DeploymentStatus", [{}])[-1].get("Message"),
        }
        if self.server.recent and stack["Status"] in reasons:
            raise Refusal(409, "Unable to start stack", reasons[stack["Status"]])
        if self.has_containers(endpoint, stack["Name"]):
            raise Refusal(409, f"A stack with the name '{stack['Name']}' is already running")
        if stack["Status"] == ACTIVE:
            raise Refusal(400, "Stack is already active")
        return self.conclude(stack, ACTIVE, "Unable to start stack", self.server.up(endpoint, stack))

    def stop(self, number):
        stack, endpoint = self.stack(number), self.endpoint()
        if stack["Status"] == INACTIVE:
            raise Refusal(400, "Stack is already inactive")
        if stack["Status"] == DEPLOYING:
            raise Refusal(409, "Stack deployment is in progress")
        return self.conclude(stack, INACTIVE, "Unable to stop stack", self.server.down(endpoint, stack))

    def conclude(self, stack, status, message, failure):
        if not failure or self.server.recent:
            self.server.settle(stack, ERROR if failure else status, failure)
        if failure:
            raise Refusal(500, message, failure)
        return 200, stack

    def delete(self, number):
        stack = self.stack(number)
        self.server.down(self.endpoint(), stack)
        self.db["stacks"].remove(stack)
        return 204, None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bind", default=":9000")
    parser.add_argument("--data", default="/data")
    parser.add_argument("-H", "--host", default="unix:///var/run/docker.sock")
    parser.add_argument("--admin-password-file")
    parser.add_argument("--setup-token", default=secrets.token_hex())
    parser.add_argument("--generation", choices=["2.23", "2.45"], default="2.45")
    Portainer(parser.parse_args()).serve_forever()
