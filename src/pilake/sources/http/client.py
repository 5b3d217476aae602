"""Requests that are tried again when that can help, and that carry credentials to one host only."""

import base64
import json
import logging
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode, urljoin, urlsplit

import requests
import urllib3

from pilake.connections import Connection
from pilake.errors import ConfigError, DataError, TransientError
from pilake.http_client import TRANSIENT_STATUSES, Fault, HttpClient
from pilake.pipeline.sources.http import HttpSource

log = logging.getLogger("pilake")

FIRST_WAIT = 1.0  # seconds; it doubles with each try
LONGEST_BACKOFF = 60.0
LONGEST_WAIT = 900.0  # past this, a task should give up its worker and be retried
MAX_REDIRECTS = 10
MAX_REPLY_BYTES = 64 << 30
_RETRIED = TRANSIENT_STATUSES - {501, 505}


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


class _Again(Exception):
    def __init__(self, cause: str, wait: float | None = None) -> None:
        self.cause, self.wait = cause, wait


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
        return _Again(fault.value)


class Client:
    def __init__(self, spec: HttpSource, connection: Connection | None, scratch: Path) -> None:
        self._spec, self._file = spec, scratch / "reply"
        base = _base(connection) if connection else ""
        absolute = re.match(r"(?i)https?://", spec.url)
        if not (absolute or base):
            raise ConfigError(f"`url` is a path, and connection '{spec.connection}' has no host.", "Give it one.")
        self.url = spec.url if absolute else f"{base.rstrip('/')}/{spec.url.lstrip('/')}"
        if base and not _same_host(base, self.url):
            raise ConfigError(
                f"Connection '{spec.connection}' is for {shown(base)}, and `url` is somewhere else.",
                "Credentials go only to their own scheme, host and port. Correct one of the two.",
            )
        self._headers = {**_credentials(spec, connection), **spec.headers}
        self._token = {spec.token_param: connection.password} if connection and spec.token_param else {}
        # Cookies are credentials too, so other hosts get a session of their own.
        timeout = spec.request_timeout.total_seconds()
        self._home = _Hosts(timeout=timeout, verify=_verify(connection), netrc=False)
        self._away = _Hosts(timeout=timeout, netrc=False)

    def close(self) -> None:
        self._home.close()
        self._away.close()

    def fetch(self, request: Request, expected: tuple[int, ...] = ()) -> Reply:
        """The whole reply, in a file. An error status that is not `expected` is raised."""
        for attempt in range(1, self._spec.attempts + 1):
            try:
                return self._follow(request, expected)
            except _Again as again:
                cause = again.cause
                wait = min(FIRST_WAIT * 2 ** (attempt - 1), LONGEST_BACKOFF) if again.wait is None else again.wait
            if wait > LONGEST_WAIT:
                raise TransientError(
                    f"{shown(request.url)} {cause}.", f"It asks for a wait of {wait / 60:.0f} minutes."
                )
            if attempt < self._spec.attempts:
                log.info("%s %s; trying again in %.0f s", shown(request.url), cause, wait)
                time.sleep(wait)
        raise TransientError(f"{shown(request.url)} {cause} (try {attempt} of {attempt}).", "Run again later.")

    def _follow(self, request: Request, expected: tuple[int, ...]) -> Reply:
        for _ in range(MAX_REDIRECTS + 1):
            with self._home.explained(request.url), self._send(request) as response:
                if not response.is_redirect:
                    return self._reply(request, response, expected)
                request = replace(request, url=urljoin(request.url, self._home.session.get_redirect_target(response)))
                if response.status_code not in (307, 308):
                    request = Request(request.url)
        raise DataError(f"{shown(self.url)} redirects more than {MAX_REDIRECTS} times.", "Check `url` and the login.")

    def _send(self, request: Request) -> requests.Response:
        home = _same_host(self.url, request.url)
        headers = {"Accept": "application/json, */*;q=0.8"}
        body = None
        if request.body is not None and home:
            headers["Content-Type"] = "application/json"
            body = json.dumps(request.body, default=lambda moment: moment.isoformat()).encode()
        url = with_params(request.url, self._token) if home else without_params(request.url, set(self._token))
        headers |= self._headers if home else {}
        hosts = self._home if home else self._away
        return hosts.request(request.method, url, headers=headers, data=body, stream=True)

    def _reply(self, request: Request, response: requests.Response, expected: tuple[int, ...]) -> Reply:
        status, wait = response.status_code, _retry_after(response)
        if not 200 <= status < 300 and status not in expected:
            cause = f"answered {status} {next((known.phrase for known in HTTPStatus if known == status), '')}".strip()
            if status in _RETRIED or (status == 403 and wait is not None):
                raise _Again(cause, wait)
            hint = (
                "Check the connection's credentials." if status in (401, 403) else "Check `url`, `params` and `paging`."
            )
            if status in (401, 403) and not _same_host(self.url, request.url):
                hint = "The API led to this other host, which is never sent the credentials."
            raise ConfigError(f"{shown(request.url)} {cause}.", hint)
        with self._file.open("wb") as file:
            file.writelines(_limited(response.iter_content(1 << 20), request.url))
        links = (link for link in response.links.values() if "next" in link.get("rel", "").lower().split())
        measured = "Content-Length" in response.headers or "chunked" in response.headers.get("Transfer-Encoding", "")
        content_type = response.headers.get("Content-Type", "").lower()
        return Reply(request.url, status, self._file, next(links, {}).get("url"), content_type, measured)


def shown(url: str) -> str:
    """An address without the parts that may hold a secret."""
    return re.sub(r"(?<=//)[^/]*@", "", re.split(r"[?#]", url)[0])


def without_params(url: str, names: set[str]) -> str:
    address, _, query = url.partition("#")[0].partition("?")
    kept = "&".join(pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) not in names)
    return f"{address}?{kept}" if kept else address


def with_params(url: str, params: dict[str, Any]) -> str:
    """The other parameters stay byte for byte, since a signed address depends on them."""
    if not params:
        return url
    url = without_params(url, set(params))
    return f"{url}{'&' if '?' in url else '?'}{urlencode(params, doseq=True, quote_via=quote)}"


def _base(connection: Connection) -> str:
    """Airflow keeps the scheme in the host or in `schema`. In a URI, `schema` is the path."""
    if not connection.host:
        return ""
    named = connection.schema if connection.schema in ("http", "https") else ""
    scheme = named or ("https" if connection.type == "https" else "http")
    host = urlsplit(connection.host if "://" in connection.host else f"{scheme}://{connection.host}")
    port = f":{connection.port}" if connection.port else ""
    return f"{host.scheme}://{host.netloc}{port}{host.path.rstrip('/')}/{'' if named else connection.schema}"


def _same_host(home: str, url: str) -> bool:
    """Scheme, host and port are equal, or differ only by a move up to HTTPS."""

    def origin(address: str) -> tuple[str, str, int]:
        parts = urllib3.util.parse_url(address)  # the parser that decides where the request goes
        scheme = (parts.scheme or "").lower()
        return scheme, (parts.host or "").lower(), parts.port or (443 if scheme == "https" else 80)

    try:
        (scheme, host, port), other = origin(home), origin(url)
    except ValueError:
        return False
    return other == (scheme, host, port) or (scheme == "http" and other == ("https", host, 443 if port == 80 else port))


def _credentials(spec: HttpSource, connection: Connection | None) -> dict[str, str]:
    if connection is None:
        return {}
    settings = {"verify", "verify_ssl", "timeout", "proxies", "stream", "cert", "max_redirects", "check_response"}
    headers = {name: str(value) for name, value in connection.extra.items() if name not in settings}
    if (spec.token_header or spec.token_param) and not connection.password:
        raise ConfigError(f"Connection '{connection.id}' has no password to send as the token.", "Give it one.")
    if spec.token_header:
        headers[spec.token_header] = connection.password
    elif connection.login and not spec.token_param:
        pair = f"{connection.login}:{connection.password}"
        headers["Authorization"] = "Basic " + base64.b64encode(pair.encode()).decode()
    elif connection.password and not spec.token_param:
        headers["Authorization"] = f"Bearer {connection.password}"
    return headers


def _verify(connection: Connection | None) -> bool | str:
    """As in Airflow: the path of a certificate authority's file, or false."""
    extra = connection.extra if connection else {}
    value = str(extra.get("verify", extra.get("verify_ssl", True)))
    if value.lower() not in ("true", "false") and not Path(value).exists():
        raise ConfigError(f"The connection's `verify` names {value}, which is not there.", "Correct the path.")
    return {"true": True, "false": False}.get(value.lower(), value)


def _retry_after(response: requests.Response) -> float | None:
    value = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value):
        return float(value)
    try:
        # Counted from the server's own clock, since the two may differ.
        now = parsedate_to_datetime(response.headers["Date"]) if "Date" in response.headers else datetime.now(UTC)
        return max(0.0, (parsedate_to_datetime(value) - now).total_seconds())
    except (ValueError, TypeError):
        return None


def _limited(pieces: Iterator[bytes], url: str) -> Iterator[bytes]:
    size = 0
    for piece in pieces:
        size += len(piece)
        if size > MAX_REPLY_BYTES:
            raise DataError(f"{shown(url)} sent more than {MAX_REPLY_BYTES >> 30} GiB in one reply.", "Use `paging`.")
        yield piece
