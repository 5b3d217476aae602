"""A client for Superset's REST API."""

from typing import Any

from pilake.serving.http import Client, RefusedError

PAGE = 100  # the most that Superset gives
_ORDER = {"database": "database_name", "dataset": "table_name", "chart": "slice_name", "dashboard": "dashboard_title"}


class Superset(Client):
    product = "Superset"

    def log_in(self) -> None:
        body = {"username": self.login.user, "password": self.login.password, "provider": "db"}
        self.session.headers.pop("Authorization", None)
        try:
            token = self.send("POST", "/api/v1/security/login", body)["access_token"]
        except RefusedError as error:
            raise (self.wrong_login() if error.status == 401 else error) from None
        self.session.headers.update({"Authorization": f"Bearer {token}", "Referer": self.login.url})
        self.session.headers["X-CSRFToken"] = self.send("GET", "/api/v1/security/csrf_token/")["result"]

    def listed(self, kind: str, *columns: str) -> list[dict[str, Any]]:
        """Every database, dataset, chart or dashboard, with its id and these columns."""
        found: dict[int, dict[str, Any]] = {}
        for page in range(10_000):
            query = f"(columns:!(id,{','.join(columns)}),order_column:{_ORDER[kind]},order_direction:asc,"
            rows = self.call("GET", f"/api/v1/{kind}/", q=f"{query}page:{page},page_size:{PAGE})")["result"]
            found |= {row["id"]: row for row in rows}
            if len(rows) < PAGE:
                break
        return list(found.values())

    def save(self, kind: str, known: int | None, fields: dict[str, Any]) -> int:
        """Update an object, or create it if no id is known. Gives its id."""
        if known is None:
            return int(self.call("POST", f"/api/v1/{kind}/", fields)["id"])
        self.call("PUT", f"/api/v1/{kind}/{known}", fields)
        return known
