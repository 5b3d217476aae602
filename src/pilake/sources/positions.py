"""The values that a cursor can have: times, numbers, text and bytes."""

import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from pilake.errors import ConfigError

Position = datetime | date | int | float | Decimal | str | bytes
_ISO = re.compile(r"(\d{4}-\d\d-\d\d)(?:([T ])(\d\d:\d\d))?")
_OBJECT_ID = re.compile(r"[0-9a-f]{24}")
_READERS: dict[str, Any] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "str": str,
    "bytes": bytes.fromhex,
}


def encode(position: Position | None) -> dict[str, str] | None:
    if position is None:
        return None
    return {type(position).__name__: position.hex() if isinstance(position, bytes) else str(position)}


def decode(saved: dict[str, str] | None) -> Position | None:
    return next((_READERS[kind](text) for kind, text in (saved or {}).items()), None)


def family(position: Any) -> str:
    """Positions of one family can be compared."""
    if isinstance(position, date):
        return "a time" if isinstance(position, datetime) else "a date"
    if isinstance(position, int | float | Decimal) and not isinstance(position, bool):
        return "a number"
    return "text" if isinstance(position, str) else "bytes" if isinstance(position, bytes) else "another kind of value"


def behind(position: Any, lookback: timedelta | int | None) -> Any:
    """The oldest position at which a late row is still looked for."""
    if isinstance(position, str) and _OBJECT_ID.fullmatch(position) and not isinstance(lookback, int):
        # ObjectIds of one second are in no order, so even with no lookback the whole second is read again.
        seconds = int(position[:8], 16) + (-(lookback or timedelta()) // timedelta(seconds=1))
        return f"{max(seconds, 0):08x}{'0' * 16}"
    if not lookback:
        return position
    if isinstance(lookback, int):
        if family(position) == "a number":
            return position - lookback
    elif isinstance(position, date) or (isinstance(position, str) and _ISO.match(position)):
        return _earlier(position, lookback)
    raise ConfigError(
        f"`lookback` does not suit the cursor, which is {family(position)}.",
        "Write a duration such as 10m for a time, and a plain number such as 1000 for a number.",
    )


def horizon(position: Any) -> Any:
    """Times past this are mistakes in the data, in any time zone. None for a position that is not a time."""
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    if isinstance(position, date):
        return tomorrow if isinstance(position, datetime) else tomorrow.date()
    return f"{tomorrow.date()}~" if isinstance(position, str) and _ISO.match(position) else None


def _earlier(position: date | str, lookback: timedelta) -> date | str:
    try:
        if isinstance(position, datetime):
            return position - lookback
        if isinstance(position, date):
            return position + timedelta(days=(-lookback).days)
        day, separator, minute = _ISO.findall(position)[0]
        moment = datetime.fromisoformat(f"{day} {minute or '00:00'}") - lookback
    except (OverflowError, ValueError):  # a stand-in for "no date", such as 0001-01-01
        return position
    return moment.isoformat(separator, "minutes") if separator else moment.date().isoformat()
