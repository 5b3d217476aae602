"""What replies say of their counts, position and further pages, and whether that agrees with what was read.

A field's meaning is guessed from its name, so a disagreement is a warning. `total` and `more` make it a failure.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pilake.pipeline.sources.http import Paging
from pilake.sources.http.envelope import Field, as_count, as_flag

_THINGS = "(records?|results?|items?|elements?|entries|rows?|hits|docs|objects|registros?|itens|resultados|elementos)"
_TOTAL = re.compile(
    rf"total(count|size|(de|of)?{_THINGS}(count)?)|(num(ber|ero)?|nb|qtde?|quantidade)(total)?(de|of)?{_THINGS}"
    rf"|{_THINGS}(total|count)|(odata)?count|total|numfound|recordsfiltered|quantidadetotal"
)
_PAGES = re.compile(
    r"(total|num(ber|ero)?|nb|qtde?|quantidade)(total)?(de|of)?(pages?|paginas)|pages?(count|total)|pages|paginas"
    r"|lastpage|ultimapagina"
)
_PAGE = re.compile(r"(current)?page(number|num|no|index)?|number|(numero(da)?)?pagina(atual)?")
_OFFSET = re.compile(r"offset|start(at|index)?|skip|deslocamento")
_MORE = re.compile(
    r"(has|is)?(more|next)(pages?|results|items|records|data)?(available|exists?)?|moreitemsincollection"
    r"|(tem|possui|ha|existe)(mais|proxim[ao])(paginas?|registros|itens)?"
)
_REMAINING = re.compile(rf"(pages|paginas|{_THINGS})(remaining|left|restantes)|remaining(pages|{_THINGS})")
_PARTIAL = re.compile(r"(is)?truncated|incomplete(results)?|partial(results)?|timedout|exceededtransferlimit")
_LAST = re.compile(r"(is)?last(page)?|done|ultima(pagina)?|endofstream")
_FIRST = re.compile(r"(is)?first(page)?|primeira(pagina)?")
_NEXT = re.compile(
    r"(odata)?next(page|records)?(link|ur[li]|href|cursor|token|offset|key)?|(link|url)?proxim[ao](pagina|cursor|link)?"
    r"|paginaseguinte|continuation(token)?"
)
_AMBIGUOUS = {"total", "count", "pages", "paginas", "number", "done", "start"}  # An order or a book has these too.


@dataclass(frozen=True)
class Number:
    field: Field
    value: int


class Claims:
    """What one reply says."""

    def __init__(self, fields: list[Field], records: list[Any]) -> None:
        self._fields = [field for field in fields if not (field.of_entity and field.word in _AMBIGUOUS)]
        totals = [total for total in self._numbers(_TOTAL) if not _is_a_sum(total, records)]
        self.total = max(totals, key=lambda total: total.value, default=None)
        self.pages = next(iter(self._numbers(_PAGES)), None)
        self.page = next(iter(self._numbers(_PAGE)), None)
        self.offset = next(iter(self._numbers(_OFFSET)), None)
        self.partial = self._flag(_PARTIAL, True)
        self.not_first = self._flag(_FIRST, False)
        remaining = (number.field for number in self._numbers(_REMAINING) if number.value)
        self.more = self._flag(_MORE, True) or self._flag(_LAST, False) or next(remaining, None)
        self.is_last = not self.more and bool(self._flag(_MORE, False) or self._flag(_LAST, True))
        pointers = [] if self.is_last else [field for field in self._fields if _points_on(field)]
        self.pointer = next(iter(pointers), None)
        addresses = (address_in(field.value) for field in pointers)
        self.link = next(
            (one for one in addresses if isinstance(one, str) and re.match(r"https?://|/|.*\?", one)), None
        )

    def _numbers(self, name: re.Pattern[str]) -> list[Number]:
        found = [(field, as_count(_exact(field.value))) for field in self._fields if name.fullmatch(field.word)]
        return [Number(field, value) for field, value in found if value is not None]

    def _flag(self, name: re.Pattern[str], wanted: bool) -> Field | None:
        """`last: 1` and `next: 0` are numbers of pages, so a number is a flag only under such a name as `has_more`."""
        named = (field for field in self._fields if name.fullmatch(field.word))
        flags = (field for field in named if type(field.value) is not int or field.word.startswith(("has", "is")))
        return next((field for field in flags if as_flag(field.value) is wanted), None)


class Tally:
    """The claims of a load's pages so far."""

    def __init__(self, paging: Paging | None) -> None:
        self._paging = paging
        self._first: Claims | None = None
        self._last: Claims | None = None
        self._last_count = self._page_size = self._pages = self._read = 0
        self._last_filled = 0  # The number of the last page that had records.
        self._total: Number | None = None
        self._stated_pages: Number | None = None
        self._counts_pages_alone = True  # So far, no total was more than one page holds.
        self._doubts: dict[str, str] = {}

    def add(self, claims: Claims, count: int) -> None:
        self._first = self._first or claims
        if count:
            self._check_position(claims)
        if claims.partial:
            self._doubts["partial"] = _doubt(claims.partial, "it is incomplete", "Ask for less, or set `paging`.")
        if claims.total and count:
            self._page_size = self._page_size or count
            self._counts_pages_alone &= claims.total.value <= max(count, self._page_size)
        if claims.total and (not self._total or claims.total.value > self._total.value):
            self._total = claims.total
        if claims.pages and (count or not self._pages):
            self._stated_pages = claims.pages
        self._last, self._last_count = claims, count
        self._pages, self._read = self._pages + 1, self._read + count
        self._last_filled = self._pages if count else self._last_filled

    @property
    def lacks_pages(self) -> bool:
        stated = self._stated_pages
        return bool(stated and self._pages < stated.value and self._total_is_unmet(if_unknown=True))

    @property
    def expects_more(self) -> bool:
        return self.lacks_pages or self._total_is_unmet(if_unknown=False) or bool(self._last and self._last.more)

    @property
    def is_complete(self) -> bool:
        """Whether the replies have said that nothing is left."""
        if self._total and not self._counts_pages_alone:
            return self._read >= self._total.value
        return bool((self._last and self._last.is_last) or (self._stated_pages and not self.lacks_pages))

    def doubts(self) -> list[str]:
        """The warnings of a load that has ended."""
        if self._paging and self._paging.type == "none":
            return []
        return list(filter(None, [*self._doubts.values(), self._shortfall() or self._surplus()]))

    def _total_is_unmet(self, *, if_unknown: bool) -> bool:
        """Whether fewer records were read than the replies state. A total of one page alone does not tell."""
        if not self._total or (self._counts_pages_alone and self._read):
            return if_unknown
        return self._read < self._total.value

    def _shortfall(self) -> str | None:
        last, paging = self._last, self._paging
        if last is None or (paging and paging.total):
            return None
        advice = "Check `paging`." if paging else "Set `paging`."
        if not paging and last.link:
            advice = "Set `paging` to `link`."
        if self._total and self._total_is_unmet(if_unknown=False):
            said = f"there are {self._total.value:,} records, and {self._read:,} were read"
            return _doubt(self._total.field, said, f"{advice} With `total` under it, a short load fails.")
        if paging and paging.more:
            return None
        stated = self._stated_pages
        if stated and stated.value > max(self._last_filled, 1) and self._total_is_unmet(if_unknown=True):
            said = f"there are {stated.value:,} pages, and the records ended on page {self._last_filled:,}"
            return _doubt(stated.field, said, advice)
        # Many APIs point to a next page whether or not there is one, which matters only if it was not asked for.
        unfollowed = self._last_count and not (paging and (paging.type != "link" or paging.next))
        sign = last.more or (last.pointer if unfollowed and not self.is_complete else None)
        return _doubt(sign, "there may be more pages", advice) if sign else None

    def _surplus(self) -> str | None:
        by_position = self._paging and self._paging.type in ("page", "offset")
        if by_position and self._total and not self._counts_pages_alone and self._read > self._total.value:
            said = f"there are {self._total.value:,} records, and {self._read:,} were read"
            return _doubt(self._total.field, said, "Pages may overlap: check `start` under `paging`, or set `key`.")
        return None

    def _check_position(self, claims: Claims) -> None:
        first, paging = self._first, self._paging
        if not (first and paging and paging.type in ("page", "offset")):
            return
        advice = "Check `type`, `param` and `start` under `paging`."
        if claims is first and claims.not_first and paging.start is None:
            self._doubts["start"] = _doubt(claims.not_first, "the load began after the first page", "Set `start: 0`.")
        if paging.type == "page":
            now, start, moved = claims.page, first.page, self._pages
        else:
            now, start, moved = claims.offset, first.offset, self._read
        # Some APIs give the offset of the next page, in place of this one's.
        if now and start and now.value != start.value + moved and (paging.type == "page" or start.value <= 1):
            said = f"it is at {paging.type} {now.value:,}, where {start.value + moved:,} was due"
            self._doubts.setdefault("position", _doubt(now.field, said, advice))


def address_in(value: Any) -> Any:
    """A next link is an address, an object with one, or the `next` of a list of links."""
    if isinstance(value, list):
        links = (link for link in value if isinstance(link, dict))
        value = next((link for link in links if link.get("rel", link.get("relation")) == "next"), None)
    if isinstance(value, dict):
        return next((value[name] for name in ("href", "url", "uri", "link") if name in value), value or None)
    return value


def _points_on(field: Field) -> bool:
    is_pointer = _NEXT.fullmatch(field.word) or (field.word in ("link", "links") and isinstance(field.value, list))
    return bool(is_pointer) and address_in(field.value) not in (None, False, "", "0", -1)


def _exact(value: Any) -> Any:
    """Elasticsearch gives its total as an object."""
    return value.get("value") if isinstance(value, dict) and value.get("relation") == "eq" else value


def _is_a_sum(total: Number, records: list[Any]) -> bool:
    """A bare `total` may be an amount, which one of the records' fields adds up to."""
    if total.field.word != "total" or total.field.in_header or total.value == len(records):
        return False
    rows = [record for record in records if isinstance(record, dict)]
    names = [name for name in (rows[0] if rows else ()) if re.search(r"(?i)total|amount|pre[cç]o|price|val", name)]
    columns = ([row.get(name) for row in rows] for name in names)
    return any(sum(one for one in column if isinstance(one, int | Decimal)) == total.value for column in columns)


def overruling(field: Field) -> str:
    return f'If it means something else, set `disregard: ["{field.path}"]`.'


def _doubt(field: Field, said: str, advice: str) -> str:
    return f"By {field}, the reply says that {said}. {advice} {overruling(field)}"
