"""Text into typed columns. A value that its type would change becomes NULL, and its position is reported."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

_NUMBER = re.compile(r"[+-]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6}0*)?(Z|[+-]\d\d:\d\d)?", re.ASCII)
_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_LONGEST = 27  # Arrow's own cast wraps around on numbers that, with their decimals, pass 38 digits


def typed(texts: pa.Array, kind: pa.DataType) -> tuple[pa.Array, list[int]]:
    """`texts` holds no NULL and no empty string."""
    if kind == texts.type:
        return texts, []
    convert: Callable[[str], Any]
    if pa.types.is_decimal(kind) or pa.types.is_integer(kind):
        if _only_short_numbers(texts):
            try:
                return texts.cast(kind), []
            except pa.ArrowInvalid:
                pass
        convert = partial(_decimal, kind.precision, kind.scale) if pa.types.is_decimal(kind) else _integer
    else:
        convert = _day if pa.types.is_date(kind) else _moment
    values: list[Any] = []
    misfits = []
    for position, text in enumerate(texts.to_pylist()):
        try:
            values.append(convert(text))
        except (ValueError, OverflowError):
            values.append(None)
            misfits.append(position)
    return pa.array(values, kind), misfits


def _only_short_numbers(texts: pa.Array) -> bool:
    """Arrow's cast also takes exponents and hexadecimal, which no invoice has."""
    _, offsets, content = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    others = content[bounds[0] : bounds[-1]].to_pybytes().translate(None, b"0123456789.")
    return not others and np.diff(bounds).max() <= _LONGEST


def _decimal(precision: int, scale: int, text: str) -> Decimal:
    if not _NUMBER.fullmatch(text):
        raise ValueError
    whole, _, fraction = text.lstrip("+-").partition(".")
    whole, fraction = whole.lstrip("0"), fraction.rstrip("0")
    if len(whole) > precision - scale or len(fraction) > scale:
        raise ValueError
    return Decimal(f"{'-' if text[0] == '-' else ''}{whole or 0}.{fraction}")


def _integer(text: str) -> int:
    number = int(_decimal(19, 0, text))
    if abs(number) >= 2**63:
        raise ValueError
    return number


def _moment(text: str) -> datetime:
    """Layouts before 3.10 write times with no offset, which are read as Brasília's."""
    if not _MOMENT.fullmatch(text):
        raise ValueError
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo("America/Sao_Paulo"))).astimezone(UTC)


def _day(text: str) -> date:
    """The date as it is written. In UTC, an evening's invoice may fall in the next month."""
    if not _DAY.match(text) or text[10:11] not in ("", "T", " "):
        raise ValueError
    return date.fromisoformat(text[:10])
