"""Compose's `${VARIABLES}`: which a file uses, what they are worth, and the secrets that Pilake makes up for them."""

import hmac
import re
import secrets
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from pilake.private_files import write_private

_NAME = r"[A-Za-z_]\w*"
_REFERENCE = re.compile(rf"\$(?:\$|({_NAME})|\{{({_NAME})(?:(:?)([-+?])((?:[^{{}}]|\{{[^{{}}]*\}})*))?\}})")


def names_in(text: str) -> set[str]:
    return set(re.findall(rf"\$\{{?({_NAME})", text.replace("$$", "")))


def interpolate(text: str, values: Mapping[str, str]) -> str:
    """Raises KeyError for a required variable that has no value."""

    def replace(match: re.Match[str]) -> str:
        bare, braced, colon, operator, argument = match.groups()
        if not (name := bare or braced):
            return "$"
        is_set = bool(values.get(name)) if colon else name in values
        if operator == "?" and not is_set:
            raise KeyError(name)
        if operator == ("+" if is_set else "-"):
            return interpolate(argument, values)
        return values.get(name, "")

    return _REFERENCE.sub(replace, text)


def generated_secret(folder: Path, name: str) -> str:
    """The same value every time on this machine, and unrelated to that of any other name."""
    seed = folder / "secret"
    with FileLock(folder / "secret.lock"):
        if not (seed.exists() and seed.read_bytes()):
            write_private(seed, secrets.token_hex(32))
    return hmac.new(seed.read_bytes(), name.encode(), "sha256").hexdigest()[:32]
