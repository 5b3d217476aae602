"""Sizes and durations, as people write and read them."""

import re

DURATION = r"(\d+(?:\.\d+)?) ?(s|sec|seconds?|m|min|minutes?|h|hours?|d|days?|w|weeks?)"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_size(value: object) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not match:
        raise ValueError(f"'{value}' is not an amount of memory, such as 512m or 2g")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def parse_seconds(text: str) -> float:
    """The one parser of durations. It needs no pydantic, which the sweeper would keep in memory all day."""
    if not (match := re.fullmatch(DURATION, text.strip())):
        raise ValueError(f"'{text}' is not a duration with its unit, such as 90s, 15m, 2h or 30d")
    return float(match[1]) * _SECONDS[match[2][0]]


def format_duration(seconds: float) -> str:
    """In the largest unit of which there are at least three."""
    units = (("days", 86400), ("hours", 3600), ("minutes", 60))
    name, length = next(((name, length) for name, length in units if seconds >= 3 * length), ("s", 1))
    return f"{round(seconds / length, 1):g} {name}"


def format_size(size: float) -> str:
    power = next((power for power in range(4) if size < 1024 ** (power + 1)), 4)
    amount = size / 1024**power
    return f"{round(amount, 1 if amount < 100 else 0):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
