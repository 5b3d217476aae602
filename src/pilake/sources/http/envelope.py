"""The fields in which a reply speaks of itself, as opposed to those of its records."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

# The objects beside the records that describe the reply. Any other object is taken for data.
_ABOUT = re.compile(
    r"(response|result|search)?_?(meta(data|dados)?|info(rmation)?|headers?|status)|cabecalho|links?|cursors?|view"
    r"|pag(es?|er|ing|ination|inacao|inas?|eable)(info|data|details|meta(data)?)?"
)
_COUNTING_HEADER = re.compile(r"(?i)(?:x-)?(?:wp-|pagination-|paging-)?((?:total|page|current|next|has)[a-z-]*)")
_DEEPEST = 3


@dataclass(frozen=True)
class Field:
    path: str  # As `disregard` names it. For a header, that is the header's name.
    word: str
    value: Any
    of_entity: bool = False  # Its object has an id, so it may describe an order or a job, and not the reply.
    in_header: bool = False

    def __str__(self) -> str:
        return f"the header {self.path}" if self.in_header else f"'{self.path}'"


@lru_cache(maxsize=4096)
def word_of(name: str) -> str:
    """One spelling for `totalPáginas`, `total_paginas` and `Total-Paginas`."""
    return re.sub(r"[^a-z0-9]", "", unicodedata.normalize("NFKD", name).lower().removeprefix("hydra:"))


def has_id(value: Mapping[str, Any]) -> bool:
    return "id" in value or "_id" in value


def fields_around(document: Any, records: str, above: str = "") -> Iterator[Field]:
    """The fields of each object on the way to the records, outermost first."""
    if isinstance(document, list) and records.isdecimal():  # The records may follow an object that describes them.
        for place, item in enumerate(document[: int(records)]):
            yield from fields_of(item, f"{above}{place}.") if isinstance(item, dict) else ()
    if not isinstance(document, dict) or not records:
        return
    step, _, rest = (records, "", "") if records in document else records.partition(".")
    yield from fields_of({name: value for name, value in document.items() if name != step}, above)
    yield from fields_around(document.get(step), rest, f"{above}{step}.")


def fields_of(envelope: dict[str, Any], above: str = "", depth: int = 1) -> Iterator[Field]:
    of_entity = has_id(envelope)
    for name, value in envelope.items():
        yield Field(above + name, word_of(name), value, of_entity)
    for name, value in envelope.items():
        if isinstance(value, dict) and depth < _DEEPEST and _ABOUT.fullmatch(word_of(name)):
            yield from fields_of(value, f"{above}{name}.", depth + 1)


def header_fields(headers: Mapping[str, str]) -> Iterator[Field]:
    for name, value in headers.items():
        if named := _COUNTING_HEADER.fullmatch(name):
            yield Field(name, word_of(named[1]), value, in_header=True)
        elif name.lower() == "content-range" and not value.startswith("bytes"):
            yield Field(name, "totalcount", value.rpartition("/")[2], in_header=True)


def as_flag(value: Any) -> bool | None:
    if isinstance(value, str):
        return {"true": True, "sim": True, "s": True, "false": False, "nao": False, "n": False}.get(word_of(value[:9]))
    return bool(value) if isinstance(value, int) and value in (0, 1) else None


def as_count(value: Any) -> int | None:
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"[0-9]{1,18}", value) else None
    return value if type(value) is int and value >= 0 else None
