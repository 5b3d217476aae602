"""The replies of an API, from the first page to the last, and the records in each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any
from urllib.parse import urljoin

from pilake.errors import ConfigError, DataError, TransientError
from pilake.lake.report import Report
from pilake.pipeline.sources.http import HttpSource, Paging
from pilake.sources.http.client import Client, Reply, Request, shown, with_params
from pilake.sources.jsontext import ENVELOPES, as_text, parse_json, to_json
from pilake.sources.records import at_path
from pilake.text import WINDOWS, EncodingError, to_text

STREAM_BYTES = 16 << 20  # a larger reply is read as a file, unless paging needs to see it whole
MAX_PAGE_BYTES = 128 << 20
MAX_EMPTY_PAGES = 1000
_NEXT = re.compile(r"(?i)(@odata\.)?(next_?(page|link|url|cursor)?_?(token|url)?|has_?(more|next)|proxima_?(pagina)?)")
_ABSENT = object()


@dataclass(frozen=True)
class Page:
    reply: Reply
    records: list[Any] | None  # None: the reply is to be read as a file
    document: Any = None


class Pager:
    def __init__(self, spec: HttpSource, client: Client, report: Report) -> None:
        self._spec, self._client, self._report = spec, client, report
        self._paging = spec.paging or Paging(type="link")
        self._counted = self._paging.type in ("page", "offset")
        self._single = spec.paging is None or spec.paging.type == "none"  # the reply may be one record
        self._where = shown(client.url)
        self._path = None if spec.records is None else spec.records.removeprefix("$").strip(".")
        self._keys: set[str] = set()  # those of the first reply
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
            self._report.progress(self._read, self._total)
            request = self._next(first, request, page)
        if self._total is not None and self._read < self._total:
            raise TransientError(
                f"{self._where} said it has {self._total:,} records, and gave {self._read:,}.",
                "If it does so again, check `paging`, and whether the API limits how far one can page.",
            )

    def _fetch(self, request: Request) -> Page | None:
        """None for the ways in which APIs answer a request for the page after the last."""
        if not self._is_new(to_json([request.url, request.body])):
            raise self._loop("leads to a page that was already read")
        if self._pages >= self._paging.max_pages:
            raise DataError(f"{self._where} has more than {self._pages:,} pages.", "If so it is, raise `max_pages`.")
        past_end = (404, 416, 400) if self._was_short else (404, 416)
        probing = self._counted and self._pages and not self._paging.more
        reply = self._client.fetch(request, past_end if probing else ())
        if reply.status >= 400:
            return None
        page = self._parse(reply)
        if page.records and not self._is_new(to_json(page.records)):
            if self._counted and self._was_short:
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
            return None if done or not (page.records or more) else self._numbered(first)
        token = self._field(page, paging.next, "next") if paging.next else page.reply.next_link
        if token is None or token is False or token == "":
            if more:
                raise DataError(f"{self._where} says there is more, and not where.", "Check `next` under `paging`.")
            return None
        if paging.type == "link":
            return replace(request, url=urljoin(page.reply.url, as_text(token)))
        following = self._with(first, token if type(token) is int else as_text(token))
        return None if following == request and not page.records else following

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
        value = at_path(page.document, path, _ABSENT)
        if value is _ABSENT and self._pages == 1 and page.records:
            message = f"The reply of {self._where} has nothing at '{path}'."
            if setting != "next":
                raise ConfigError(message, f"Correct `{setting}`.{_listing(page.document)}")
            # Many APIs leave the field out of their last page, so this may be right.
            self._report.warn(f"{message} If there is more than one page, correct `next`.")
        return None if value is _ABSENT else value

    def _parse(self, reply: Reply) -> Page:
        size, spec = reply.file.stat().st_size, self._spec
        whole = self._counted or bool(self._paging.next or self._paging.more or self._paging.total)
        needs_json = whole or self._path is not None
        if size > MAX_PAGE_BYTES and whole:
            raise DataError(f"A page of {self._where} is over {MAX_PAGE_BYTES >> 20} MiB.", "Ask for smaller pages.")
        if (size > STREAM_BYTES and not whole) or (spec.format not in (None, "json") and not needs_json):
            return Page(reply, None)
        content = reply.file.read_bytes()
        if not content.strip():
            if not reply.measured and reply.status != 204:
                raise self._cut()
            return Page(reply, [])
        try:
            document = parse_json(_decoded(content, spec.encoding, reply.content_type))
        except ValueError as error:
            if not reply.measured and re.match(rb'\s*(\{\s*"|\[\s*[{\[])', content) and not _is_lines(content):
                raise self._cut() from None
            if needs_json and isinstance(error, EncodingError):
                raise DataError(f"In the reply of {self._where}, {error}.", "Set or correct `encoding`.") from None
            if needs_json:
                raise DataError(
                    f"The reply of {self._where} is not JSON.", "Check `url`, `headers` and the login."
                ) from None
            return Page(reply, None)
        if not isinstance(document, dict | list) and not needs_json:
            return Page(reply, None)
        return Page(reply, self._records(document, reply), document)

    def _records(self, document: Any, reply: Reply) -> list[Any]:
        keys = set(document) if isinstance(document, dict) else set()
        if not self._pages:
            self._keys = keys
            if self._path is None:
                self._path = self._guess(document)
            hints = [key for key in sorted(keys) if _NEXT.fullmatch(key) and document[key]]
            if hints and self._spec.paging is None and not reply.next_link:
                self._report.warn(f"The reply has '{hints[0]}', so there may be more pages. Set `paging`.")
        found = at_path(document, self._path, _ABSENT) if self._path else document
        failed = [key for key in ("error", "errors", "erro", "erros") if key in keys and document[key]]
        if failed and self._spec.records != "." and (not found or found is _ABSENT or self._path in ("", *failed)):
            raise DataError(
                f"Page {self._pages + 1} of {self._where} has '{failed[0]}' in place of records.",
                "Check the request and the API's quota. If that is the data, set `records: .`",
            )
        # A last page may leave the list out. An error sent with status 200 has keys of its own.
        if found is _ABSENT and (document in ({}, [], None) or (self._pages and keys and keys <= self._keys)):
            return []
        if found is _ABSENT or not isinstance(found, dict | list | None) or (self._counted and isinstance(found, dict)):
            raise DataError(
                f"Page {self._pages + 1} of {self._where} has no list of records at '{self._path or '.'}'.",
                f"Check `records`.{_listing(document)}",
            )
        return [found] if isinstance(found, dict) and found else found or []

    def _guess(self, document: Any) -> str:
        if not isinstance(document, dict) or (self._single and {"id", "_id"} & set(document)):
            return ""
        lists = list(_lists(document))
        likely = [path for path in lists if path.rpartition(".")[2].lower() in ENVELOPES] or lists
        likely = [path for path in likely if at_path(document, path)] or likely
        if len(likely) > 1 and any(at_path(document, path) for path in likely):
            raise ConfigError(
                f"The reply of {self._where} has several lists: {', '.join(likely[:10])}.",
                "Set `records` to the one with the rows, or to . for the whole reply as one row.",
            )
        if likely and len(document) > 1 and self._single:
            self._report.warn(
                f"The rows are those in '{likely[0]}', and the rest was left out. Set `records` to choose."
            )
        return likely[0] if likely else ""

    def _is_new(self, content: bytes) -> bool:
        before = len(self._visited)
        self._visited.add(blake2b(content, digest_size=16).digest())
        return len(self._visited) > before

    def _loop(self, cause: str) -> DataError:
        return DataError(
            f"Paging loops: after page {self._pages}, {self._where} {cause}.",
            "Check `param` and `start` under `paging`. If the API repeats its last page, set `total` or `more`.",
        )

    def _cut(self) -> TransientError:
        return TransientError(f"{self._where} cut the connection in the middle of a reply.", "Run again later.")


def _lists(document: dict[str, Any], depth: int = 0) -> Iterator[str]:
    for key, value in document.items():
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            yield key
        elif isinstance(value, dict) and depth < 2:
            yield from (f"{key}.{path}" for path in _lists(value, depth + 1))


def _listing(document: Any) -> str:
    names = [key for key in document if re.fullmatch(r"[@_a-zA-Z.]{1,40}", key)] if isinstance(document, dict) else []
    return f" The reply has: {', '.join(names[:20])}." if names else ""


def _decoded(content: bytes, declared: str | None, content_type: str) -> bytes | str:
    """Older services send JSON in Latin-1, and newer ones say that they do when they do not."""
    if content.isascii() and not declared:
        return content
    return to_text(content, declared, legacy=WINDOWS if re.search(r"8859-1\b|1252|latin", content_type) else None)


def _is_lines(content: bytes) -> bool:
    """Whether this is JSON Lines whose last line is whole."""
    lines = content.strip().splitlines()
    try:
        return len(lines) > 1 and all(isinstance(parse_json(line), dict | list) for line in (lines[0], lines[-1]))
    except ValueError:
        return False


def _set(body: dict[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    return {**body, path[0]: _set(body.get(path[0]) or {}, path[1:], value) if path[1:] else value}
