"""Secrets under a passphrase: scrypt for the key, AES-GCM for the content."""

import base64
import hashlib
import json
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from pilake.errors import ConfigError

SHORTEST = 12
_SALT, _NONCE = 16, 12


def seal(files: dict[str, bytes], passphrase: str) -> bytes:
    if len(passphrase) < SHORTEST:
        raise ConfigError(f"The passphrase must have at least {SHORTEST} characters.")
    salt, nonce = os.urandom(_SALT), os.urandom(_NONCE)
    plain = json.dumps({name: base64.b64encode(content).decode() for name, content in files.items()})
    return salt + nonce + _cipher(passphrase, salt).encrypt(nonce, plain.encode(), None)


def unseal(sealed: bytes, passphrase: str) -> dict[str, bytes]:
    salt, nonce, content = sealed[:_SALT], sealed[_SALT : _SALT + _NONCE], sealed[_SALT + _NONCE :]
    try:
        plain = _cipher(passphrase, salt).decrypt(nonce, content, None)
    except InvalidTag:
        raise ConfigError("That is not the passphrase of this backup.", "Nothing was changed.") from None
    return {name: base64.b64decode(text) for name, text in json.loads(plain).items()}


def _cipher(passphrase: str, salt: bytes) -> AESGCM:
    # 32 MiB, which a Pi has to spare beside its services.
    return AESGCM(hashlib.scrypt(passphrase.encode(), salt=salt, n=1 << 15, r=8, p=3, maxmem=64 << 20, dklen=32))
