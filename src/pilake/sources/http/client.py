"""Requests that are tried again when that can help, and that carry credentials to one host only."""

import base64
import json
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urljoin, urlsplit

import requests

from pilake.connections import Connection
from pilake.errors import ConfigError, DataError, TransientError
from pilake.http_client import Fault, HttpClient
from pilake.pipeline.sources.http import HttpSource
from pilake.redaction import is_secret_name, secrets_of, without_secrets
from pilake.sources.http import oauth
from pilake.sources.http.addresses import base_of, same_host, shown, with_params, without_params
from pilake.sources.http.failures import message_in
from pilake.sources.http.retries import RETRIED, Again, retry_after, status_of
from pilake.workspace import Workspace

log = logging.getLogger("pilake")

FIRST_WAIT = 1.0  # seconds; it doubles with each try
LONGEST_BACKOFF = 60.0
LONGEST_WAIT = 900.0  # past this, a task should give up its worker and be retried
MAX_REDIRECTS = 10
MAX_REPLY_BYTES = 64 << 30
MAX_MESSAGE = 300  # characters of a server's own words
MAX_RENEWALS = 2  # For one request. Another task may void a token between its grant and its use.

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    url: str
    body: dict[str, Any] | None = None
    method: str = "GET"


@dataclass(frozen=True)
class Reply:
    url: str  # after redirects
    status: int
    file: Path  # overwritten by the next reply
    next_link: str | None
    content_type: str
    measured: bool  # whether a cut in the body would have been noticed
    headers: Mapping[str, str]


class _Hosts(HttpClient):
    """Either the API's own host, or all the others that it leads to."""

    def failure(self, fault: Fault, error: Exception, url: str) -> Exception:
        if fault is Fault.CERTIFICATE:
            return ConfigError(
                f"The certificate of {shown(url)} is not trusted, or has expired.",
                "Name its authority's file in the connection's extra `verify`, or in REQUESTS_CA_BUNDLE.",
            )
        if fault is Fault.HEADER:
            return ConfigError("A header or a token holds a line break or another character that HTTP cannot carry.")
        if fault is Fault.ADDRESS:
            return ConfigError(f"{shown(url)} {fault.value}.", "Check `url` and `paging`.")
        return Again(fault.value)


class Client:
    def __init__(self, spec: HttpSource, connection: Connection | None, workspace: Workspace, scratch: Path) -> None:
        self._spec, self._workspace, self._file = spec, workspace, scratch / "reply"
        base = base_of(connection) if connection else ""
        absolute = re.match(r"(?i)https?://", spec.url)
        if not (absolute or base):
            raise ConfigError(f"`url` is a path, and connection '{spec.connection}' has no host.", "Give it one.")
        self.url = spec.url if absolute else f"{base.rstrip('/')}/{spec.url.lstrip('/')}"
        if base and not same_host(base, self.url):
            raise ConfigError(
                f"Connection '{spec.connection}' is for {shown(base)}, and `url` is somewhere else.",
                "Credentials go only to their own scheme, host and port. Correct one of the two.",
            )
        # Cookies are credentials too, so other hosts get a session of their own.
        timeout = spec.request_timeout.total_seconds()
        self._home = _Hosts(timeout=timeout, verify=_verify(connection), netrc=False)
        self._away = _Hosts(timeout=timeout, netrc=False)
        self._tokens = _Hosts(timeout=timeout, verify=_verify(connection), netrc=False, cookies=False)
        self._connection, self._oauth = connection, None
        if connection and connection.extra.get("token_url"):
            self._oauth = oauth.OAuth(connection, workspace, self.url, self._tokens, self.quoting)
        elif connection and (spec.token_header or spec.token_param) and not connection.password:
            raise ConfigError(f"Connection '{connection.id}' has no password to send as the token.", "Give it one.")
        self._headers: dict[str, str] = {}  # The last that were sent to the API's own host.

    def close(self) -> None:
        self._home.close()
        self._away.close()
        self._tokens.close()

    def quoting(self, message: str) -> str:
        """A server's own words, as the end of a sentence about its reply."""
        if not message:
            return ""
        if self._spec.personal:
            return " (its message is not shown, because it may quote personal data)"
        text = without_secrets(message, self._secrets())
        text = " ".join("".join(letter if letter.isprintable() else " " for letter in text[: MAX_MESSAGE + 1]).split())
        return f', and says "{text[:MAX_MESSAGE]}{"..." if len(text) > MAX_MESSAGE else ""}"'

    def _secrets(self) -> set[str]:
        """All that a server could echo. A pipeline file should hold no secret, but it may."""
        given = [*self._spec.params.items(), *parse_qsl(urlsplit(self.url).query), *(self._spec.body or {}).items()]
        named = [value for name, value in given if is_secret_name(name) and isinstance(value, str)]
        sent = [value for name, value in self._headers.items() if not name.lower().startswith(("accept", "content"))]
        sent += [value.rpartition(" ")[2] for value in sent]
        sent += self._oauth.secrets if self._oauth else ()
        return {
            *secrets_of(self._workspace),
            *named,
            *sent,
            *(cookie.value or "" for cookie in self._home.session.cookies),
        }

    def fetch(self, request: Request, read: Callable[[Reply], T], expected: tuple[int, ...] = ()) -> T:
        """What `read` makes of the whole reply. It may raise `Again`. An error status not `expected` is raised."""
        for attempt in range(1, self._spec.attempts + 1):
            try:
                return read(self._follow(request, expected))
            except Again as again:
                cause, hint = again.cause, again.hint
                wait = min(FIRST_WAIT * 2 ** (attempt - 1), LONGEST_BACKOFF) if again.wait is None else again.wait
            if wait > LONGEST_WAIT:
                raise TransientError(
                    f"{shown(request.url)} {cause}.", f"It asks for a wait of {wait / 60:.0f} minutes."
                )
            if attempt < self._spec.attempts:
                log.info("%s %s; trying again in %.0f s", shown(request.url), cause, wait)
                time.sleep(wait)
        raise TransientError(f"{shown(request.url)} {cause} (try {attempt} of {attempt}).", f"Run again later. {hint}")

    def _follow(self, request: Request, expected: tuple[int, ...]) -> Reply:
        for _ in range(MAX_REDIRECTS + 1):
            with self._home.explained(request.url), self._authorised(request) as response:
                if not response.is_redirect:
                    return self._reply(request, response, expected)
                request = replace(request, url=urljoin(request.url, self._home.session.get_redirect_target(response)))
                if response.status_code not in (307, 308):
                    request = Request(request.url)
        raise DataError(f"{shown(self.url)} redirects more than {MAX_REDIRECTS} times.", "Check `url` and the login.")

    def _authorised(self, request: Request) -> requests.Response:
        """A token can be revoked, or expire sooner than was said, so a 401 is answered with a new one."""
        response = self._send(request)
        for _ in range(MAX_RENEWALS):
            if not (self._oauth and response.status_code == 401 and same_host(self.url, request.url)):
                break
            response.close()
            self._oauth.renew()
            response = self._send(request)
        return response

    def _send(self, request: Request) -> requests.Response:
        home = same_host(self.url, request.url)
        headers = {"Accept": "application/json, */*;q=0.8"}
        body = None
        if request.body is not None and home:
            headers["Content-Type"] = "application/json"
            body = json.dumps(request.body, default=lambda moment: moment.isoformat()).encode()
        param = self._spec.token_param
        if not home:
            url = without_params(request.url, {param} if param else set())
            return self._away.request(request.method, url, headers=headers, stream=True)
        token = self._oauth.token() if self._oauth else self._connection.password if self._connection else ""
        self._headers = {**_credentials(self._spec, self._connection, token), **self._spec.headers}
        url = with_params(request.url, {param: token} if param else {})
        return self._home.request(request.method, url, headers=headers | self._headers, data=body, stream=True)

    def _reply(self, request: Request, response: requests.Response, expected: tuple[int, ...]) -> Reply:
        status, wait = response.status_code, retry_after(response)
        if not 200 <= status < 300 and status not in expected:
            cause = status_of(response) + self.quoting(message_in(_start_of(response)))
            if status in RETRIED or (status == 403 and wait is not None):
                raise Again(cause, wait)
            hint = (
                "Check the connection's credentials." if status in (401, 403) else "Check `url`, `params` and `paging`."
            )
            if status in (401, 403) and not same_host(self.url, request.url):
                hint = "The API led to this other host, which is never sent the credentials."
            raise ConfigError(f"{shown(request.url)} {cause}.", hint)
        with self._file.open("wb") as file:
            file.writelines(_limited(response.iter_content(1 << 20), request.url))
        links = (link for link in response.links.values() if "next" in link.get("rel", "").lower().split())
        measured = "Content-Length" in response.headers or "chunked" in response.headers.get("Transfer-Encoding", "")
        content_type = response.headers.get("Content-Type", "").lower()
        link = next(links, {}).get("url")
        return Reply(request.url, status, self._file, link, content_type, measured, response.headers)


def _credentials(spec: HttpSource, connection: Connection | None, token: str) -> dict[str, str]:
    """`token` is the OAuth access token, or else the connection's password."""
    if connection is None:
        return {}
    settings = {"verify", "verify_ssl", "timeout", "proxies", "stream", "cert", "max_redirects", "check_response"}
    is_oauth = bool(connection.extra.get("token_url"))
    settings |= {name for name in oauth.EXTRAS if is_oauth or not connection.extra.get(name)}
    headers = {name: str(value) for name, value in connection.extra.items() if name not in settings}
    if spec.token_header:
        headers[spec.token_header] = token
    elif connection.login and not (spec.token_param or is_oauth):
        headers["Authorization"] = "Basic " + base64.b64encode(f"{connection.login}:{token}".encode()).decode()
    elif token and not spec.token_param:
        headers["Authorization"] = f"Bearer {token}"
    return headers


def _verify(connection: Connection | None) -> bool | str:
    """As in Airflow: the path of a certificate authority's file, or false."""
    extra = connection.extra if connection else {}
    value = str(extra.get("verify", extra.get("verify_ssl", True)))
    if value.lower() not in ("true", "false") and not Path(value).exists():
        raise ConfigError(f"The connection's `verify` names {value}, which is not there.", "Correct the path.")
    return {"true": True, "false": False}.get(value.lower(), value)


def _start_of(response: requests.Response) -> Any:
    """The JSON of a reply with an error status, if it is short. The status is reported whatever becomes of its body."""
    try:
        return json.loads(next(response.iter_content(1 << 16), b""))
    except (ValueError, RecursionError, requests.RequestException):
        return None


def _limited(pieces: Iterator[bytes], url: str) -> Iterator[bytes]:
    size = 0
    for piece in pieces:
        size += len(piece)
        if size > MAX_REPLY_BYTES:
            raise DataError(f"{shown(url)} sent more than {MAX_REPLY_BYTES >> 30} GiB in one reply.", "Use `paging`.")
        yield piece
