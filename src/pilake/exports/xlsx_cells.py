"""A column's values as the cells of a sheet. What Excel would change as a number or a date is kept as text."""

import math
import re
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import pyarrow as pa

from pilake.errors import DataError
from pilake.exports.columns import DAY
from pilake.lake.report import Report
from pilake.value_text import as_text

MAX_CHARACTERS = 32_767
DIGITS = 15
# A style is a position in the list that `xlsx_file` writes. A number with N decimal places has the style PLACES + N.
GENERAL, HEADER, TEXT, DATE, MOMENT, TIME, BOOLEAN, PLACES = range(8)

_DAYS_TO_1970 = 25_569
_FIRST_DAY = 61 - _DAYS_TO_1970  # 1 March 1900. Excel counts a 29 February before it, and other programs do not.
# XML cannot hold most of these, and changes a carriage return. The last choice is text that looks like an escape.
_ESCAPED = re.compile("[&<>\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{1,4}_)")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


class Cells:
    """Each cell is the XML that follows `<c r="A1"`."""

    def __init__(self, field: pa.Field, report: Report) -> None:
        self._name, self._report = field.name, report
        self._number_style = PLACES + getattr(field.type, "scale", 0)

    def of(self, column: pa.Array) -> list[str | None]:
        kind = column.type
        write: Callable[[Any], str]
        if pa.types.is_date(kind):
            column, write = column.view(pa.int32()), lambda days: self._date(days * DAY, DATE)
        elif pa.types.is_timestamp(kind):
            column, write = column.view(pa.int64()), lambda moment: self._date(moment, MOMENT)
        elif pa.types.is_time(kind):
            column, write = column.view(pa.int64()), lambda time: self._days(time, TIME)
        elif pa.types.is_boolean(kind):
            write = f' s="{BOOLEAN}" t="b"><v>{{:d}}</v></c>'.format
        elif pa.types.is_floating(kind):
            # Through text, so that a 32-bit 0.1 is 0.1 and not 0.10000000149.
            column, write = column.cast(pa.string()), self._float
        elif pa.types.is_integer(kind) or pa.types.is_decimal(kind):
            write = self._exact
        else:
            write = self.text
        return [None if value is None else write(value) for value in column.to_pylist()]

    def text(self, value: object, style: int = TEXT) -> str:
        """An inline string is never a formula."""
        text = value if isinstance(value, str) else as_text(value)
        if len(text) > MAX_CHARACTERS // 2 and len(text.encode("utf-16-le")) > 2 * MAX_CHARACTERS:
            raise DataError(
                f"The column `{self._name}` has a text of more than {MAX_CHARACTERS:,} characters, which is all "
                "that a cell of Excel holds.",
                "Shorten it in the query, or export to CSV, Parquet or a database.",
            )
        text = _ESCAPED.sub(lambda found: _ENTITIES.get(found[0]) or f"_x{ord(found[0]):04X}_", text)
        return f' s="{style}" t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'

    def _as_text(self, value: object, what: str) -> str:
        self._report.warn(f"`{self._name}` has {what}. Those cells are text, which a sum or a chart leaves out.")
        return self.text(value)

    def _exact(self, value: int | Decimal) -> str:
        text = str(value) if isinstance(value, int) else format(value, "f")
        if len(text) > DIGITS and len(text.replace(".", "").strip("-0")) > DIGITS:
            return self._as_text(text, f"numbers of more than {DIGITS} digits, which Excel would round")
        return f' s="{self._number_style}"><v>{text}</v></c>'

    def _float(self, text: str) -> str:
        size = abs(float(text))
        if not math.isfinite(size) or 0 < size < sys.float_info.min:
            return self._as_text(text, "NaN, infinity or numbers too small for Excel")
        return f"><v>{text}</v></c>"

    def _date(self, moment: int, style: int) -> str:
        if moment < _FIRST_DAY * DAY:
            value = pa.scalar(moment, pa.timestamp("us")).as_py()
            return self._as_text(value.date() if style == DATE else value, "dates before March 1900, which Excel lacks")
        return self._days(moment + _DAYS_TO_1970 * DAY, style)

    def _days(self, microseconds: int, style: int) -> str:
        if microseconds % 1000:
            self._report.warn(
                f"`{self._name}` has parts of a millisecond, which Excel rounds. To keep them, cast it to text."
            )
        return f' s="{style}"><v>{microseconds / DAY!r}</v></c>'
