"""Gives a query or a job the functions for identifiers, if it mentions one. Others pay nothing for them."""

import re
from typing import TYPE_CHECKING, Any

from pilake.lake.catalog import Lake

if TYPE_CHECKING:
    from pilake.lake.session import Session

_CALL = re.compile(r"(?i)\b(pseudonym|mask_cpf|normalize_cpf|is_valid_cpf)\s*[(\"']")


def add_functions(session: "Session", sql: str) -> None:
    if _CALL.search(sql):
        from pilake.privacy.functions import register_in_duckdb

        register_in_duckdb(session.connection, _key(session.lake, sql))


def job_setup(lake: Lake, code: str, engine: str) -> dict[str, Any] | None:
    """The call that a job's driver makes before the job."""
    if not _CALL.search(code):
        return None
    key = _key(lake, code)
    return {"module": "pilake.privacy.functions", "function": f"register_in_{engine}", "argument": key and key.hex()}


def key_fingerprint(lake: Lake, code: str) -> str | None:
    """What tells one pseudonym key from another, if the code makes pseudonyms."""
    if not _makes_pseudonyms(code):
        return None
    from pilake.privacy.registry import settled_key

    return settled_key(lake).fingerprint


def _key(lake: Lake, code: str) -> bytes | None:
    from pilake.privacy.registry import settled_key

    return settled_key(lake).pseudonym_key if _makes_pseudonyms(code) else None


def _makes_pseudonyms(code: str) -> bool:
    return "pseudonym" in map(str.lower, _CALL.findall(code))
