"""Keeps a connection's newest OAuth tokens in the lake, where every worker finds them.

They are encrypted under the refresh token that was entered in the connection, so the lake and its backups reveal
nothing alone. A connection that is given another refresh token thus starts afresh.
"""

import hmac
import json
import os
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from pilake.lake.layout import TOKENS
from pilake.lake.locks import hold_lock
from pilake.lake.store import Store
from pilake.stored import from_stored

_NONCE_BYTES = 12


@dataclass(frozen=True)
class Tokens:
    refresh: str = field(default="", repr=False)
    access: str = field(default="", repr=False)
    renew_at: float | None = None  # In seconds since 1970. None means that the server gave no lifetime.
    granted_for: str = ""  # The server and scope that the access token was asked of.


class TokenFile:
    def __init__(self, store: Store, entered: str) -> None:
        self._store, self._entered = store, entered
        self._name = hmac.new(entered.encode(), b"name", "sha256").hexdigest()[:32]
        self._cipher = AESGCM(hmac.digest(entered.encode(), b"key", "sha256"))

    def locked(self) -> AbstractContextManager[object]:
        """A server may revoke the whole grant if two tasks spend one refresh token."""
        return hold_lock(self._store, f"token-{self._name}")

    def read(self) -> Tokens:
        """If the file is missing or damaged, the entered token is the only one left to try."""
        sealed = self._store.get(f"{TOKENS}/{self._name}") or b""
        try:
            plain = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            return Tokens(refresh=self._entered)
        return from_stored(Tokens, json.loads(plain))

    def write(self, tokens: Tokens) -> None:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + self._cipher.encrypt(nonce, json.dumps(asdict(tokens)).encode(), None)
        self._store.put(f"{TOKENS}/{self._name}", sealed)
