"""JSON in and out with no number rounded, and BSON's values as plain Python ones."""

import base64
import json
import math
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from pilake.errors import DataError

MAX_NESTING = 200
PLAIN = (str, int, float, bool, Decimal, bytes, dict, list, type(None))
# The keys under which APIs and exports usually put their list of records.
ENVELOPES = {"data", "dados", "items", "itens", "results", "result", "resultados", "records", "registros", "rows"}
ENVELOPES |= {"value", "values", "features", "content", "docs", "hits", "response", "lista", "list"}


class FarDate(dict[str, Any]):
    """A BSON date outside the years 1 to 9999, as Extended JSON. It belongs in a column of times, and fits none."""


def parse_json(text: bytes | str) -> Any:
    """Fractions become Decimal. Raises ValueError, whose text holds none of the data, if this is not JSON."""
    try:
        try:
            return _DECODER.decode(text)
        except (msgspec.DecodeError, UnicodeError):
            # Slower, but takes what other programs write: a BOM, UTF-16, NaN, half of a surrogate pair.
            return json.loads(text, parse_float=Decimal)
    except RecursionError:
        raise _too_deep() from None
    except UnicodeError:
        raise ValueError("the text is not UTF-8") from None
    except ArithmeticError:
        raise ValueError("a number's exponent is out of range") from None


def to_json(value: Any) -> bytes:
    """Compact UTF-8. Dates are ISO 8601, bytes are base64, and NaN and the infinities are strings."""
    try:
        try:
            text = _ENCODER.encode(value)
        except UnicodeEncodeError:
            text = _carefully(value).encode()
        else:
            if b"null" in text and _has_nan(value):  # the fast encoder writes NaN as null
                text = _carefully(value).encode()
    except RecursionError:
        raise _too_deep() from None
    if len(text) > 2 * MAX_NESTING and text.count(b"{") + text.count(b"[") > MAX_NESTING:
        _check_nesting(value)
    return text


def plain(value: Any) -> Any:
    """A driver's own kind of value as the nearest built-in one."""
    if type(value) in PLAIN or isinstance(value, date):
        return value
    if hasattr(value, "to_decimal"):
        number = value.to_decimal()
        return number if number.is_finite() else float("nan" if number.is_nan() else number)
    if type(value).__name__ == "ObjectId" or isinstance(value, UUID | time | timedelta):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    bases: tuple[Any, ...] = (int, float, dict)
    if base := next((base for base in bases if isinstance(value, base)), None):
        return base(value)
    if isinstance(value, tuple | set | frozenset):
        return list(value)
    if type(value).__module__.startswith("bson"):
        from bson import json_util

        extended = json.loads(json_util.dumps(value))
        return FarDate(extended) if type(value).__name__ == "DatetimeMS" else extended
    return str(value)


def as_text(value: Any) -> str:
    """What a text column holds for a plain value: a scalar without quotes, anything else as JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    text = to_json(value).decode()
    return text.strip('"') if not isinstance(value, dict | list) else text


def _has_nan(value: Any) -> bool:
    if isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, list):
        return isinstance(value, float) and not math.isfinite(value)
    for item in value:
        kind = type(item)
        if (kind is float and not math.isfinite(item)) or ((kind is dict or kind is list) and _has_nan(item)):
            return True
    return False


def _carefully(value: Any) -> str:
    value = _nested(value)
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(str(name))}:{_carefully(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_carefully, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'"{json.dumps(value)}"'
    return json.dumps(value) if isinstance(value, str) else _ENCODER.encode(value).decode()


def _nested(value: Any) -> Any:
    """BSON's decimals become strings, because SQL engines read a JSON number as a double."""
    return str(value) if hasattr(value, "to_decimal") else plain(value)


def _check_nesting(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        level = [
            item
            for parent in level
            for item in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(item, dict | list)
        ]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> DataError:
    return DataError(f"A value is nested more than {MAX_NESTING} levels deep.", "Flatten it at the source.")


_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_ENCODER = msgspec.json.Encoder(enc_hook=_nested, decimal_format="number")
