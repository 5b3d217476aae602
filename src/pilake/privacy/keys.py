"""The secret behind pseudonyms and the registry's hashes. It is a setting, and is never stored in the lake."""

import hmac
import os
import secrets
from typing import Any

import numpy as np
import pyarrow as pa
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from pilake.errors import ConfigError
from pilake.privacy.identifiers import PSEUDONYM, Identities, identify
from pilake.settings import Settings
from pilake.workspace import Workspace

SETTING = Settings.privacy_key.name


class Key:
    """AES on a single block is the keyed function: it handles a whole column in one call, which HMAC cannot.

    A pseudonym is made from the identifier, and a token from the pseudonym under another key. So a table that kept
    only pseudonyms can still be matched with the registry, but only by the key's holder.
    """

    def __init__(self, secret: str) -> None:
        def derived(use: str) -> bytes:
            return hmac.digest(secret.encode(), use.encode(), "sha256")

        self.pseudonym_key = derived("pseudonym")
        self._token_key = derived("token")
        self.fingerprint = derived("fingerprint").hex()[:16]

    def tokens(self, people: Identities) -> np.ndarray:
        """What the registry knows people by. Zero stands for an identifier that is missing or unusable."""
        return _encrypt(self._token_key, _pseudonyms(self.pseudonym_key, people))[:, 0].view("<i8") * people.usable

    def tokens_of(self, values: Any) -> np.ndarray:
        return self.tokens(identify(values))


def pseudonyms(pseudonym_key: bytes, values: Any) -> pa.Array:
    people = identify(values)
    digits = _pseudonyms(pseudonym_key, people).tobytes().hex()
    texts = [f"p_{digits[start : start + 32]}" for start in range(0, len(digits), 32)]
    return pa.array(texts, pa.string(), mask=~people.usable)


def _pseudonyms(key: bytes, people: Identities) -> np.ndarray:
    blocks = _encrypt(key, people.blocks)
    blocks ^= people.blocks  # so that it cannot simply be decrypted
    if (already := people.kinds == PSEUDONYM).any():
        blocks[already] = people.blocks[already]
    return blocks


def _encrypt(key: bytes, blocks: np.ndarray) -> np.ndarray:
    result = np.empty((len(blocks) + 1, 2), "<u8")  # the cipher asks for a spare block
    cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
    cipher.update_into(np.ascontiguousarray(blocks).ravel().view(np.uint8).data, result.ravel().view(np.uint8).data)
    return result[:-1]


def load_key(workspace: Workspace, fingerprint: str | None) -> Key:
    """The workspace's key, which must be the one that the registry was made with. A first use makes one."""
    secret = workspace.settings.privacy_key
    if not secret and not fingerprint:
        secret = _generate(workspace)
    if not secret or (fingerprint and Key(secret).fingerprint != fingerprint):
        problem = "is not the key that the privacy registry was made with" if secret else "is not set"
        raise ConfigError(
            f"{SETTING} {problem}, so nobody can be recognised and no personal data is released.",
            "Copy it from .env on the machine that made the registry, or from your backup of that file.",
        )
    return Key(secret)


def _generate(workspace: Workspace) -> str:
    from filelock import FileLock

    workspace.local_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(workspace.local_dir / "key.lock"):
        secret = Workspace(workspace.root).settings.privacy_key  # another process may have come first
        if not secret:
            secret, path = secrets.token_urlsafe(32), workspace.root / ".env"
            path.touch(mode=0o600)
            path.chmod(0o600)
            with path.open("a", encoding="utf-8") as file:
                file.write(
                    f"\n# Back this up, apart from the lake: consents are lost without it.\n{SETTING}={secret}\n"
                )
                file.flush()
                os.fsync(file.fileno())
    workspace.dotenv[SETTING] = secret
    return secret
