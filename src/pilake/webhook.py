"""HTTP to a webhook. Its address is often its secret, so errors say only `what` failed."""

import ssl
from typing import Any

from pilake.errors import TransientError
from pilake.http_client import Fault, HttpClient


class Webhook(HttpClient):
    def __init__(self, what: str, timeout: float) -> None:
        # The system's authorities are used, as they are for mail, since a chat server's own is installed there.
        super().__init__(timeout=timeout, verify=ssl.get_default_verify_paths().cafile or True, netrc=False)
        self._failed = f"{what} failed"

    def send(self, method: str, url: str, **options: Any) -> None:
        reply = self.request(method, url, allow_redirects=True, **options)
        if reply.status_code >= 300:
            raise TransientError(f"{self._failed}: {reply.status_code}.")

    def failure(self, fault: Fault, error: Exception, url: str) -> Exception:
        return TransientError(f"{self._failed}: it {fault.value}.")
