"""Which answers are worth another try, and after how long."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus

import requests

from pilake.http_client import TRANSIENT_STATUSES

RETRIED = TRANSIENT_STATUSES - {501, 505}


class Again(Exception):
    """The request may well succeed if it is sent again. `cause` ends a sentence that starts with the address."""

    def __init__(self, cause: str, wait: float | None = None, hint: str = "") -> None:
        self.cause, self.wait, self.hint = cause, wait, hint


def status_of(response: requests.Response) -> str:
    """The phrase is the standard one, since the server's own could hold anything."""
    status = response.status_code
    return f"answered {status} {next((known.phrase for known in HTTPStatus if known == status), '')}".strip()


def retry_after(response: requests.Response) -> float | None:
    value = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value):
        return float(value)
    try:
        # Counted from the server's own clock, since the two may differ.
        now = parsedate_to_datetime(response.headers["Date"]) if "Date" in response.headers else datetime.now(UTC)
        return max(0.0, (parsedate_to_datetime(value) - now).total_seconds())
    except (ValueError, TypeError):
        return None
