"""OAuth 2.0 access tokens, by the client credentials grant or a refresh token (RFC 6749, sections 4.4 and 6)."""

import base64
import re
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote_plus, urljoin

from pilake.connections import Connection
from pilake.errors import ConfigError
from pilake.http_client import HttpClient, json_of
from pilake.lake.store import open_store
from pilake.sources.http.addresses import shown
from pilake.sources.http.failures import message_in
from pilake.sources.http.retries import RETRIED, Again, retry_after, status_of
from pilake.sources.http.tokens import TokenFile, Tokens
from pilake.workspace import Workspace

EXTRAS = {"token_url", "refresh_token", "scope", "audience", "client_auth", "client_id", "client_secret"}
MARGIN = 60.0  # A token is renewed this many seconds early, or a tenth of its life if that is less.


class OAuth:
    def __init__(
        self,
        connection: Connection,
        workspace: Workspace,
        api_url: str,
        http: HttpClient,
        quoting: Callable[[str], str],
    ) -> None:
        """`quoting` makes a server's message fit to be shown, and must hide all of `secrets`."""
        extra = {name: str(value).strip() for name, value in connection.extra.items() if name in EXTRAS and value}
        self._conn_id, self._http, self._quoting = connection.id, http, quoting
        self._url = urljoin(api_url, extra["token_url"])
        self._wanted: dict[str, str] = {name: extra[name] for name in ("scope", "audience") if name in extra}
        self._granted_for = f"{self._url} {self._wanted}"
        client_id = connection.login or extra.get("client_id", "")
        secret = connection.password or extra.get("client_secret", "")
        entered = extra.get("refresh_token")
        self._check(extra, has_client=bool(client_id and (secret or entered)))
        self._file = TokenFile(open_store(workspace), entered) if entered else None
        self._tokens = Tokens()
        pair = base64.b64encode(f"{quote_plus(client_id)}:{quote_plus(secret)}".encode()).decode()
        self.secrets = {secret, pair}
        self._headers = {"Accept": "application/json"}
        self._client: dict[str, str] = {}  # What names the client in the request's body.
        if secret and extra.get("client_auth") != "body":
            self._headers["Authorization"] = f"Basic {pair}"
        else:
            self._client = {"client_id": client_id, **({"client_secret": secret} if secret else {})}

    def token(self) -> str:
        if not self._is_usable(self._tokens):
            self.renew()
        return self._tokens.access

    def renew(self) -> None:
        """Replace the access token, which has expired or was refused."""
        if self._file is None:
            self._tokens = self._granted({"grant_type": "client_credentials"})
            return
        with self._file.locked():
            saved = self._file.read()
            self.secrets |= {saved.access, saved.refresh}
            if saved.access != self._tokens.access and self._is_usable(saved):  # Another task has renewed it.
                self._tokens = saved
            else:
                self._tokens = self._granted({"grant_type": "refresh_token", "refresh_token": saved.refresh})

    def _check(self, extra: dict[str, str], *, has_client: bool) -> None:
        of = f"of connection '{self._conn_id}'"
        if not re.match(r"(?i)https?://[^/]|/", extra["token_url"]):
            raise ConfigError(f"The `token_url` {of} is no address.", "Start it with https://, or with / for a path.")
        if extra.get("client_auth", "basic") not in ("basic", "body"):
            raise ConfigError(f"The `client_auth` {of} is not known.", "Set it to basic or body.")
        if not has_client:
            raise ConfigError(
                f"The OAuth client {of} is incomplete.",
                "Give the client ID as its login, and the secret as its password.",
            )

    def _is_usable(self, tokens: Tokens) -> bool:
        is_fresh = tokens.renew_at is None or time.time() < tokens.renew_at
        return bool(tokens.access) and tokens.granted_for == self._granted_for and is_fresh

    def _granted(self, grant: dict[str, str]) -> Tokens:
        asked_at, form = time.time(), {**grant, **self._wanted, **self._client}
        try:
            response = self._http.request("POST", self._url, data=form, headers=self._headers)
        except Again as again:
            raise Again(f"needs a token, but {shown(self._url)} {again.cause}") from None
        reply = found if isinstance(found := json_of(response), dict) else {}
        access, refresh = (str(reply.get(name) or "") for name in ("access_token", "refresh_token"))
        self.secrets |= {access, refresh}
        kind = str(reply.get("token_type") or "bearer").lower()
        granted = response.status_code in (200, 201) and access and kind in ("bearer", "bearertoken")
        tokens = Tokens(
            refresh=refresh or grant.get("refresh_token", ""),
            access=access if granted else "",
            renew_at=_renewal(asked_at, reply.get("expires_in")),
            granted_for=self._granted_for,
        )
        if self._file and (granted or refresh):  # The old refresh token may be void now, so this comes before any use.
            self._file.write(tokens)
        if granted:
            return tokens
        cause = "gave a token that is not a bearer token" if access else status_of(response)
        cause += " with no access token" if response.status_code == 200 and not access else ""
        cause += self._quoting(message_in(reply))
        if response.status_code in RETRIED:
            raise Again(f"needs a token, but {shown(self._url)} {cause}", retry_after(response))
        raise ConfigError(
            f"Connection '{self._conn_id}' got no token: {shown(self._url)} {cause}.", self._advice(reply.get("error"))
        )

    def _advice(self, error: Any) -> str:
        if error == "invalid_grant" and self._file:
            return (
                "The refresh token has expired, was revoked, or was spent by another program. "
                "Authorise again, and put the new one in the connection's `refresh_token`."
            )
        if error == "invalid_scope":
            return "Correct the connection's `scope`."
        if error in ("unauthorized_client", "unsupported_grant_type") and not self._file:
            return "The server may need a `refresh_token` in the connection."
        return (
            "Check the connection's `token_url`, client ID and secret. "
            "If the server wants the last two in the request's body, set its extra `client_auth` to body."
        )


def _renewal(asked_at: float, expires_in: Any) -> float | None:
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", str(expires_in)) or not float(expires_in):
        return None
    return asked_at + float(expires_in) - min(MARGIN, float(expires_in) / 10)
