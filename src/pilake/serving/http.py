"""What the Superset and Dremio clients share: JSON calls, and errors that say whether a retry can help."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.http_client import Fault, HttpClient, json_of

TIMEOUT = (10, 600)


@dataclass(frozen=True)
class Login:
    url: str
    user: str
    password: str = field(repr=False)


class RefusedError(PilakeError):
    """The server understood the call and will not do it."""

    status = 0


class Client(HttpClient):
    product = ""

    def __init__(self, login: Login) -> None:
        # A proxy would not reach a stack's address.
        super().__init__(timeout=TIMEOUT, environment=not login.url.startswith("http://"))
        self.login = login
        self.secrets = [login.password]

    @abstractmethod
    def log_in(self) -> None: ...

    def call(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        """Logs in at first, and again when the token has expired."""
        if "Authorization" not in self.session.headers:
            self.log_in()
        try:
            return self.send(method, path, body, **params)
        except RefusedError as error:
            if error.status != 401:
                raise
        self.log_in()
        return self.send(method, path, body, **params)

    def find(self, path: str, **params: Any) -> Any:
        """None if there is no such thing."""
        try:
            return self.call("GET", path, **params)
        except RefusedError as error:
            if error.status != 404:
                raise
            return None

    def failure(self, fault: Fault, error: Exception, url: str) -> Exception:
        return TransientError(
            f"{self.product} at {self.login.url} does not answer: {type(error).__name__}.", "Check that it is up."
        )

    def send(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        reply = self.request(method, self.login.url + path, json=body, params=params)
        if reply.status_code in (429, 502, 503, 504):
            raise TransientError(
                f"{self.product} at {self.login.url} is not ready (status {reply.status_code}).", "Try again shortly."
            )
        content = json_of(reply) if reply.content else {}
        if reply.status_code >= 400:
            refusal = RefusedError(f"{self.product} refused {method} {path}: {self._reason(content) or reply.reason}")
            refusal.status = reply.status_code
            raise refusal
        if content is None or reply.is_redirect:
            raise ConfigError(f"{self.login.url} does not answer as {self.product} does.", "Check the address.")
        return content

    def wrong_login(self) -> ConfigError:
        return ConfigError(
            f"{self.product} at {self.login.url} refused the password of the user {self.login.user}.",
            f"If it was changed in {self.product}, give the new one in PILAKE_{self.product.upper()}_PASSWORD.",
        )

    def _reason(self, content: Any) -> str:
        if not isinstance(content, dict):
            return ""
        first = (content.get("errors") or [content])[0]
        text = str(first.get("errorMessage") or first.get("message") or first.get("msg") or "")
        for secret in filter(None, self.secrets):
            text = text.replace(secret, "***")
        return text[:500]
