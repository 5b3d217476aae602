"""Python values into an Arrow column of a given type, setting aside those that the type would change."""

import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa

from pilake.lake.types import TIMESTAMP
from pilake.sources.jsontext import PLAIN, FarDate, as_text, plain, to_json

# Room for rates as well as money, while the product of two such columns still has 20 digits before the point.
DEFAULT_SCALE = 9

_NAMED = {
    "text": pa.string(),
    "integer": pa.int64(),
    "decimal": pa.decimal128(38, DEFAULT_SCALE),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": TIMESTAMP,
}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z|[+-]\d\d(:?\d\d)?)?)?")
_MISFIT = (ValueError, TypeError, ArithmeticError, pa.ArrowException)


def declared_types(columns: dict[str, str]) -> dict[str, pa.DataType]:
    """The types that `columns:` names in a pipeline file."""
    return {name: named_type(kind) for name, kind in columns.items() if kind != "auto"}


def named_type(name: str) -> pa.DataType:
    return _NAMED.get(name) or pa.decimal128(*map(int, re.findall(r"\d+", name)))


def made_plain(values: list[Any]) -> tuple[list[Any], set[type]]:
    """The values as built-in ones, and the kinds among them other than None."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {*PLAIN, datetime, date}:
        return values, kinds
    if len(kinds) == 1 and next(iter(kinds)).__name__ == "ObjectId":
        return [value and value.binary.hex() for value in values], {str}
    values = list(map(plain, values))
    return values, set(map(type, values)) - {type(None)}


def choose(values: list[Any], kinds: set[type]) -> pa.DataType:
    """The type for a new column. Text holds anything, so it is the answer when no other type holds every value."""
    if kinds <= {int, float, Decimal}:
        return next((kind for kind in _number_types(values, kinds) if not fit(values, kinds, kind)[1]), pa.string())
    if kinds == {date}:
        return pa.date32()
    if kinds <= {datetime, date, FarDate}:
        return TIMESTAMP
    return pa.bool_() if kinds == {bool} else pa.binary() if kinds == {bytes} else pa.string()


def fit(values: list[Any], kinds: set[type], kind: pa.DataType) -> tuple[pa.Array, list[int]]:
    """The column, and the positions at which it holds NULL for a value that does not fit."""
    if pa.types.is_string(kind) and kinds and kinds <= {dict, list}:
        texts = [None if value is None else to_json(value) for value in values]
        return pa.array(texts, pa.binary()).view(kind), []
    native, convert = _converter(kind)
    if kinds <= native:
        try:
            return pa.array(values, kind), []
        except _MISFIT:
            pass
    fitted, misfits = [], []
    for position, value in enumerate(values):
        try:
            fitted.append(None if value is None else convert(value))
        except _MISFIT:
            fitted.append(None)
            misfits.append(position)
    return pa.array(fitted, kind), misfits


def as_moment(value: Any) -> datetime:
    """An instant from a date, a time or ISO 8601 text. No zone means UTC."""
    if isinstance(value, str) and _MOMENT.fullmatch(value):
        value = datetime.fromisoformat(value)
    if type(value) is date:
        value = datetime.combine(value, time())
    if not isinstance(value, datetime):
        raise TypeError
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def as_number(value: Any) -> Decimal:
    """Text counts only if it is written as a number would be, so that 007 is never taken for 7."""
    if type(value) in (int, Decimal) or (type(value) is str and _NUMBER.fullmatch(value)):
        number = Decimal(value)
    elif type(value) is float:
        number = Decimal(repr(value))
    else:
        raise TypeError
    if not number.is_finite():
        raise ValueError
    return number


def _number_types(values: list[Any], kinds: set[type]) -> list[pa.DataType]:
    if kinds == {int}:
        return [pa.int64(), pa.decimal128(38, 0)]
    if Decimal not in kinds:
        return [pa.float64(), pa.decimal128(38, DEFAULT_SCALE)]
    scale = max((scale_of(value) for value in values if type(value) is Decimal and value.is_finite()), default=0)
    exact = pa.decimal128(38, min(scale, 38))
    if scale <= DEFAULT_SCALE:
        return [pa.decimal128(38, DEFAULT_SCALE), exact, pa.float64()]
    # Long fractions that a double gives back digit for digit were doubles at the source.
    return [pa.float64(), exact]


def scale_of(number: Decimal) -> int:
    """The places after the point, without trailing zeros."""
    _, digits, exponent = number.as_tuple()
    if digits[-1]:
        return max(0, -int(exponent))
    significant = len(bytes(digits).rstrip(b"\0"))
    return max(0, significant - len(digits) - int(exponent)) if significant else 0


def _converter(kind: pa.DataType) -> tuple[set[type], Callable[[Any], Any]]:
    """The Python kinds that Arrow takes exactly or refuses, and a function that does the same for any value."""
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return {str}, _text
    if pa.types.is_integer(kind):
        return {int}, partial(_integer, 2 ** (kind.bit_width - 1))
    if pa.types.is_float64(kind):
        return {float}, _float
    if pa.types.is_decimal(kind):
        return set(), partial(_decimal, kind.precision - kind.scale, kind.scale)
    if pa.types.is_timestamp(kind):
        return {datetime}, as_moment
    if pa.types.is_date(kind):
        return {date}, _date
    if pa.types.is_boolean(kind):
        return {bool}, partial(_only, bool)
    if pa.types.is_binary(kind):
        return {bytes}, partial(_only, bytes)
    return set(), partial(_unchanged, kind)


def _text(value: Any) -> str:
    text = as_text(value)
    text.encode()  # JSON can hold half of a surrogate pair, and UTF-8 cannot
    return text


def _integer(bound: int, value: Any) -> int:
    number = as_number(value)
    if not -bound <= number < bound or number != int(number):
        raise ValueError
    return int(number)


def _float(value: Any) -> float:
    if type(value) is float:
        return value
    number = as_number(value)
    near = float(number)
    if not math.isfinite(near) or Decimal(repr(near)) != number:
        raise ValueError
    return near


def _decimal(whole: int, scale: int, value: Any) -> Decimal:
    number = value if type(value) is Decimal and value.is_finite() else as_number(value)
    if not number:
        return Decimal(0)
    if number.adjusted() >= whole:
        raise ValueError
    text = str(number)
    if "E" not in text and len(text.partition(".")[2]) <= scale:
        return number
    if scale_of(number) > scale:
        raise ValueError
    return Decimal(f"{number:.{scale}f}")


def _date(value: Any) -> date:
    moment = as_moment(value)
    if moment.time() != time():
        raise ValueError
    return moment.date()


def _only(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError
    return value


def _unchanged(kind: pa.DataType, value: Any) -> Any:
    if pa.array([value], kind)[0].as_py() != value:
        raise ValueError
    return value
