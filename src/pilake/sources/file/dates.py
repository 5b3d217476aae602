"""Dates and times as people write them: 2024-01-31, 31/01/2024 14:05, 1/31/2024 2:05 PM and 31 de janeiro de 2024."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from pilake.lake.types import TIMESTAMP
from pilake.sources.file.arrays import completed, holds, starting_with, tried

DAY_FIRST, MONTH_FIRST = "day-first", "month-first"
PIVOT = 50  # two-digit years below it are in this century

_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
)
_MONTHS = {
    spelling: number
    for names in _MONTH_NAMES
    for number, name in enumerate(names.split(), 1)
    for spelling in (name, name[:3])
}
_CLOCK = (
    r"(?:(?:T|,? +| às | - )(?P<hour>\d\d?)[:h](?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"\s?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?"
)
_FORMS = [
    re.compile(day + _CLOCK, re.IGNORECASE)
    for day in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<first>\d\d?)([-/.])(?P<next>\d\d?)\2(?P<year>\d{4})",
        r"(?P<first>\d\d?)/(?P<next>\d\d?)/(?P<year>\d\d)",
        r"(?P<first>\d\d)\.(?P<next>\d\d)\.(?P<year>\d\d)",
        r"(?P<day>\d\d?)(?: de |[-/ ])(?P<month>[a-zç]{3,9})\.?(?: de |[-/ ])(?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]
_DIGITS_ONLY = [
    re.compile(r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)" + _CLOCK),
    re.compile(r"(?P<first>\d\d)(?P<next>\d\d)(?P<year>\d{4})" + _CLOCK),
]
# This is as often a version, an account or a date with the year first, so it too is a date only where it is declared.
SHORT_DATE = re.compile(r"(?P<first>\d\d?)([-.])(?P<next>\d\d?)\2(?P<year>\d\d)" + _CLOCK, re.IGNORECASE)
_LAST_LISTED_YEAR = 2037  # Arrow knows the changes of clocks that the zone's file lists, and not the rule after them.
_SERIAL = re.compile(r"\0?([1-9]\d{4}([.,]\d+)?)", re.ASCII)
_SIMPLE_CLOCK = r"([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?"


class Moment(NamedTuple):
    values: dict[str, datetime]  # what it is under each order that can read it
    timed: bool
    short_year: bool

    def value(self, order: str) -> datetime | None:
        if order:
            return self.values.get(order)
        return self.values[DAY_FIRST] if self.is_neutral() else None

    def is_neutral(self) -> bool:
        return len(self.values) == 2 and self.values[DAY_FIRST] == self.values[MONTH_FIRST]


def parse_moment(text: str, *, declared: bool = False) -> Moment | None:
    """20240131, 31012024 and a spreadsheet's day number count only in a column that is `declared` to hold dates."""
    text = text.strip()
    if declared and (serial := _SERIAL.fullmatch(text)):
        moment = datetime(1899, 12, 30) + timedelta(seconds=round(float(serial[1].replace(",", ".")) * 86400))
        return Moment(dict.fromkeys((DAY_FIRST, MONTH_FIRST), moment), moment.time() != time(), False)
    for form in [*_FORMS, SHORT_DATE, *_DIGITS_ONLY] if declared else _FORMS:
        if len(text) < 60 and (match := form.fullmatch(text)):
            parts = match.groupdict()
            values = {order: value for order in (DAY_FIRST, MONTH_FIRST) if (value := _moment(parts, order))}
            if values and not (form in _DIGITS_ONLY and not "1800" < parts["year"] < "2200"):
                return Moment(values, bool(parts["hour"]), len(parts["year"]) == 2)
    return None


def _moment(parts: dict[str, str], order: str) -> datetime | None:
    if "first" in parts:
        day, month = (parts["first"], parts["next"]) if order == DAY_FIRST else (parts["next"], parts["first"])
    else:
        day, month = parts["day"], parts["month"]
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        year += 2000 if year < PIVOT else 1900
    if parts["half"] and hour <= 12:
        hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
    micro = int((parts["fraction"] or "").ljust(6, "0")[:6])
    try:
        clock = time(hour, int(parts["minute"] or 0), int(parts["second"] or 0), micro, _zone(parts["zone"]))
        return datetime.combine(date(year, _MONTHS.get(month.lower()) or int(month), int(day)), clock)
    except ValueError:
        return None


def _zone(text: str | None) -> timezone | None:
    if not text or text.isalpha():
        return UTC if text else None
    offset = timedelta(hours=int(text[1:3]), minutes=int(text[3:].lstrip(":") or 0))
    return timezone(-offset if text[0] == "-" else offset)


def to_moments(texts: pa.Array, kind: pa.DataType, order: str, zone: str | None, *, declared: bool) -> pa.Array:
    """Dates or instants, with NULL for what is neither. A time of day does not fit a date."""

    def one(text: str) -> date | None:
        moment = parse_moment(text, declared=declared)
        value = moment.value(order) if moment else None
        if value is None:
            return None
        if pa.types.is_date(kind):
            return value.date() if value.time() == time() else None
        return _instant(value, zone)

    # Arrow takes the year 0, which nothing else can read.
    if starting_with(texts, b"0") and pc.any(pc.starts_with(texts, "0000")).as_py():
        texts = pc.if_else(pc.starts_with(texts, "0000"), None, texts)
    first = next((value.as_py() for value in texts[:20] if value.is_valid), "")
    done = _from_iso(texts, kind, zone, first) if re.match(r"\d{4}-\d\d-\d\d", first) else None
    if done is None:
        done = _from_iso(_as_iso(texts, order, "" if pa.types.is_date(kind) else _SIMPLE_CLOCK), kind, zone, "")
    return completed(done, texts, kind, one)


def _as_iso(texts: pa.Array, order: str, clock: str) -> pa.Array:
    """The values of a fixed width, respelt. The others are NULL."""
    if not order or not holds(texts, b"/"):
        return pc.if_else(pc.match_substring_regex(texts, rf"^[1-9]\d{{3}}-\d\d-\d\d{clock}$"), texts, None)
    fixed = pc.match_substring_regex(texts, rf"^\d\d/\d\d/[1-9]\d{{3}}{clock}$")
    raw = pc.if_else(fixed, texts, None).view(pa.binary())
    first, second, year = pc.binary_slice(raw, 0, 2), pc.binary_slice(raw, 3, 5), pc.binary_slice(raw, 6, 10)
    day, month = (first, second) if order == DAY_FIRST else (second, first)
    if clock:
        day = pc.binary_join_element_wise(day, pc.binary_slice(raw, 10, 40), b"")
    return pc.binary_join_element_wise(year, month, day, b"-").view(pa.string())


def _from_iso(texts: pa.Array, kind: pa.DataType, zone: str | None, first: str) -> pa.Array | None:
    if pa.types.is_date(kind) or re.search(r":\d\d.*(Z|[-+]\d\d:?(\d\d)?)$", first):
        return tried(texts, kind)
    local = tried(texts, pa.timestamp("us"))
    return None if local is None else (in_zone(local, zone) if zone else local).cast(kind)


def in_zone(local: pa.Array, zone: str) -> pa.Array:
    """The instants at which the clocks of a zone show these times."""
    local = local.cast(pa.timestamp("us"), safe=False)
    listed = pc.if_else(pc.less(local, pa.scalar(datetime(_LAST_LISTED_YEAR + 1, 1, 1))), local, None)
    try:
        done = pc.assume_timezone(listed, zone, ambiguous="earliest").cast(TIMESTAMP)
    except pa.ArrowInvalid:  # One of them is in the hour that a change of clocks skips.
        done = None
    return completed(done, local, TIMESTAMP, lambda value: _instant(value, zone))


def _instant(value: datetime, zone: str | None) -> datetime | None:
    try:
        return (value if value.tzinfo else value.replace(tzinfo=ZoneInfo(zone) if zone else UTC)).astimezone(UTC)
    except OverflowError:
        return None
