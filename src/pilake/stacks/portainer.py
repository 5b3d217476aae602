"""Stacks through Portainer. Its status flag records the last request, so the containers have the last word."""

import json
import logging
import re
import time
from pathlib import Path
from typing import Any

from filelock import FileLock

from pilake.errors import ConfigError, TransientError
from pilake.private_files import write_private
from pilake.stacks.backend import STOP_TIMEOUT, Backend
from pilake.stacks.definition import SECRET_NAME, Stack
from pilake.stacks.engine import Engine
from pilake.stacks.portainer_api import LoginError, PortainerApi, RefusedError
from pilake.workspace import Workspace

log = logging.getLogger("pilake")
ACTIVE, INACTIVE, DEPLOYING, ERROR = 1, 2, 3, 4
Record = dict[str, Any]


class Portainer(Backend):
    patience = 120.0  # After this many seconds, somebody else's deployment is taken to be stuck.

    def __init__(self, api: PortainerApi, environment: str = "") -> None:
        self.api = api
        self.environment = api.environment(environment)
        self.engine = Engine(api.docker(self.environment))

    @classmethod
    def of_worker(cls, workspace: Workspace, folder: Path) -> "Portainer":
        """The worker's own Portainer, which is set up on first use, and again if it has lost its data."""
        settings = workspace.settings
        api = PortainerApi(settings.portainer_url, verify=settings.portainer_ca_file or True)
        environment, saved = settings.portainer_environment, folder / "portainer-key"
        if key := settings.portainer_api_key:
            api.api_key = key
            return cls(api, environment)
        if not (password := settings.portainer_password):
            raise ConfigError("Portainer needs PILAKE_PORTAINER_API_KEY or PILAKE_PORTAINER_PASSWORD.", "Set one.")
        with FileLock(folder / "portainer.lock"):  # Portainer bans a client for an hour after ten logins in a second.
            try:
                if saved.exists():
                    api.api_key = saved.read_text()
                    return cls(api, environment)
            except LoginError:
                log.info("Portainer no longer knows this worker's API key, so it gets a new one")
            write_private(saved, api.set_up(password, setup_token=settings.portainer_setup_token))
            return cls(api, environment)

    def records(self) -> dict[str, Record]:
        """The environment's Compose stacks by name. Portainer lists only those that were made through it."""
        found = self.api.call("GET", "/stacks", params={"filters": json.dumps({"EndpointID": self.environment})})
        return {record["Name"]: record for record in found or [] if record["EndpointId"] == self.environment}

    def external_stack(self, name: str) -> Stack | None:
        """The stack that Portainer has under this name, to be started as it is there."""
        if (record := self.records().get(name)) is None:
            return None
        values = (
            pair["value"].strip("\"'") for pair in record.get("Env") or [] if SECRET_NAME.search(pair["name"].upper())
        )
        secrets = tuple(sorted(filter(None, values), key=len, reverse=True))
        return Stack(name=name, project=name, external=True, memory=0, secrets=secrets)

    def _up(self, stack: Stack, deadline: float, last_lines: dict[str, bytes]) -> None:
        for attempts_left in (2, 1, 0):
            try:
                if stack.external:
                    self._start_as_it_is(stack, deadline)
                else:
                    self._deploy(stack, deadline, last_lines)
                return
            except RefusedError as error:
                # Somebody else has changed the stack since it was read.
                if error.status not in (400, 409) or not attempts_left:
                    raise

    def _start_as_it_is(self, stack: Stack, deadline: float) -> None:
        """Never updates or deletes the stack. An update would replace its variables and detach it from Git."""
        record = self._settled(stack.project, deadline)
        if record is None or record["Status"] == DEPLOYING:
            raise TransientError("somebody else has deleted it, or is still deploying it.")
        if self.engine.is_running(stack):
            # Portainer refuses to start a stack that has containers, and a restart would disturb its users.
            for container in self.engine.containers(stack):
                if container["State"] != "running":
                    self.engine.start_container(container["Id"])
            return
        self._clear(stack, record, deadline)
        self._act("POST", f"/stacks/{record['Id']}/start", deadline)
        self._finish(stack, deadline)

    def _clear(self, stack: Stack, record: Record | None, deadline: float) -> None:
        """Portainer starts only a stack that it has marked inactive and that has no containers, even exited ones."""
        if record and record["Status"] != INACTIVE:
            self._act("POST", f"/stacks/{record['Id']}/stop", deadline)
        self.engine.remove_leftovers(stack.project)

    def _deploy(self, stack: Stack, deadline: float, last_lines: dict[str, bytes]) -> None:
        record = self._settled(stack.project, time.monotonic() + min(self.patience, stack.timeout / 2))
        if record and record["Status"] == DEPLOYING:
            log.warning("Portainer never finished deploying %s, so the stack is made anew", stack.project)
            self._act("DELETE", f"/stacks/{record['Id']}", deadline)
            record = None
        in_use = self.engine.is_running(stack)
        if not in_use:
            self._clear(stack, record, deadline)
        variables = [{"name": name, "value": _quoted(value)} for name, value in stack.variables.items()]
        if record and not in_use and self._is_current(record, stack.content, variables):
            self._act("POST", f"/stacks/{record['Id']}/start", deadline)
            self._finish(stack, deadline)
            return
        # When a creation or an update fails, Portainer removes the containers, and their logs with them.
        with self.engine.recording(stack, last_lines):
            body = {"StackFileContent": stack.content, "Env": variables}
            if record:
                self._act("PUT", f"/stacks/{record['Id']}", deadline, {**body, "Prune": True})
            else:
                self._act("POST", "/stacks/create/standalone/string", deadline, {**body, "Name": stack.project})
            self._finish(stack, deadline)

    def _is_current(self, record: Record, content: str, variables: list[dict[str, str]]) -> bool:
        if (record.get("Env") or []) != variables:
            return False
        return self.api.call("GET", f"/stacks/{record['Id']}/file")["StackFileContent"] == content

    def _finish(self, stack: Stack, deadline: float) -> None:
        """Recent versions answer at once and deploy afterwards."""
        record = self._settled(stack.project, deadline)
        if record is None:
            raise TransientError("Portainer dropped it while deploying.")
        if record["Status"] == DEPLOYING:
            raise TransientError(f"Portainer was still deploying it after {stack.timeout:g} s.")
        if record["Status"] == ERROR:
            steps = record.get("DeploymentStatus") or [{}]
            raise TransientError(f"Portainer says: {steps[-1].get('Message', 'the deployment failed')[-600:]}")

    def _down(self, project: str) -> None:
        record = self._settled(project, time.monotonic() + self.patience)
        if record is None or record["Status"] in (INACTIVE, DEPLOYING):
            return  # Portainer would refuse, and the caller removes any containers
        try:
            self._act("POST", f"/stacks/{record['Id']}/stop", time.monotonic() + STOP_TIMEOUT)
        except RefusedError as error:
            if error.status == 404:  # The environment may be what is missing, while the stack still runs.
                raise
            log.warning("%s Its containers are removed one by one.", error)

    def _settled(self, project: str, deadline: float) -> Record | None:
        """The stack's record, once no deployment is under way or the time is up."""
        while True:
            record = self.records().get(project)
            if record is None or record["Status"] != DEPLOYING or time.monotonic() > deadline:
                return record
            time.sleep(0.2)

    def _act(self, method: str, path: str, deadline: float, body: dict[str, Any] | None = None) -> None:
        timeout = deadline - time.monotonic()
        self.api.call(method, path, params={"endpointId": self.environment}, json=body, timeout=timeout)


def _quoted(value: str) -> str:
    """Portainer writes NAME=value to a .env file as it is, where Compose would read $, # and quotes as syntax."""
    if re.fullmatch(r"[\w./:@,+=-]*", value):
        return value
    escaped = re.sub(r'([\\"$])', r"\\\1", value).replace("\n", "\\n").replace("\r", "\\r")
    return f'"{escaped}"'
