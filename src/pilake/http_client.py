"""The base of every HTTP client: one session, a time limit on each request, and failures sorted by their cause.

requests takes a tenth of a second to import, so code that the master or every command loads imports this on use.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from http.cookiejar import DefaultCookiePolicy
from typing import Any

import requests
import urllib3

from pilake import __version__

# The statuses after which the same request may well succeed.
TRANSIENT_STATUSES = frozenset({408, 425, 429, *range(500, 600)})


class Fault(Enum):
    """Why a request got no whole answer. Each value ends a sentence that starts with the server's name."""

    CERTIFICATE = "has a certificate that is not trusted"
    HEADER = "cannot be sent one of the headers"
    ADDRESS = "is not an HTTP address"
    TIMEOUT = "did not answer in time"
    UNKNOWN_HOST = "has a host name that was not found"
    UNREACHABLE = "could not be reached"
    CUT = "cut the connection"


class HttpClient(ABC):
    """A subclass words its own errors. Redirects are followed only on request, since they may carry secrets away."""

    def __init__(
        self,
        *,
        timeout: float | tuple[float, float],
        verify: bool | str = True,
        environment: bool = True,
        netrc: bool = True,
        cookies: bool = True,
    ) -> None:
        """`verify` may name a certificate authority's file. `environment` allows its proxies and authorities."""
        self._timeout, self._verify = timeout, verify
        self._environment, self._netrc, self._cookies = environment, netrc, cookies
        self.session = self.configured(requests.Session())

    def configured(self, session: Any) -> Any:
        """Gives this client's options to a session."""
        session.headers["User-Agent"] = f"pilake/{__version__}"
        session.verify, session.trust_env = self._verify, self._environment
        if not self._netrc:
            session.auth = lambda unchanged: unchanged  # requests reads ~/.netrc only if it is given no login
        if not self._cookies:
            session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        return session

    def close(self) -> None:
        self.session.close()

    def request(self, method: str, url: str, **options: Any) -> requests.Response:
        """The answer, whatever its status. The options are those of requests."""
        options = {"timeout": self._timeout, "verify": self._verify, "allow_redirects": False, **options}
        with self.explained(url):
            return self.session.request(method, url, **options)

    @contextmanager
    def explained(self, url: str) -> Iterator[None]:
        """Raises `failure` in place of the library's errors. A body that is streamed must be read inside this."""
        try:
            yield
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            raise self.failure(_fault_of(error), error, url) from None

    @abstractmethod
    def failure(self, fault: Fault, error: Exception, url: str) -> Exception:
        """The error to raise. The text of `error` quotes the whole address and may quote a header: never show it."""


def json_of(response: requests.Response) -> Any:
    """None if the body is not JSON."""
    try:
        return response.json()
    except ValueError:
        return None


def _fault_of(error: Exception) -> Fault:
    said = str(error)
    if "CERTIFICATE_VERIFY_FAILED" in said:
        return Fault.CERTIFICATE
    if isinstance(error, requests.exceptions.InvalidHeader | UnicodeError) or "Invalid header" in said:
        return Fault.HEADER
    if isinstance(error, ValueError):
        return Fault.ADDRESS
    if isinstance(error, requests.Timeout) or "timed out" in said:
        return Fault.TIMEOUT
    if "NameResolutionError" in said:
        return Fault.UNKNOWN_HOST
    return Fault.UNREACHABLE if "NewConnectionError" in said else Fault.CUT
