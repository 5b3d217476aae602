"""A file on a web server, fetched only if its content is needed."""

import re
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from email.message import Message
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit, urlunsplit

import requests

from pilake.errors import ConfigError, TransientError
from pilake.http_client import TRANSIENT_STATUSES, Fault, HttpClient

TIMEOUT = (15, 120)  # seconds to connect, and between bytes
_SECRET = re.compile(
    r"token|jwt|key(?!word)|chave|sig(?!la)|secret|pass(?!ag|eng)|pwd|senha|auth(?!ors?$|or_?(id|name))|credential"
    r"|expires|^x-(amz|goog)-",
    re.IGNORECASE,
)


def public_url(url: str) -> str:
    """The address without its login, and without the parameters that sign it."""
    parts = urlsplit(url)
    query = [pair for pair in parts.query.split("&") if not _SECRET.search(pair.partition("=")[0])]
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "&".join(query), ""))


class Download(HttpClient):
    """One GET request: its headers are read at once, and its body at the first `open`."""

    def __init__(self, url: str, scratch: Path) -> None:
        try:
            self.name = public_url(url)
        except ValueError:
            raise ConfigError("The address in `path` is not valid.", "Copy it again from the browser.") from None
        self._file = scratch / f"download-{uuid.uuid4().hex}"
        self._complete = False
        super().__init__(timeout=TIMEOUT)
        with closing(self):  # the reply keeps its own connection open
            self._reply = self.request("GET", url, stream=True, allow_redirects=True)
        status, headers = self._reply.status_code, self._reply.headers
        if status != 200:
            self._reply.close()
            if status in TRANSIENT_STATUSES:
                raise TransientError(f"{self.name} answered {status}.", "Try again later.")
            hint = (
                "For a login, use `source: http` with a connection." if status in (401, 403) else "Check the address."
            )
            raise ConfigError(f"{self.name} answered {status}.", hint)
        length = headers.get("Content-Length", "")
        self.size = int(length) if length.isdecimal() else 0
        validator = headers.get("ETag") or headers.get("Last-Modified")
        self.stamp = f"{self.size}:{validator}" if validator else ""
        disposition = Message()
        disposition["Content-Disposition"] = headers.get("Content-Disposition", "")
        self.filename = (disposition.get_filename() or unquote(urlsplit(url).path)).rpartition("/")[2]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if not self._complete:
            with self._reply, self.explained(self.name), self._file.open("wb") as file:
                for chunk in self._reply.iter_content(1 << 20):
                    file.write(chunk)
            self._complete = True
        with self._file.open("rb") as saved:
            yield saved

    def failure(self, fault: Fault, error: Exception, url: str) -> Exception:
        if isinstance(error, requests.exceptions.SSLError):
            return ConfigError(
                f"The certificate of {self.name} could not be verified.",
                "If you trust its issuer, name the issuer's certificate in REQUESTS_CA_BUNDLE.",
            )
        if isinstance(error, requests.TooManyRedirects | ValueError):
            return ConfigError(f"{self.name} cannot be fetched ({type(error).__name__}).", "Check the address.")
        return TransientError(
            f"{self.name} could not be downloaded whole ({type(error).__name__}).", "Check the network, and try again."
        )
