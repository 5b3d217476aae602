"""Portainer's HTTP API, from 2.19 to 2.45: requests, errors and first-time set-up."""

import base64
import json
from typing import Any

import requests
from docker.api import APIClient

from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.http_client import Fault, HttpClient

DOCKER_ENVIRONMENTS = (1, 2, 4)  # a socket, an agent, an edge agent
OLDEST = (2, 19)


class RefusedError(TransientError):
    """Portainer answered with an error that depends on the state of a stack or its host."""

    status = 0


class LoginError(ConfigError):
    """Portainer does not accept the key or the password."""


class PortainerApi(HttpClient):
    def __init__(self, url: str, api_key: str = "", *, verify: bool | str = True) -> None:
        # A proxy for the Internet cannot reach the worker's own network. With the cookie that a login sets, Portainer
        # refuses every write that has no CSRF token.
        super().__init__(timeout=60, verify=verify, environment=False, cookies=False)
        self.url = url.rstrip("/").removesuffix("/api")
        self.api_key = api_key
        self._waited = 0.0

    def call(self, method: str, path: str, *, timeout: float = 60, **options: Any) -> Any:
        """The JSON of a successful answer."""
        options.setdefault("headers", {"X-API-Key": self.api_key})
        self._waited = timeout
        response = self.request(method, f"{self.url}/api{path}", timeout=(10, max(timeout, 1)), **options)
        if response.status_code >= 300:
            raise self._error(response)
        try:
            return response.json() if response.content else None
        except ValueError:
            raise ConfigError(f"{self.url} does not answer as Portainer does.", "Check its address and port.") from None

    def failure(self, fault: Fault, error: Exception, url: str) -> Exception:
        if isinstance(error, requests.exceptions.SSLError):
            return ConfigError(
                f"The certificate of Portainer at {self.url} is not trusted.",
                "Name its file in PILAKE_PORTAINER_CA_FILE, or in the connection's extra `verify`.",
            )
        if isinstance(error, requests.ReadTimeout):
            return TransientError(f"Portainer at {self.url} was still working after {self._waited:.0f} s.")
        if fault is Fault.ADDRESS:
            return ConfigError(f"'{self.url}' is not an address for Portainer.", "Write http://HOST:PORT.")
        return TransientError(f"Portainer at {self.url} does not answer.", "Check that it is running.")

    def _error(self, response: requests.Response) -> PilakeError:
        status = response.status_code
        try:
            body = response.json()
            parts = dict.fromkeys(body[key].strip()[-600:] for key in ("message", "details") if body.get(key))
        except (ValueError, AttributeError):
            parts = {response.reason: None}
        message = f"Portainer at {self.url} answered {status}: {': '.join(parts).rstrip('.')}."
        if status in (401, 422):
            return LoginError(message, "Check the API key or the administrator's password.")
        if status == 303:
            return ConfigError(message, "Restart Portainer, and set it up within five minutes.")
        if status == 403:
            return ConfigError(
                message, "Use an administrator's key. A new Portainer may need PILAKE_PORTAINER_SETUP_TOKEN."
            )
        error = RefusedError(message)
        error.status = status
        return error

    def version(self) -> str:
        return self.call("GET", "/system/status", headers={})["Version"]

    def set_up(self, password: str, *, user: str = "admin", setup_token: str = "") -> str:
        """Create the administrator if there is none, and a new API key, which is returned and used from here on."""
        version = self.version()
        if tuple(int(part) for part in version.split(".")[:2]) < OLDEST:
            raise ConfigError(f"Portainer {version} is too old.", "Pilake needs 2.19 or later.")
        login = {"Username": user, "Password": password}
        if self._status("GET", "/users/admin/check", headers={}) == 404:
            headers = {"X-Setup-Token": setup_token} if setup_token else {}
            if self._status("POST", "/users/admin/init", json=login, headers=headers) == 400:
                raise ConfigError("Portainer refused the administrator's password.", "Use 12 characters or more.")
        token = self.call("POST", "/auth", json=login, headers={})["jwt"]
        user_id = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["id"]
        self.api_key = self.call(
            "POST",
            f"/users/{user_id}/tokens",
            json={"description": "pilake", "password": password},
            headers={"Authorization": f"Bearer {token}"},
        )["rawAPIKey"]
        return self.api_key

    def _status(self, method: str, path: str, **options: Any) -> int:
        try:
            self.call(method, path, **options)
        except RefusedError as error:
            if error.status not in (400, 404, 409):
                raise
            return error.status
        return 200

    def environment(self, name: str = "") -> int:
        """The id of a Docker environment. With no name: the only one, which is added if Portainer has none."""
        known = self._environments()
        if not known and not name:
            form = {"Name": (None, "local"), "EndpointCreationType": (None, "1")}
            self._status("POST", "/endpoints", files=form)  # a conflict means that another task has just added it
            known = self._environments()
        if not name and len(known) == 1:
            return next(iter(known.values()))
        if (name or "local") not in known:
            raise ConfigError(
                f"Portainer has no Docker environment '{name or 'local'}'. It has: {', '.join(known) or 'none'}.",
                "Name one in PILAKE_PORTAINER_ENVIRONMENT, or in the connection's extra `environment`.",
            )
        return known[name or "local"]

    def _environments(self) -> dict[str, int]:
        found = self.call("GET", "/endpoints")
        return {item["Name"]: item["Id"] for item in found if item["Type"] in DOCKER_ENVIRONMENTS}

    def docker(self, environment: int) -> APIClient:
        """The environment's Docker API, through Portainer."""
        path = f"/endpoints/{environment}/docker"
        version = self.call("GET", f"{path}/version")["ApiVersion"]
        client = self.configured(APIClient("http://127.0.0.1:1", version=version, timeout=180))
        client.base_url = f"{self.url}/api{path}"  # the constructor refuses an address with no port
        client.headers["X-API-Key"] = self.api_key
        return client
