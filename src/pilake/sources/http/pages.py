"""The replies of an API, from the first page to the last."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from hashlib import blake2b
from typing import Any
from urllib.parse import urljoin

from pilake.errors import ConfigError, DataError, TransientError
from pilake.lake.report import Report
from pilake.pipeline.sources.http import HttpSource, Paging
from pilake.sources.http.addresses import shown, with_params
from pilake.sources.http.claims import Tally, address_in
from pilake.sources.http.client import Client, Reply, Request
from pilake.sources.http.replies import ABSENT, Page, Place, ReplyReader
from pilake.sources.http.shapes import listing
from pilake.sources.jsontext import as_text, to_json
from pilake.sources.records import at_path

STREAM_BYTES = 16 << 20  # a larger reply is read as a file, unless paging needs to see it whole
MAX_EMPTY_PAGES = 1000
MAX_GAP = 10  # How many empty pages in a row are passed over, if the replies say that more follow.


class Pager:
    def __init__(self, spec: HttpSource, client: Client, report: Report, columns: Iterable[str]) -> None:
        """`columns` are those of the stored table."""
        self._client, self._report = client, report
        self._reader = ReplyReader(spec, client, report, columns, STREAM_BYTES)
        self._tally = Tally(spec.paging)
        self._paging = spec.paging or Paging(type="link")
        self._counted = self._paging.type in ("page", "offset")
        self._finds_links = spec.paging is not None  # `paging: link` looks in the body, if no header has a link.
        self._where = shown(client.url)
        self._visited: set[bytes] = set()  # digests of requests, and of pages' records
        self._pages = self._read = self._longest = self._empty = 0
        self._was_short = False
        self._total: int | None = None

    def pages(self, first: Request) -> Iterator[Page]:
        request: Request | None = self._numbered(first) if self._counted else first
        while request:
            page = self._fetch(request)
            if page is None:
                break
            yield page
            if page.claims:
                self._tally.add(page.claims, page.rows_in_file if page.records is None else len(page.records))
            self._report.progress(self._read, self._total)
            request = self._next(first, request, page)
        if self._total is not None and self._read < self._total:
            raise TransientError(
                f"{self._where} said it has {self._total:,} records, and gave {self._read:,}.",
                "If it does so again, check `paging`, and whether the API limits how far one can page.",
            )
        for doubt in self._tally.doubts():
            self._report.warn(doubt)

    def _fetch(self, request: Request) -> Page | None:
        """None for the ways in which APIs answer a request for the page after the last."""
        if not self._is_new(to_json([request.url, request.body])):
            raise self._loop("leads to a page that was already read")
        if self._pages >= self._paging.max_pages:
            raise DataError(f"{self._where} has more than {self._pages:,} pages.", "If so it is, raise `max_pages`.")
        past_end = (404, 416, 400) if self._was_short else (404, 416)
        probing = bool(self._counted and self._pages and not self._paging.more)
        seems_past_end = self._tally.is_complete or (self._was_short and not self._tally.expects_more)
        place = Place(self._pages + 1, probing, seems_past_end)

        def read(reply: Reply) -> Page | None:
            return None if reply.status >= 400 else self._reader.read(reply, place)

        page = self._client.fetch(request, read, past_end if probing else ())
        if page is None:
            return None
        if page.records and not self._is_new(to_json(page.records)):
            if self._counted and (self._was_short or seems_past_end):
                return None
            raise self._loop("gave the same page twice")
        self._pages += 1
        self._report.count("pages")
        if page.records is not None:
            count = len(page.records)
            self._read, self._empty = self._read + count, 0 if count else self._empty + 1
            self._was_short, self._longest = count < self._longest, max(self._longest, count)
        if self._empty > MAX_EMPTY_PAGES:
            raise self._loop(f"gave {MAX_EMPTY_PAGES} empty pages in a row")
        return page

    def _next(self, first: Request, request: Request, page: Page) -> Request | None:
        paging = self._paging
        if paging.total and (total := self._field(page, paging.total, "total")) is not None:
            if not as_text(total).isdecimal():
                raise ConfigError(f"`total` in the reply of {self._where} is not a whole number.", "Correct its path.")
            self._total = int(total)
        more = self._field(page, paging.more, "more") if paging.more else None
        if more in (False, "false") or paging.type == "none":
            return None
        if self._counted:
            done = self._total is not None and self._read >= self._total
            is_gap = paging.type == "page" and self._tally.lacks_pages and self._empty <= MAX_GAP
            return None if done or not (page.records or more or is_gap) else self._numbered(first)
        token = self._field(page, paging.next, "next") if paging.next else self._link(request, page)
        token = address_in(token) if paging.type == "link" else token
        if token is None or token is False or token == "":
            if more:
                raise DataError(f"{self._where} says there is more, and not where.", "Check `next` under `paging`.")
            return None
        if paging.type == "link":
            return replace(request, url=urljoin(page.reply.url, as_text(token)))
        following = self._with(first, token if type(token) is int else as_text(token))
        return None if following == request and not page.records else following

    def _link(self, request: Request, page: Page) -> str | None:
        if page.reply.next_link:
            self._finds_links = False
            return page.reply.next_link
        link = page.claims.link if self._finds_links and page.claims else None
        leads_on = link and urljoin(page.reply.url, link) != request.url and self._empty <= MAX_GAP
        return link if leads_on else None

    def _numbered(self, first: Request) -> Request:
        by_page = self._paging.type == "page"
        start = int(by_page) if self._paging.start is None else self._paging.start
        return self._with(first, start + (self._pages if by_page else self._read))

    def _with(self, request: Request, value: Any) -> Request:
        name = self._paging.param or self._paging.type
        if self._paging.send == "body":
            return replace(request, body=_set(request.body or {}, name.split("."), value))
        return replace(request, url=with_params(request.url, {name: value}))

    def _field(self, page: Page, path: str, setting: str) -> Any:
        value = at_path(page.document, path, ABSENT)
        if value is ABSENT and self._pages == 1 and page.records:
            message = f"The reply of {self._where} has nothing at '{path}'."
            if setting != "next":
                raise ConfigError(message, f"Correct `{setting}`.{listing(page.document)}")
            # Many APIs leave the field out of their last page, so this may be right.
            self._report.warn(f"{message} If there is more than one page, correct `next`.")
        return None if value is ABSENT else value

    def _is_new(self, content: bytes) -> bool:
        before = len(self._visited)
        self._visited.add(blake2b(content, digest_size=16).digest())
        return len(self._visited) > before

    def _loop(self, cause: str) -> DataError:
        return DataError(
            f"Paging loops: after page {self._pages}, {self._where} {cause}.",
            "Check `param` and `start` under `paging`. If the API repeats its last page, set `total` or `more`.",
        )


def _set(body: dict[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    return {**body, path[0]: _set(body.get(path[0]) or {}, path[1:], value) if path[1:] else value}
