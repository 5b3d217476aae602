"""A client for Dremio's REST API."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from pilake.errors import PilakeError, TransientError
from pilake.serving.http import Client, RefusedError

PAGE = 500  # the most rows that Dremio gives at once
JOB_SECONDS = 900
_ENDS = ("COMPLETED", "FAILED", "CANCELED")


class Dremio(Client):
    product = "Dremio"
    is_new = False  # whether this client made the first user

    def log_in(self) -> None:
        account = {"userName": self.login.user, "password": self.login.password}
        self.session.headers["Authorization"] = "_dremionull"
        try:
            try:
                token = self.send("POST", "/apiv2/login", account)["token"]
            except RefusedError as error:
                if error.status != 403:  # "No User Available"
                    raise
                self._make_first_user(account)
                token = self.send("POST", "/apiv2/login", account)["token"]
        except RefusedError as error:
            raise (self.wrong_login() if error.status == 401 else error) from None
        finally:
            del self.session.headers["Authorization"]
        self.session.headers["Authorization"] = f"_dremio{token}"

    def _make_first_user(self, account: dict[str, str]) -> None:
        person = {"firstName": "Pilake", "lastName": "Admin", "email": "pilake@example.org"}
        try:
            self.send("PUT", "/apiv2/bootstrap/firstuser", {**account, **person})
            self.is_new = True
        except RefusedError as error:
            if "no user is already registered" not in error.message:
                raise

    def at(self, path: Sequence[str], **params: Any) -> dict[str, Any] | None:
        """The source, space, folder or dataset at a path."""
        return self.find("/api/v3/catalog/by-path/" + "/".join(quote(part, safe="") for part in path), **params)

    def children(self, path: Sequence[str]) -> Iterator[dict[str, Any]]:
        page = self.at(path, maxChildren=PAGE)
        while page:
            yield from page.get("children") or []
            token = page.get("nextPageToken")
            page = self.at(path, maxChildren=PAGE, pageToken=token) if token else None

    def create(self, entity: dict[str, Any]) -> None:
        self.call("POST", "/api/v3/catalog", entity)

    def change(self, method: str, entity: dict[str, Any], body: dict[str, Any] | None = None) -> None:
        """PUT updates an entity, DELETE removes it, and POST promotes a folder."""
        self.call(method, f"/api/v3/catalog/{quote(entity['id'], safe='')}", body)

    def execute(self, sql: str) -> str:
        """Run a statement to its end, and give its job's id. A job that is left behind is cancelled."""
        job = self.call("POST", "/api/v3/sql", {"sql": sql})["id"]
        deadline, pause = time.monotonic() + JOB_SECONDS, 0.02
        try:
            while (status := self.call("GET", f"/api/v3/job/{job}"))["jobState"] not in _ENDS:
                if time.monotonic() > deadline:
                    raise TransientError(f"A job in Dremio ran for over {JOB_SECONDS} s, and was cancelled.")
                time.sleep(pause := min(pause * 1.5, 2))
        except BaseException:
            with suppress(PilakeError):
                self.call("POST", f"/api/v3/job/{job}/cancel")
            raise
        if status["jobState"] == "FAILED":
            raise RefusedError(f"Dremio says: {self._reason(status)}")
        if status["jobState"] == "CANCELED":
            raise TransientError("A job was cancelled in Dremio.", "Try again.")
        return str(job)

    def rows(self, sql: str) -> Iterator[dict[str, Any]]:
        job, offset = self.execute(sql), 0
        while True:
            page = self.call("GET", f"/api/v3/job/{job}/results", offset=offset, limit=PAGE)
            yield from page["rows"]
            offset += len(page["rows"])
            if offset >= page["rowCount"] or not page["rows"]:
                return
