"""Reads one reply: its records, what it says about itself, and whether it reports a failure."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from pilake.errors import ConfigError, DataError, TransientError
from pilake.lake.report import Report
from pilake.pipeline.sources.http import HttpSource, Paging
from pilake.sources.http import shapes
from pilake.sources.http.addresses import shown
from pilake.sources.http.claims import Claims, overruling
from pilake.sources.http.client import Client, Reply
from pilake.sources.http.envelope import Field, fields_around, fields_of, has_id, header_fields
from pilake.sources.http.failures import Failure, failure_in, is_data_field, is_error_field
from pilake.sources.http.retries import Again
from pilake.sources.jsontext import as_text, parse_json
from pilake.sources.records import at_path
from pilake.text import WINDOWS, EncodingError, to_text

MAX_PAGE_BYTES = 128 << 20
ABSENT = object()
_OUTLINE_BYTES = 1 << 18  # In a reply that is read as a file, any larger value is taken for the records.


@dataclass
class Page:
    reply: Reply
    records: list[Any] | None  # None: the reply is to be read as a file
    document: Any = None
    claims: Claims | None = None
    rows_in_file: int = 0  # Counted by whoever reads the file.


@dataclass(frozen=True)
class Place:
    """Where in a load a reply comes."""

    number: int
    may_be_past_end: bool  # Pages are being asked for until there is none.
    seems_past_end: bool  # The last page was short, or said that it was the last.


class ReplyReader:
    def __init__(
        self, spec: HttpSource, client: Client, report: Report, columns: Iterable[str], stream_bytes: int
    ) -> None:
        """`columns` are those of the stored table. A reply over `stream_bytes` is read as a file if paging allows."""
        self._spec, self._client, self._report, self._columns = spec, client, report, set(columns)
        self._stream_bytes = stream_bytes
        paging = spec.paging or Paging(type="link")
        self._counted = paging.type in ("page", "offset")
        self._whole = self._counted or bool(paging.next or paging.more or paging.total)
        self._single = spec.paging is None or spec.paging.type == "none"  # The reply may be one record.
        self._where = shown(client.url)
        self._path = None if spec.records is None else spec.records.removeprefix("$").strip(".")
        self._keys: set[str] = set()  # Those of the first reply.
        self._record_keys: set[str] = set()
        self._was_keyed = False

    def read(self, reply: Reply, place: Place) -> Page:
        size, spec = reply.file.stat().st_size, self._spec
        needs_json = self._whole or self._path is not None
        if size > MAX_PAGE_BYTES and self._whole:
            raise DataError(f"A page of {self._where} is over {MAX_PAGE_BYTES >> 20} MiB.", "Ask for smaller pages.")
        if spec.format not in (None, "json") and not needs_json:
            return self._file(reply, place, size)
        if size > self._stream_bytes and not self._whole:
            return self._file(reply, place, size)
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
            return Page(reply, None, claims=Claims(self._fields(reply, None, ""), []))
        if not isinstance(document, dict | list) and not needs_json:
            return Page(reply, None)
        return self._page(reply, document, place)

    def _file(self, reply: Reply, place: Place, size: int) -> Page:
        """A reply that is read as a file may still be a JSON object that speaks of itself."""
        outline = _outline(reply) if size <= MAX_PAGE_BYTES else {}
        path = self._path if self._path is not None else next(iter(shapes.likely_paths(outline)), "")
        fields = self._fields(reply, outline, path)
        self._reports_no_records(outline, path, fields, place)
        return Page(reply, None, claims=Claims(fields, []))

    def _page(self, reply: Reply, document: Any, place: Place) -> Page:
        paths = [self._path] if self._path is not None else self._guesses(document)
        fields = self._fields(reply, document, paths[0])
        if self._reports_no_records(document, paths[0], fields, place):
            return Page(reply, [], document)
        if self._path is None:
            self._path = self._chosen(document, paths)
        records = self._records(document, self._path, place)
        if place.number == 1 and isinstance(document, dict):
            self._keys = set(document)
        self._record_keys.update(key for record in records[:20] if isinstance(record, dict) for key in record)
        return Page(reply, records, document, Claims(fields, records))

    def _fields(self, reply: Reply, document: Any, path: str) -> list[Field]:
        return self._regarded([*fields_around(document, path), *header_fields(reply.headers)])

    def _regarded(self, fields: Iterable[Field]) -> list[Field]:
        names = [f"{name.lower()}." for name in self._spec.disregard]
        return [field for field in fields if not f"{field.path.lower()}.".startswith(tuple(names))]

    def _reports_no_records(self, document: Any, path: str, fields: list[Field], place: Place) -> bool:
        """Raises the failure that the reply reports, unless that is only the API's way to say that nothing is left."""
        found = at_path(document, path) if path else document
        if failure := self._failure_as_record(found, path, document):
            found = None
        elif not isinstance(document, dict):
            return False
        elif not path or (self._spec.records is None and is_error_field(path.rpartition(".")[2])):
            failure, found = self._failure_of_whole(document, path), None
        else:
            # An order's or a job's own status says nothing of the reply, and nor does a filter that is echoed.
            own = [one for one in fields if not one.in_header and not self._is_echo(one)]
            own = [one for one in own if not one.of_entity or found is None or (not found and is_error_field(one.path))]
            failure = failure_in(own, has_records=bool(found))
        if failure is None:
            return False
        if not found and _is_the_end(failure, place):
            return True
        cause = f"reports a failure ({failure.sign}) {'beside its' if found else 'in place of'} records"
        cause += self._client.quoting(failure.message)
        overrule = overruling(failure.sign) if path else "If that is the data, set `records: .`"
        if failure.may_pass:
            raise Again(cause, hint=overrule)
        raise DataError(
            f"Page {place.number} of {self._where} {cause}.", f"Check the request and the API's quota. {overrule}"
        )

    def _failure_as_record(self, found: Any, path: str, document: Any) -> Failure | None:
        """A report of a failure may stand where the records should, alone or as a list of one."""
        known = self._record_keys or self._columns
        is_listed = isinstance(found, list) and len(found) == 1 and bool(known)
        only = found[0] if is_listed else found
        if not isinstance(only, dict) or only is document or has_id(only) or any(map(is_data_field, only)):
            return None
        if known >= only.keys() or (self._spec.records is not None and not path):
            return None
        return failure_in(self._regarded(fields_of(only, f"{path}." if path else "")), has_records=False)

    def _is_echo(self, field: Field) -> bool:
        asked = {**dict(parse_qsl(urlsplit(self._client.url).query)), **self._spec.params, **(self._spec.body or {})}
        name = field.path.rpartition(".")[2]
        return name in asked and as_text(asked[name]) == as_text(field.value)

    def _failure_of_whole(self, document: dict[str, Any], path: str) -> Failure | None:
        """The reply has no list, so it is either a failure or one record, whose own fields may be named anything."""
        if self._path == "" and self._spec.records is not None and not self._counted:
            return None
        fields = self._regarded(fields_of(document)) if not shapes.is_keyed(document) else []
        data = set(filter(is_data_field, document))
        known = self._record_keys or self._columns
        if not path and data and _is_like(document, known):
            return None
        if has_id(document) and not data and (not known or known >= document.keys()):
            fields = [field for field in fields if is_error_field(field.path) and field.path not in known]
        failure = failure_in(fields, has_records=False)
        if failure and data and not known and not path and not is_error_field(failure.sign.path):
            self._report.warn(
                f"The reply was loaded as one row, but {failure.sign} may report a failure. "
                "If that is the data, set `records: .`"
            )
            return None
        return failure

    def _guesses(self, document: Any) -> list[str]:
        if not isinstance(document, dict) or (self._single and has_id(document)):
            return [""]
        return shapes.likely_paths(document) or [""]

    def _chosen(self, document: Any, paths: list[str]) -> str:
        if len(paths) > 1 and any(at_path(document, path) for path in paths):
            raise ConfigError(
                f"The reply of {self._where} has several lists: {', '.join(paths[:10])}.",
                "Set `records` to the one with the rows, or to . for the whole reply as one row.",
            )
        if paths[0] and len(document) > 1 and self._single:
            self._report.warn(
                f"The rows are those in '{paths[0]}', and the rest was left out. Set `records` to choose."
            )
        return paths[0]

    def _records(self, document: Any, path: str, place: Place) -> list[Any]:
        found = at_path(document, path, ABSENT) if path else document
        keys = set(document) if isinstance(document, dict) else set()
        # A last page may leave the list out. An error sent with status 200 has keys of its own.
        if found is ABSENT and (document in ({}, [], None) or (place.number > 1 and keys and keys <= self._keys)):
            return []
        if isinstance(found, list | None) or found == {}:
            return found or []
        if isinstance(found, dict) and self._is_keyed(found, path):
            return shapes.keyed_records(found)
        if isinstance(found, dict) and self._is_one_record(found, path):
            return [found]
        raise DataError(
            f"Page {place.number} of {self._where} has no list of records at '{path or '.'}'.",
            f"Check `records`.{shapes.listing(document)}",
        )

    def _is_keyed(self, found: dict[str, Any], path: str) -> bool:
        if self._spec.keyed is not None:
            return self._spec.keyed
        if self._was_keyed:
            return all(isinstance(item, dict) for item in found.values())
        if not path and self._spec.records is not None:  # `records: .` asks for the whole reply as one row.
            return False
        may_be = len(found) > 1 and not self._record_keys and shapes.could_be_keyed(found)
        if shapes.is_keyed(found) or (may_be and self._counted):
            self._was_keyed = True
        elif may_be:
            self._report.warn(
                f"The object at '{path or '.'}' was read as one row, though its values are alike. "
                "Set `keyed: true` for a row from each, or `keyed: false`."
            )
        return self._was_keyed

    def _is_one_record(self, found: dict[str, Any], path: str) -> bool:
        if self._record_keys:
            return shapes.is_lone_record(found, self._record_keys) or (not self._counted and bool(path))
        return not self._counted or (bool(path) and shapes.is_lone_record(found, set()))

    def _cut(self) -> TransientError:
        return TransientError(f"{self._where} cut the connection in the middle of a reply.", "Run again later.")


def _is_like(record: dict[str, Any], known: set[str]) -> bool:
    """One shared name, such as `name`, does not make a report of a failure one of the table's records."""
    if has_id(record):
        return not known or bool(known & record.keys())
    return known >= record.keys() or 2 * len(known & record.keys()) > len(known)


def _is_the_end(failure: Failure, place: Place) -> bool:
    if failure.means_no_records:
        return True
    return place.may_be_past_end and (failure.means_no_such_page or (place.seems_past_end and not failure.may_pass))


def _outline(reply: Reply) -> dict[str, Any]:
    """The reply's object with one empty record in place of each large list. It is empty if the reply is no object."""

    def outlined(text: bytes | msgspec.Raw) -> Any:
        if len(text) <= _OUTLINE_BYTES:
            return parse_json(bytes(text))
        if memoryview(text)[:1] != b"{":
            return [{}]
        members = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        return {name: outlined(value) for name, value in members.items()} if len(members) < 100 else [{}]

    with reply.file.open("rb") as file:
        if not file.read(100).lstrip().startswith(b"{"):
            return {}
    try:
        found = outlined(reply.file.read_bytes().lstrip())
    except (ValueError, msgspec.DecodeError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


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
