"""Finds people in columns and in free text, knowing only their tokens. So an erasure needs no stored identifier."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pilake.errors import ConfigError
from pilake.privacy import identifiers
from pilake.privacy.identifiers import as_text, identify, looks_like_cpfs
from pilake.privacy.keys import Key
from pilake.privacy.registry import Entry

ERASED = "[erased]"
# For each kind of identifier: a quick test for Arrow, and what to cut out of the text that passes it.
# Numbers are cut in two ways, since 123456789-09 is one CPF, and 123456789 09 may be a CPF and something else.
_PATTERNS = {
    "pseudonym": (identifiers.PSEUDONYM_PATTERN, identifiers.PSEUDONYM_PATTERN),
    "number": (r"\d{9}|\d[eE]\+?\d", r"(?<!\d)(?:\d[.,]\d{1,17}[eE]\+?\d\d?|\d{9,18})(?!\d)"),
    "grouped": (
        r"\d{3}[., ]\d{3}|\d{6} ?[-/ \x{2010}-\x{2015}]",
        r"(?<!\d)(?:\d\d?\.\d{3}\.\d{3}/\d{4}-\d\d|\d\d?(?:\.\d{3}){3}|\d\d?(?:,\d{3}){3}(?!\.\d{3})"
        r"|\d{1,3}[. ]?\d{3}[. ]?\d{3}(?: ?[-/\u2010-\u2015] ?|[. ])?\d\d)(?!\d)",
    ),
    "email": ("@", r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"),
    "text": (r"\S{8}", r"\w+(?:[.-]\w+)*"),
    "short": (r"\w", r"\w+(?:[.-]\w+)*"),
}


def person_named(key: Key, subject: str, *, any_number: bool = False) -> Entry:
    """The person of a request, in the only form in which they are stored."""
    person = identify(pa.array([subject]))
    if not person.usable[0]:
        raise ConfigError("The subject is empty, masked or has lost digits.", "Give the whole identifier.")
    if person.is_bad_cpf()[0] and not any_number:
        raise ConfigError("The subject is not a valid CPF.", "Check it. For another kind of number, add --any-number.")
    return {"subject": int(key.tokens(person)[0]), "kind": _kind(person, subject)}


def _kind(person: identifiers.Identities, subject: str) -> str:
    """A `short` identifier, such as 42, says nothing outside a subject column. `zeros` is a CPF that starts 000."""
    if person.kinds[0] == identifiers.NUMBER:
        number, is_cpf = person.numbers[0], person.is_cpf()[0]
        if number >= (identifiers.LONG_NUMBER if is_cpf else 10**10):
            return "number"
        return "zeros" if is_cpf and len(subject.strip()) >= 11 else "short"
    if person.kinds[0] == identifiers.TEXT:
        return "text" if len(subject.strip()) >= 8 else "short"
    return "email" if person.kinds[0] == identifiers.EMAIL else "number"


@dataclass(frozen=True)
class Traces:
    own: np.ndarray  # the rows that are about one of the people
    mentions: dict[str, np.ndarray]  # by column, other people's rows that mention one

    def __bool__(self) -> bool:
        return bool(self.own.any() or self.mentions)

    def removed_from(self, rows: Any) -> Any:
        """A table or batch without the people's rows, and with NULL where others mention them."""
        for name, flags in self.mentions.items():
            place, positions = rows.schema.get_field_index(name), np.arange(len(flags))
            column = rows.column(place).take(pa.array(positions, mask=flags))
            rows = rows.set_column(place, rows.schema.field(place).with_nullable(True), column)
        return rows.filter(~self.own)


class Finder:
    def __init__(self, key: Key, people: Iterable[Entry]) -> None:
        self._key = key
        entries = list(people)
        self._tokens = np.array([entry["subject"] for entry in entries], np.int64)
        kinds = {entry["kind"].replace("zeros", "number") for entry in entries} - {"short"}
        self._kinds = ["pseudonym", *(["grouped"] if "number" in kinds else []), *sorted(kinds)]
        # A CPF that starts with three zeros is short once a spreadsheet has had it.
        self._has_short = any(entry["kind"] in ("short", "zeros") for entry in entries)
        # These identifiers are long enough to be recognised outside a subject column.
        self._telling = np.array([entry["subject"] for entry in entries if entry["kind"] != "short"], np.int64)

    def mentions(self, values: Any, *, loose: bool = False) -> np.ndarray:
        """The cells that hold an identifier or pseudonym anywhere. `loose` takes short identifiers too."""
        found = np.zeros(len(values), bool)
        kind = values.type
        if pa.types.is_temporal(kind) or pa.types.is_boolean(kind) or values.null_count == len(values):
            return found
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            return np.isin(self._key.tokens_of(values), self._telling) if looks_like_cpfs(values) else found
        text = pc.replace_substring(as_text(values), "\0", "")  # which is most of UTF-16
        for name in [*self._kinds, "short"] if loose and self._has_short else self._kinds:
            quick, exact = _PATTERNS[name]
            rows = np.flatnonzero(pc.match_substring_regex(text, quick).fill_null(False).to_numpy(False))
            words = [re.findall(exact, cell) for cell in text.take(rows).to_pylist()]
            if flat := [word for cell in words for word in cell]:
                wanted = self._tokens if name in ("pseudonym", "short") else self._telling
                hits = np.isin(self._key.tokens_of(pa.array(flat)), wanted)
                found[np.repeat(rows, list(map(len, words)))[hits]] = True
        return found

    def are(self, values: Any) -> np.ndarray:
        """The cells that are one of the identifiers, and nothing more."""
        return np.isin(self._key.tokens_of(values), self._tokens)

    def includes(self, tokens: Sequence[int]) -> bool:
        return bool(np.isin(tokens, self._tokens).any())

    def is_in(self, text: str) -> bool:
        return bool(self.mentions(pa.array([text]))[0])

    def blanked(self, text: str) -> str:
        for name in self._kinds:
            text = re.sub(_PATTERNS[name][1], lambda word: ERASED if self.is_in(word[0]) else word[0], text)
        return text

    def traces(
        self, rows: Any, subjects: Sequence[str], *, loose: bool = False, by_subject_only: bool = False
    ) -> Traces:
        """A row that mentions one of the people is theirs, unless its subject is somebody else or `by_subject_only`."""
        own, anothers = np.zeros(rows.num_rows, bool), np.full(rows.num_rows, by_subject_only)
        mentions = {}
        for name, values in zip(rows.schema.names, rows.columns, strict=True):
            if name in subjects:
                people = identify(values)
                own |= np.isin(self._key.tokens(people), self._tokens)
                anothers |= people.usable & ~people.is_bad_cpf()
                if (odd := np.flatnonzero((people.kinds == identifiers.TEXT) | ~people.usable)).size:
                    own[odd] |= self.mentions(values.take(odd))
            elif (found := self.mentions(values, loose=loose and name in ("_raw", "_rescued"))).any():
                mentions[name] = found
        for found in mentions.values():
            own |= found & ~anothers
        return Traces(own, {name: found & ~own for name, found in mentions.items() if (found & ~own).any()})
