"""The code in a join command. It is signed and expires, so the master stores none."""

import base64
import hmac
import time


def invite(key: str, hours: float) -> str:
    expiry = int(time.time() / 60 + hours * 60).to_bytes(4)
    return base64.b32encode(expiry + _signature(key, expiry)).decode().lower()


def is_valid(key: str, code: str) -> bool:
    try:
        raw = base64.b32decode(code.upper())
    except ValueError:
        return False
    return hmac.compare_digest(raw[4:], _signature(key, raw[:4])) and time.time() < int.from_bytes(raw[:4]) * 60


def _signature(key: str, expiry: bytes) -> bytes:
    return hmac.digest(key.encode(), b"invitation" + expiry, "sha256")[:11]
