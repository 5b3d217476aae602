"""HTTP to the master, with errors that say what to check there."""

from urllib.parse import urlsplit

from pilake.errors import TransientError
from pilake.http_client import Fault, HttpClient


class Transport(HttpClient):
    def failure(self, fault: Fault, error: Exception, url: str) -> Exception:
        cause: BaseException = error
        while cause.__context__ and not getattr(cause, "strerror", None):  # the system's own reason is the clearest
            cause = cause.__context__
        reason = getattr(cause, "strerror", None) or f"it {fault.value}"
        return TransientError(
            f"The master at {urlsplit(url).netloc} does not answer: {reason}.",
            "Check that it is on, that `pilake master up` has run there, and that no firewall blocks that port.",
        )
