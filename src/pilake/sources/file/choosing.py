"""A type and conventions for each column: from the settings, else from earlier loads, else from the evidence."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import pyarrow as pa

from pilake.lake.types import TIMESTAMP, wider
from pilake.pipeline.names import plain_name
from pilake.sources.file.dates import DAY_FIRST, MONTH_FIRST, PIVOT
from pilake.sources.file.evidence import Evidence, gather, names_a_code, names_a_date, names_money
from pilake.sources.file.reading import Reading
from pilake.sources.fitting import named_type

T = TypeVar("T")
TEXT = pa.string()
_MARKS, _ORDERS = (".", ","), (DAY_FIRST, MONTH_FIRST)
_FLAGS = "some of its numbers carry a flag or a footnote. Take those off in SQL, or set its type in `columns`."
_REBUILD = "If the table exists, run `pilake rebuild` on it afterwards."


@dataclass
class Column:
    name: str
    type: pa.DataType = TEXT
    declared: bool = False
    mark: str = ""
    unit: str = ""
    order: str = ""


def by_name(known: Mapping[str, T], names: Iterable[str]) -> dict[str, T]:
    """What is known of each name. A respelt name counts, unless the earlier spelling is there too."""
    names = set(names)
    respelt = {plain_name(name): value for name, value in known.items() if name not in names and plain_name(name)}
    found = {name: known.get(name, respelt.get(plain_name(name))) for name in names}
    return {name: value for name, value in found.items() if value is not None}


def declared_types(names: list[str], reading: Reading) -> dict[str, str]:
    declared = reading.settings.columns
    present = {*names, *map(plain_name, names)} - {""}
    for name in declared:
        if name not in present and plain_name(name) not in present:
            close = difflib.get_close_matches(plain_name(name), present, 1)
            hint = f"Did you mean '{close[0]}'?" if close else "If the file has no header, set `header: false`."
            reading.warn(f"`columns` names '{name}', which is not there. {hint}")
    return {name: kind for name, kind in by_name(declared, names).items() if kind != "auto"}


def choose_columns(sample: dict[str, pa.Array], declared: dict[str, str], reading: Reading) -> list[Column]:
    """The choices are added to the reading's lessons."""
    if reading.text:
        return [Column(name) for name in sample]
    lessons = reading.lessons
    stored, hints = by_name(lessons.types, sample), by_name(lessons.hints, sample)
    evidence = {
        name: gather(texts, declared_date=declared.get(name) in ("date", "timestamp"))
        for name, texts in sample.items()
        if declared.get(name, stored.get(name)) not in ("text", TEXT)
    }
    chooser = _Chooser(evidence, by_name(lessons.conventions, sample), reading)
    columns = []
    for name in sample:
        column = Column(name, declared=name in declared)
        if name in evidence:
            column.type = chooser.settle(column, declared.get(name), stored.get(name), hints.get(name))
        lessons.types[name] = column.type
        learnt = {key: value for key in ("mark", "unit", "order") if (value := getattr(column, key))}
        if learnt and column.type != TEXT:
            lessons.conventions[name] = {**learnt, **lessons.conventions.get(name, {})}
        columns.append(column)
    return columns


def outgrown(column: Column, misfits: pa.Array, reading: Reading) -> Column | None:
    """The column with a wider number or time type, if some of the texts that did not fit it ask for one."""
    if column.declared:
        return None
    evidence = gather(misfits)
    if column.type == pa.date32():
        return replace(column, type=TIMESTAMP) if any(moment.timed for moment, _ in evidence.moments) else None
    proven = [mark for mark in _MARKS if evidence.votes()[mark]]
    mark = column.mark or reading.settings.decimal or (proven[0] if len(proven) == 1 else "")
    own = _number_type(evidence, mark, fractional=False)
    kind = wider(column.type, own) if own and own != pa.float64() else None  # Exact numbers stay exact.
    return replace(column, type=kind, mark=mark) if kind and kind != column.type else None


def widest(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """A type that holds the values of both."""
    return wider(one, other) or TEXT


class _Chooser:
    def __init__(self, evidence: dict[str, Evidence], known: dict[str, dict[str, str]], reading: Reading) -> None:
        self._evidence, self._known, self._reading = evidence, known, reading
        self._votes = {name: found.votes() for name, found in evidence.items()}
        self._marks, self._orders = self._proven("mark", _MARKS), self._proven("order", _ORDERS)

    def settle(
        self, column: Column, declared: str | None, stored: pa.DataType | None, hint: pa.DataType | None
    ) -> pa.DataType:
        evidence = self._evidence[column.name]
        fixed = named_type(declared) if declared and declared != "decimal" else stored
        if declared == "decimal" and not (stored and pa.types.is_decimal(stored)):
            self._set_mark(column)
            return _number_type(evidence, column.mark, fractional=True) or pa.decimal128(38, 4)
        expected = fixed or (hint if not evidence.total() else None)
        if expected is None:
            guess = self._guess(column, evidence)
            return widest(guess, hint) if hint and column.name not in self._reading.unsure else guess
        if pa.types.is_temporal(expected):
            self._set_order(column)
        elif expected not in (TEXT, pa.bool_()):
            self._set_mark(column)
        return expected

    def _guess(self, column: Column, evidence: Evidence) -> pa.DataType:
        total = evidence.total()
        if not total:
            self._reading.unsure.add(column.name)
        elif evidence.booleans == total:
            return pa.bool_()
        elif sum(count for _, count in evidence.moments) > total / 2:
            return self._guess_moment(column, evidence)
        elif sum(count for _, count in evidence.numbers) > total / 2:
            return self._guess_number(column, evidence)
        elif evidence.short_dates:
            return self._stays_text(column, "it may hold dates. If so, set its type in `columns`, and `dates`.")
        elif evidence.flagged and evidence.flagged + sum(count for _, count in evidence.numbers) > total / 2:
            return self._stays_text(column, _FLAGS)
        return TEXT

    def _guess_number(self, column: Column, evidence: Evidence) -> pa.DataType:
        numbers = [number for number, _ in evidence.numbers]
        if evidence.documents or names_a_code(column.name) or any(number.padded for number in numbers):
            return TEXT
        if all(number.bracketed for number in numbers):
            return TEXT  # area codes
        units = evidence.units()
        if len(set(units) - {""}) > 1 or 0 < units["%"] < units[""]:
            return self._stays_text(column, "its numbers have different units.")
        self._set_mark(column)
        if not column.mark and self._votes[column.name]:
            return self._unsure(
                column, "`.` and `,` could each be its decimal mark", "`decimal: ','` or `decimal: '.'`"
            )
        is_amount = bool(column.unit) or names_money(column.name)
        kind = _number_type(evidence, column.mark, fractional=is_amount)
        fitting = sum(count for number, count in evidence.numbers if number.value(column.mark) is not None)
        if names_a_date(column.name) and all(10_000 < max(number.values.values()) < 100_000 for number in numbers):
            self._warn(
                column, "may hold a spreadsheet's day numbers. To read them as dates, set its type in `columns`."
            )
        if kind == pa.int64() and evidence.codes:
            # These may be invoice numbers, some of which have a letter.
            return self._stays_text(column, _FLAGS) if evidence.flagged else TEXT
        whole = sum(count for number, count in evidence.numbers if number.is_whole())
        if evidence.codes and not is_amount and _outnumbers(whole, fitting - whole):
            return self._stays_text(
                column,
                "it has whole numbers and codes, as street numbers do. To convert it, set its type in `columns`.",
            )
        return self._if_enough(column, kind, fitting, "numbers") if kind else TEXT

    def _guess_moment(self, column: Column, evidence: Evidence) -> pa.DataType:
        moments = [moment for moment, _ in evidence.moments]
        years = {next(iter(moment.values.values())).year for moment in moments if moment.short_year}
        if years and min(years) < 2000:
            return self._unsure(column, "its years have two digits", "its type in `columns`")
        self._set_order(column)
        if not column.order and self._votes[column.name]:
            return self._unsure(column, "day and month could be either way", "`dates: day-first` or `month-first`")
        if years:
            self._warn(column, f"has years of two digits, which were read as 2000 to {1999 + PIVOT}.")
        fitting = sum(count for moment, count in evidence.moments if moment.value(column.order))
        kind = TIMESTAMP if any(moment.timed for moment in moments) else pa.date32()
        return self._if_enough(column, kind, fitting, "dates")

    def _if_enough(self, column: Column, kind: pa.DataType, fitting: int, what: str) -> pa.DataType:
        total = self._evidence[column.name].total()
        if fitting == total or _outnumbers(fitting, total - fitting):
            return kind
        return self._stays_text(
            column, f"only some of its values are {what}. To convert those, set its type in `columns`."
        )

    def _set_mark(self, column: Column) -> None:
        reading, votes = self._reading, self._votes[column.name]
        units = Counter({unit: count for unit, count in self._evidence[column.name].units().items() if unit})
        column.unit = self._known.get(column.name, {}).get("unit") or next(iter(dict(units.most_common(1))), "")
        column.mark = reading.settings.decimal or self._convention(column, "mark", _MARKS, self._marks)
        if not column.mark and set(votes) == {"?"}:
            column.mark = self._customary_mark(column)
            reading.assumed.add((column.name, "mark"))
        if votes and column.mark:
            reading.found.setdefault("decimal", column.mark)

    def _customary_mark(self, column: Column) -> str:
        """For a column in which every separator is followed by exactly three digits."""
        if column.unit == "R$":
            return ","
        found = self._reading.found
        delimiter = found.get("delimiter") or found.get("format", "")
        unclear = [number.values for number, _ in self._evidence[column.name].numbers if not number.is_neutral()]
        written = {min(values, key=lambda mark: abs(values[mark])) for values in unclear}
        mark = {",": ".", ";": ",", "json": ".", "jsonl": "."}.get(delimiter, "")
        if written != {mark}:
            return ""
        other = "," if mark == "." else "."
        self._warn(
            column, f"was read with `{mark}` as the decimal mark. If it marks thousands, set `decimal: '{other}'`."
        )
        return mark

    def _set_order(self, column: Column) -> None:
        reading, votes = self._reading, self._votes[column.name]
        column.order = reading.settings.dates or self._convention(column, "order", _ORDERS, self._orders)
        # Where the month comes first, nobody separates with semicolons or writes decimal commas.
        continental = reading.found.get("delimiter") == ";" or "," in (reading.settings.decimal, *self._marks.values())
        if not column.order and set(votes) == {"?"} and continental:
            column.order = DAY_FIRST
            reading.assumed.add((column.name, "order"))
            self._warn(column, "was read day first, as is usual in such files. If not, set `dates: month-first`.")
        if votes and column.order:
            reading.found.setdefault("dates", column.order)

    def _proven(self, key: str, options: tuple[str, str]) -> dict[str, str]:
        """The columns whose own values show their convention."""
        proven = {}
        for name, votes in self._votes.items():
            best, other = sorted(options, key=votes.__getitem__, reverse=True)
            known = self._known.get(name, {}).get(key)
            # One slip of the keyboard must not turn every other value of an established column around.
            overturns = known in (None, best) or votes[best] * 4 >= votes["?"]
            clear = not votes[other] or _outnumbers(votes[best], votes[other])
            if votes[best] and clear and overturns and not names_a_code(name):
                proven[name] = best
        return proven

    def _convention(self, column: Column, key: str, options: tuple[str, str], proven: dict[str, str]) -> str:
        known = self._known.get(column.name, {}).get(key, "")
        votes = self._votes[column.name]
        changed = {value for name, value in proven.items() if self._known.get(name, {}).get(key, value) != value}
        if column.name in proven:
            if known and known != proven[column.name] and votes["?"]:
                self._warn(column, f"is not written as before, and was read as `{proven[column.name]}`.")
            return proven[column.name]
        if known and not changed:
            return known
        if all(votes[option] for option in options):
            return known
        shown = changed or set(proven.values())
        return shown.pop() if len(shown) == 1 else known

    def _unsure(self, column: Column, cause: str, setting: str) -> pa.DataType:
        self._reading.unsure.add(column.name)
        return self._stays_text(column, f"{cause}. Set {setting}. {_REBUILD}")

    def _stays_text(self, column: Column, reason: str) -> pa.DataType:
        self._warn(column, f"stays text: {reason}")
        return TEXT

    def _warn(self, column: Column, message: str) -> None:
        self._reading.warn(f"column '{column.name}' {message}")


def _outnumbers(many: int, few: int) -> bool:
    return many >= 9 * few or (few == 1 and many >= 4)


def _number_type(evidence: Evidence, mark: str, *, fractional: bool) -> pa.DataType | None:
    """An exact type with places to spare for later files, if there is one."""
    values = [value for number, _ in evidence.numbers if (value := number.value(mark)) is not None]
    places = max([0, *(-int(value.as_tuple().exponent) for value in values)])
    digits = max([1, *(value.adjusted() + 1 for value in values if value)])
    if digits + places > 38:
        scientific = max(len(value.as_tuple().digits) for value in values) <= 17
        return pa.float64() if scientific else None
    if not places and not fractional:
        return pa.int64() if digits < 19 else pa.decimal128(38, 0)
    # Twelve places or more come from binary floats, whose next value may need several more.
    roomy = 4 if places <= 2 else places + 2 if places < 12 else max(places, 22)
    return pa.decimal128(38, max(places, min(roomy, 38 - digits - 3)))
