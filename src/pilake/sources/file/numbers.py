"""Numbers as people write them: 1.234,56, R$ 10, (5.00), ,8 and 1E+03."""

import re
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pilake.lake.types import DOUBLE_DIGITS
from pilake.sources.file.arrays import completed, holds, only, starting_with, tried
from pilake.sources.file.reading import NATIVE

_TYPED = str.maketrans("０１２３４５６７８９．，－\u2212\u2013\xa0\u202f\u2009’", "0123456789.,---   '")
_UNIT = r"(?:R\$|US\$|[$€£¥])"
_WRITTEN = re.compile(
    rf"(?P<before>[-+(]?) *(?P<unit>{_UNIT})? *(?P<inner>[-(]?) *(?P<digits>[\d.,](?:[\d.,' ]*[\d])?)"
    rf"(?P<exponent>[eE][-+]?\d{{1,3}})? *(?P<suffix>%|{_UNIT})? *(?P<after>[-)]?)",
    re.ASCII,
)
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{group} '])\d{{3}}(?:\2\d{{3}})*)(?:[{mark}](\d+))?")
    for mark, group in (".,", ",.")
}
_NATIVE = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d{1,4})?", re.ASCII)
_EXACT = Context(prec=38, traps=[Inexact, InvalidOperation])


class Number(NamedTuple):
    values: dict[str, Decimal]  # what it is worth under each decimal mark that can read it
    unit: str
    padded: bool  # has leading zeros, or a telephone's plus
    bracketed: bool

    def value(self, mark: str) -> Decimal | None:
        """With no mark, only a number that reads the same under both."""
        if mark:
            return self.values.get(mark)
        return self.values["."] if self.is_neutral() else None

    def is_whole(self) -> bool:
        """Whether it is written with no decimal places, under either mark."""
        return all(value.as_tuple().exponent == 0 for value in self.values.values())

    def is_neutral(self) -> bool:
        return len(self.values) == 2 and self.values["."] == self.values[","]


def parse_number(text: str) -> Number | None:
    if text.startswith(NATIVE) and _NATIVE.fullmatch(text, 1):
        return Number(dict.fromkeys(".,", Decimal(text[1:])), "", False, False)
    if text.startswith(("'-", "'+")):  # Exports add the apostrophe, so that a spreadsheet sees no formula.
        text = text[1:]
    text = re.sub(r"^(-?\d+)[.,]$", r"\1", text) if text.endswith((".", ",")) else text
    match = _WRITTEN.fullmatch(text.translate(_TYPED).strip()) if len(text) < 100 else None
    if not match or (match["unit"] and match["suffix"]):
        return None
    signs, digits, exponent = match["before"] + match["inner"] + match["after"], match["digits"], match["exponent"]
    if signs not in ("", "+", "-", "()") or (exponent and digits.isdigit() and exponent[1].isdigit()):
        return None  # 12E4 is more often a code
    values = {}
    for mark, pattern in _DIGITS.items():
        if (parts := pattern.fullmatch(digits)) and not (exponent and parts[2]):
            whole = parts[1].replace(parts[2], "") if parts[2] else parts[1]
            sign = "-" if signs in ("-", "()") else ""
            values[mark] = Decimal(f"{sign}{whole or 0}.{parts[3] or ''}{exponent or ''}")
    padded = bool(re.match(r"0\d", digits)) or (signs == "+" and digits.isdigit() and len(digits) > 9)
    return Number(values, match["unit"] or match["suffix"] or "", padded, signs == "()") if values else None


def to_numbers(texts: pa.Array, kind: pa.DataType, mark: str, unit: str, *, declared: bool) -> pa.Array:
    """NULL for what is not a number, or would be changed by the type. Unless the type is `declared`, 007 is not 7."""
    whole = pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0)

    def one(text: str) -> Decimal | int | float | None:
        number = parse_number(text)
        if number is None or number.unit not in ("", unit) or (number.padded and whole and not declared):
            return None
        value = number.value(mark)
        return None if value is None else _fitted(value, kind)

    if (plain := _plain(texts, kind, mark, whole)) is not None:
        return plain
    return completed(_formatted(texts, kind, mark, unit, whole), texts, kind, one)


def _plain(texts: pa.Array, kind: pa.DataType, mark: str, whole: bool) -> pa.Array | None:
    """The whole batch in one cast, if it has nothing but digits, a sign and the decimal mark."""
    if not only(texts, b"-0123456789" + (b"" if whole else mark.encode())):
        return None
    if whole and (starting_with(texts, b"0", longer_than=1) or (holds(texts, b"-") and holds(texts, b"-0"))):
        return None
    return _cast(pc.replace_substring(texts, ",", ".") if mark == "," and not whole else texts, kind)


def _formatted(texts: pa.Array, kind: pa.DataType, mark: str, unit: str, whole: bool) -> pa.Array | None:
    """The values with nothing odder than a currency and separators of thousands."""
    group = {".": ",", ",": "."}.get(mark)
    if unit == "%":
        texts = pc.replace_substring_regex(texts, " ?%$", "", max_replacements=1)
    digits = r"(0|[1-9]\d*" + (rf"|[1-9]\d{{0,2}}([{group}]\d{{3}})+)" if group else ")")
    if mark and not whole:
        digits = rf"({digits}([{mark}]\d+)?|[{mark}]\d+)"
    prefix = f"({re.escape(unit)}[ \xa0]?)?" if unit not in ("", "%") else ""
    texts = pc.if_else(pc.match_substring_regex(texts, f"^{prefix}-?{digits}$"), texts, None)
    if prefix:
        texts = pc.utf8_ltrim(texts, f"{unit} \xa0")
    if group and holds(texts, group.encode()):
        texts = pc.replace_substring(texts, group, "")
    return _cast(pc.replace_substring(texts, ",", ".") if mark == "," else texts, kind)


def _cast(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    if pa.types.is_decimal(kind):
        longest = pc.max(pc.binary_length(texts)).as_py() or 0
        if longest > 38 - kind.scale:  # Arrow's decimals wrap around silently past 38 digits, and rescaling adds some.
            return None
        if longest <= DOUBLE_DIGITS and (short := _short_decimals(texts, kind)) is not None:
            return short
    return tried(texts, kind)


def _short_decimals(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Decimals by way of doubles, which Arrow parses three times as fast. None unless each is proved exact.

    No two numbers of up to 15 digits have the same double. So a count of the type's smallest units that has no more
    digits than that, and gives the text's double, is the text's value.
    """
    if kind.scale > DOUBLE_DIGITS or (parsed := tried(texts, pa.float64())) is None:
        return None
    doubles, unit = (parsed.fill_null(0.0) if parsed.null_count else parsed).to_numpy(), 10.0**kind.scale
    units = np.rint(doubles * unit)
    if (units / unit != doubles).any() or np.abs(units).max(initial=0) >= 10 ** min(kind.precision, DOUBLE_DIGITS):
        return None
    words = np.empty((len(units), 2), np.int64)  # The low half of 128 bits comes first, and the high one is the sign.
    words[:, 0] = units
    words[:, 1] = words[:, 0] >> 63
    validity = parsed.is_valid().buffers()[1] if parsed.null_count else None
    return pa.Array.from_buffers(kind, len(units), [validity, pa.py_buffer(words)])


def _fitted(value: Decimal, kind: pa.DataType) -> Decimal | int | float | None:
    if pa.types.is_floating(kind):
        return float(value) if abs(value.adjusted()) < 308 else None
    if pa.types.is_integer(kind):
        bound = 2 ** (kind.bit_width - 1)
        return int(value) if -bound <= value < bound and value == int(value) else None
    try:
        value = value.quantize(Decimal(1).scaleb(-kind.scale), context=_EXACT)
    except ArithmeticError:
        return None
    return value if not value or value.adjusted() < kind.precision - kind.scale else None
